//! Java's arrays and buffers.

use jni::Env;
use jni::objects::{JByteArray, JByteBuffer, JLongArray, JObjectArray, JString};
use udepot_binding::{Error, Found, Setting, Terms};

use crate::call::Result;

pub(crate) type Arrays<'local> = JObjectArray<'local, JByteArray<'local>>;
pub(crate) type Strings<'local> = JObjectArray<'local, JString<'local>>;

/// Java has no unsigned numbers, so these are taken bit for bit.
pub(crate) fn terms(condition: i32, version: i64, ttl_ms: i64, flags: i32) -> Terms {
    let (condition, flags) = (condition as u32, flags as u32);
    Terms { condition, version: version as u64, ttl_ms: ttl_ms as u64, flags }
}

pub(crate) fn element(env: &mut Env, arrays: &Arrays, place: usize) -> Result<Vec<u8>> {
    let array = arrays.get_element(env, place)?;
    let bytes = env.convert_byte_array(&array)?;
    env.delete_local_ref(array);
    Ok(bytes)
}

/// `None` leaves a null.
pub(crate) fn arrays<'local, 'a>(
    env: &mut Env<'local>,
    all: impl ExactSizeIterator<Item = Option<&'a [u8]>>,
) -> Result<Arrays<'local>> {
    let arrays = Arrays::new(env, all.len(), JByteArray::null())?;
    for (place, bytes) in all.enumerate() {
        let Some(bytes) = bytes else { continue };
        let array = env.byte_array_from_slice(bytes)?;
        arrays.set_element(env, place, &array)?;
        env.delete_local_ref(array);
    }
    Ok(arrays)
}

/// The items in one array, as `Page.java` reads them. Java cuts the keys and values out of it,
/// which saves several calls of JNI for each item.
pub(crate) fn pack<'local>(env: &mut Env<'local>, items: &[Found]) -> Result<JByteArray<'local>> {
    let parts =
        || items.iter().flat_map(|(key, value)| [key, value.as_deref().unwrap_or_default()]);
    let mut packed = Vec::with_capacity(parts().map(|part| size_of::<u32>() + part.len()).sum());
    for part in parts() {
        packed.extend((part.len() as u32).to_be_bytes());
        packed.extend_from_slice(part);
    }
    Ok(env.byte_array_from_slice(&packed)?)
}

pub(crate) fn longs<'local>(env: &mut Env<'local>, numbers: &[u64]) -> Result<JLongArray<'local>> {
    let array = JLongArray::new(env, numbers.len())?;
    array.set_region(env, 0, &numbers.iter().map(|&number| number as i64).collect::<Vec<_>>())?;
    Ok(array)
}

/// From names and values in turn.
pub(crate) fn settings(env: &mut Env, options: &Strings) -> Result<Vec<Setting>> {
    let count = options.len(env)? / 2;
    let mut text = |place| -> Result<String> {
        let string = options.get_element(env, place)?;
        let text = string.try_to_string(env)?;
        env.delete_local_ref(string);
        Ok(text)
    };
    (0..count).map(|pair| Ok(Setting::new(&text(2 * pair)?, text(2 * pair + 1)?))).collect()
}

/// The memory of a direct buffer, from `start` to `end`. It lasts while the buffer is referred to.
pub(crate) fn span(env: &Env, buffer: &JByteBuffer, start: i32, end: i32) -> Result<*mut [u8]> {
    let (start, end) = (start as usize, end as usize);
    if start > end || end > env.get_direct_buffer_capacity(buffer)? {
        return Err(Error::invalid("another thread has changed the buffer").into());
    }
    // An empty buffer may have no address.
    let first = match end {
        0 => std::ptr::dangling_mut(),
        _ => env.get_direct_buffer_address(buffer)?.wrapping_add(start),
    };
    Ok(std::ptr::slice_from_raw_parts_mut(first, end - start))
}
