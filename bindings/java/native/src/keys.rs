//! Reading and writing keys.

use jni::objects::{JByteArray, JByteBuffer, JLongArray, JObject};
use udepot_binding::{Bounds, Error, Kind, MAX_KEYS_PER_CALL, Writes};

use crate::arguments::{Arrays, arrays, element, longs, pack, span, terms};
use crate::{SCANS, STORES};

natives! {
    fn get<'local>(env, id: i64, key: JByteArray<'local>, about: JLongArray<'local>) -> JByteArray<'local> {
        let found = STORES.get(id as u64)?.get(&env.convert_byte_array(&key)?)?;
        let Some(value) = found else { return Ok(JByteArray::null()) };
        if !about.is_null() {
            let numbers = [value.version(), value.flags().into(), value.expiry_ms()];
            about.set_region(env, 0, &numbers.map(|number| number as i64))?;
        }
        Ok(env.byte_array_from_slice(&value)?)
    }

    fn get_direct<'local>(env, id: i64, key: JByteArray<'local>, into: JByteBuffer<'local>, start: i32, end: i32) -> i32 {
        let room = span(env, &into, start, end)?;
        let Some(value) = STORES.get(id as u64)?.get(&env.convert_byte_array(&key)?)? else { return Ok(-1) };
        if value.len() <= room.len() {
            // SAFETY: `into` keeps that memory, which is not the value's, and it has the room.
            unsafe { room.cast::<u8>().copy_from_nonoverlapping(value.as_ptr(), value.len()) };
        }
        Ok(value.len().try_into().unwrap_or(i32::MAX))
    }

    fn get_many<'local>(env, id: i64, keys: Arrays<'local>) -> Arrays<'local> {
        let count = keys.len(env)?;
        if count > MAX_KEYS_PER_CALL {
            let message = format!("the call has {count} keys, and the limit is {MAX_KEYS_PER_CALL}");
            return Err(Error::new(Kind::TooLarge, message).into());
        }
        let keys: Result<Vec<_>, _> = (0..count).map(|place| element(env, &keys, place)).collect();
        let values = STORES.get(id as u64)?.get_many(&keys?)?;
        arrays(env, values.iter().map(Option::as_deref))
    }

    fn contains<'local>(env, id: i64, key: JByteArray<'local>) -> bool {
        Ok(STORES.get(id as u64)?.contains(&env.convert_byte_array(&key)?)?)
    }

    fn put<'local>(env, id: i64, key: JByteArray<'local>, value: JByteArray<'local>, condition: i32, version: i64, ttl_ms: i64, flags: i32) -> i64 {
        let (key, value) = (env.convert_byte_array(&key)?, env.convert_byte_array(&value)?);
        Ok(STORES.get(id as u64)?.put(&key, &value, terms(condition, version, ttl_ms, flags))? as i64)
    }

    fn put_direct<'local>(env, id: i64, key: JByteArray<'local>, value: JByteBuffer<'local>, start: i32, end: i32, condition: i32, version: i64, ttl_ms: i64, flags: i32) -> i64 {
        let (key, bytes) = (env.convert_byte_array(&key)?, span(env, &value, start, end)?);
        // SAFETY: `value` keeps that memory, and `Pool.put` forbids changing it meanwhile.
        let bytes = unsafe { &*bytes };
        Ok(STORES.get(id as u64)?.put(&key, bytes, terms(condition, version, ttl_ms, flags))? as i64)
    }

    fn delete<'local>(env, id: i64, key: JByteArray<'local>, condition: i32, version: i64) -> bool {
        Ok(STORES.get(id as u64)?.delete(&env.convert_byte_array(&key)?, terms(condition, version, 0, 0))?)
    }

    fn touch<'local>(env, id: i64, key: JByteArray<'local>, ttl_ms: i64) -> bool {
        Ok(STORES.get(id as u64)?.touch(&env.convert_byte_array(&key)?, ttl_ms as u64)?)
    }

    fn apply<'local>(env, id: i64, pairs: Arrays<'local>, numbers: JLongArray<'local>) -> JLongArray<'local> {
        let (mut writes, mut five) = (Writes::default(), [0; 5]);
        for place in 0..pairs.len(env)? / 2 {
            numbers.get_region(env, 5 * place as i32, &mut five)?;
            let [action, condition, version, ttl_ms, flags] = five;
            let (key, value) = (element(env, &pairs, 2 * place)?, element(env, &pairs, 2 * place + 1)?);
            writes.push(action as u32, &key, &value, terms(condition as i32, version, ttl_ms, flags as i32))?;
        }
        longs(env, &STORES.get(id as u64)?.apply(&writes)?)
    }

    fn scan<'local>(env, id: i64, prefix: JByteArray<'local>, has_values: bool) -> i64 {
        let scan = STORES.get(id as u64)?.scan(&env.convert_byte_array(&prefix)?, has_values)?;
        Ok(SCANS.insert(scan)? as i64)
    }

    fn range<'local>(env, id: i64, prefix: JByteArray<'local>, start: JByteArray<'local>, end: JByteArray<'local>, after: JByteArray<'local>, is_reversed: bool, limit: i64, has_values: bool) -> i64 {
        let optional = |key: &JByteArray| (!key.is_null()).then(|| env.convert_byte_array(key)).transpose();
        let (end, after) = (optional(&end)?, optional(&after)?);
        let (prefix, start) = (&env.convert_byte_array(&prefix)?, &env.convert_byte_array(&start)?);
        let bounds = Bounds { prefix, start, end: end.as_deref(), after: after.as_deref(), is_reversed, limit: limit.try_into().ok() };
        Ok(SCANS.insert(STORES.get(id as u64)?.range(bounds, has_values)?)? as i64)
    }

    fn increment<'local>(env, id: i64, key: JByteArray<'local>, amount: i64) -> i64 {
        Ok(STORES.get(id as u64)?.increment(&env.convert_byte_array(&key)?, amount)?)
    }

    fn next<'local>(env, id: i64) -> JObject<'local> {
        Ok(match &SCANS.get(id as u64)?.next_page()?[..] {
            [] => JObject::null(),
            [(key, value)] => arrays(env, [Some(&key[..]), value.as_deref()].into_iter())?.into(),
            page => pack(env, page)?.into(),
        })
    }
}
