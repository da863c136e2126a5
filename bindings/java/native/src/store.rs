//! Opening, connecting and closing, pools, snapshots, transactions, and the store as a whole.

use std::path::Path;

use jni::objects::{JLongArray, JObject, JObjectArray, JString};
use jni::{Env, jni_sig, jni_str};
use udepot_binding::{PoolInfo, Store, Usage};

use crate::arguments::{Strings, longs, settings};
use crate::call::Result;
use crate::{SCANS, STORES};

fn keep(store: Store) -> Result<i64> {
    Ok(STORES.insert(store)? as i64)
}

fn describe<'local>(env: &mut Env<'local>, pool: &PoolInfo) -> Result<JObject<'local>> {
    let name = env.new_string(&pool.name)?;
    let quota = pool.quota_bytes.map_or(-1, |bytes| bytes.min(i64::MAX as u64) as i64);
    let info = env.new_object(
        jni_str!("udepot/PoolInfo"),
        jni_sig!("(Ljava/lang/String;JJJZ)V"),
        &[
            (&name).into(),
            (pool.keys as i64).into(),
            (pool.bytes as i64).into(),
            quota.into(),
            pool.is_ordered.into(),
        ],
    )?;
    env.delete_local_ref(name);
    Ok(info)
}

natives! {
    fn open<'local>(env, path: JString<'local>, options: Strings<'local>) -> i64 {
        keep(Store::open(Path::new(&path.try_to_string(env)?), &settings(env, &options)?)?)
    }

    fn connect<'local>(env, addresses: JString<'local>, options: Strings<'local>) -> i64 {
        keep(Store::connect(&addresses.try_to_string(env)?, &settings(env, &options)?)?)
    }

    fn close<'local>(_env, id: i64) -> () {
        Ok(STORES.get(id as u64)?.close()?)
    }

    fn release<'local>(_env, id: i64) -> () {
        drop((STORES.remove(id as u64), SCANS.remove(id as u64)));
        Ok(())
    }

    fn pool<'local>(env, id: i64, name: JString<'local>) -> i64 {
        keep(STORES.get(id as u64)?.pool(&name.try_to_string(env)?)?)
    }

    fn create_pool<'local>(env, id: i64, name: JString<'local>, quota: i64) -> i64 {
        keep(STORES.get(id as u64)?.create_pool(&name.try_to_string(env)?, quota.try_into().ok(), false)?)
    }

    fn drop_pool<'local>(env, id: i64, name: JString<'local>) -> () {
        Ok(STORES.get(id as u64)?.drop_pool(&name.try_to_string(env)?)?)
    }

    fn info<'local>(env, id: i64) -> JObject<'local> {
        describe(env, &STORES.get(id as u64)?.pool_info()?)
    }

    fn pools<'local>(env, id: i64) -> JObjectArray<'local> {
        let pools = STORES.get(id as u64)?.pools()?;
        let all = JObjectArray::<JObject>::new(env, pools.len(), JObject::null())?;
        for (place, pool) in pools.iter().enumerate() {
            let info = describe(env, pool)?;
            all.set_element(env, place, &info)?;
            env.delete_local_ref(info);
        }
        Ok(all)
    }

    fn clear<'local>(_env, id: i64) -> () {
        Ok(STORES.get(id as u64)?.clear()?)
    }

    fn set_ordered<'local>(_env, id: i64, is_ordered: bool) -> () {
        Ok(STORES.get(id as u64)?.set_ordered(is_ordered)?)
    }

    fn snapshot<'local>(_env, id: i64) -> i64 {
        keep(STORES.get(id as u64)?.snapshot()?)
    }

    fn begin<'local>(_env, id: i64) -> i64 {
        keep(STORES.get(id as u64)?.begin()?)
    }

    fn commit<'local>(_env, id: i64) -> () {
        Ok(STORES.get(id as u64)?.commit()?)
    }

    fn rollback<'local>(_env, id: i64) -> () {
        Ok(STORES.get(id as u64)?.rollback()?)
    }

    fn restart<'local>(_env, id: i64) -> () {
        Ok(STORES.get(id as u64)?.restart()?)
    }

    fn flush<'local>(_env, id: i64) -> () {
        Ok(STORES.get(id as u64)?.flush()?)
    }

    fn grow<'local>(_env, id: i64, capacity: i64) -> () {
        Ok(STORES.get(id as u64)?.grow(capacity as u64)?)
    }

    fn usage<'local>(env, id: i64) -> JLongArray<'local> {
        let Usage { keys, used_bytes, usable_bytes, capacity_bytes } = STORES.get(id as u64)?.usage()?;
        longs(env, &[keys, used_bytes, usable_bytes, capacity_bytes])
    }
}
