//! The handles.

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyIterator, PyTuple};
use udepot_binding::{Bounds, PoolInfo, Setting, Store, Terms, Usage, Value, Writes};

use crate::call::{Data, Key, bytes, call, raise};

type Bytes<'py> = Bound<'py, PyBytes>;
/// The condition, its version, the time to live and the flags.
type Numbers = (u32, u64, u64, u32);
/// The name, the keys, the bytes, the quota and whether it is ordered.
type Info = (String, u64, u64, Option<u64>, bool);
/// The prefix, the start, the end, the key to resume behind, whether to reverse, and the limit.
type Range<'py> = (Key<'py>, Key<'py>, Option<Key<'py>>, Option<Key<'py>>, bool, Option<u64>);

/// A load takes about this much from its iterator at a time, and stores that without the GIL.
const PORTION_BYTES: usize = 8 << 20;
/// What each entry of a portion counts beside its key and its value.
const ENTRY_BYTES: usize = 160;

/// Fills `portion` from `pairs`. Returns whether more may follow.
fn take_portion<'py>(
    pairs: &mut Bound<'py, PyIterator>,
    portion: &mut Vec<(Key<'py>, Data<'py>)>,
) -> PyResult<bool> {
    let mut total = 0;
    while total < PORTION_BYTES {
        let Some(pair) = pairs.next() else { return Ok(false) };
        let (key, value): (Key<'py>, Data<'py>) = pair?.extract()?;
        total += key.bytes().len() + value.bytes().len() + ENTRY_BYTES;
        portion.push((key, value));
    }
    Ok(true)
}

fn terms((condition, version, ttl_ms, flags): Numbers) -> Terms {
    Terms { condition, version, ttl_ms, flags }
}

fn info(pool: PoolInfo) -> Info {
    (pool.name, pool.keys, pool.bytes, pool.quota_bytes, pool.is_ordered)
}

#[inline]
fn content<'py>(py: Python<'py>, value: Option<Value>) -> PyResult<Option<Bytes<'py>>> {
    value.map(|value| bytes(py, &value)).transpose()
}

fn settings(options: &[(String, OsString)]) -> Vec<Setting> {
    options.iter().map(|(name, value)| Setting::new(name, value)).collect()
}

#[pyfunction]
pub(crate) fn open(
    py: Python<'_>,
    path: PathBuf,
    options: Vec<(String, OsString)>,
) -> PyResult<Handle> {
    call(py, || Store::open(&path, &settings(&options))).map(Handle)
}

#[pyfunction]
pub(crate) fn connect(
    py: Python<'_>,
    addresses: &str,
    options: Vec<(String, OsString)>,
) -> PyResult<Handle> {
    call(py, || Store::connect(addresses, &settings(&options))).map(Handle)
}

#[pyfunction]
pub(crate) fn size(py: Python<'_>, name: &str, text: &str) -> PyResult<u64> {
    call(py, || Setting::new(name, text).size())
}

#[pyclass(frozen, module = "udepot._native")]
pub(crate) struct Handle(Store);

#[pymethods]
impl Handle {
    fn get<'py>(&self, py: Python<'py>, key: Key<'py>) -> PyResult<Option<Bytes<'py>>> {
        let key = key.bytes();
        content(py, call(py, || self.0.get(key))?)
    }

    /// With the version, the flags and the expiry.
    fn item<'py>(
        &self,
        py: Python<'py>,
        key: Key<'py>,
    ) -> PyResult<Option<(Bytes<'py>, u64, u32, u64)>> {
        let key = key.bytes();
        let Some(value) = call(py, || self.0.get(key))? else { return Ok(None) };
        Ok(Some((bytes(py, &value)?, value.version(), value.flags(), value.expiry_ms())))
    }

    fn get_many<'py>(
        &self,
        py: Python<'py>,
        keys: Vec<Key<'py>>,
    ) -> PyResult<Vec<Option<Bytes<'py>>>> {
        let keys: Vec<_> = keys.iter().map(Key::bytes).collect();
        call(py, || self.0.get_many(&keys))?.into_iter().map(|value| content(py, value)).collect()
    }

    fn contains(&self, py: Python<'_>, key: Key<'_>) -> PyResult<bool> {
        let key = key.bytes();
        call(py, || self.0.contains(key))
    }

    fn put(
        &self,
        py: Python<'_>,
        key: Key<'_>,
        value: Data<'_>,
        numbers: Numbers,
    ) -> PyResult<u64> {
        let (key, value) = (key.bytes(), value.bytes());
        call(py, || self.0.put(key, value, terms(numbers)))
    }

    fn delete(&self, py: Python<'_>, key: Key<'_>, numbers: Numbers) -> PyResult<bool> {
        let key = key.bytes();
        call(py, || self.0.delete(key, terms(numbers)))
    }

    fn touch(&self, py: Python<'_>, key: Key<'_>, ttl_ms: u64) -> PyResult<bool> {
        let key = key.bytes();
        call(py, || self.0.touch(key, ttl_ms))
    }

    fn apply(
        &self,
        py: Python<'_>,
        operations: Vec<(u32, Key<'_>, Data<'_>, Numbers)>,
    ) -> PyResult<Vec<u64>> {
        let mut writes = Writes::default();
        for (action, key, value, numbers) in operations {
            let pushed = writes.push(action, key.bytes(), value.bytes(), terms(numbers));
            pushed.map_err(|error| raise(py, error))?;
        }
        call(py, || self.0.apply(&writes))
    }

    /// As with a `dict`, the pairs before an exception of the iterator are stored.
    fn load(&self, py: Python<'_>, mut pairs: Bound<'_, PyIterator>) -> PyResult<()> {
        let mut stored = 0;
        loop {
            let mut portion = Vec::new();
            let has_more = take_portion(&mut pairs, &mut portion);
            let entries: Vec<_> =
                portion.iter().map(|(key, value)| (key.bytes(), value.bytes())).collect();
            call(py, || self.0.load(&entries, &mut stored))?;
            if !has_more? {
                return Ok(());
            }
            py.check_signals()?;
        }
    }

    fn scan(&self, py: Python<'_>, prefix: Key<'_>, has_values: bool) -> PyResult<Scan> {
        let prefix = prefix.bytes();
        call(py, || self.0.scan(prefix, has_values)).map(Scan)
    }

    fn range(&self, py: Python<'_>, range: Range<'_>, has_values: bool) -> PyResult<Scan> {
        let (prefix, start, end, after, is_reversed, limit) = range;
        let (end, after) = (end.as_ref().map(Key::bytes), after.as_ref().map(Key::bytes));
        let bounds =
            Bounds { prefix: prefix.bytes(), start: start.bytes(), end, after, is_reversed, limit };
        call(py, || self.0.range(bounds, has_values)).map(Scan)
    }

    fn increment(&self, py: Python<'_>, key: Key<'_>, amount: i64) -> PyResult<i64> {
        let key = key.bytes();
        call(py, || self.0.increment(key, amount))
    }

    fn set_ordered(&self, py: Python<'_>, is_ordered: bool) -> PyResult<()> {
        call(py, || self.0.set_ordered(is_ordered))
    }

    fn snapshot(&self, py: Python<'_>) -> PyResult<Self> {
        call(py, || self.0.snapshot()).map(Self)
    }

    fn begin(&self, py: Python<'_>) -> PyResult<Self> {
        call(py, || self.0.begin()).map(Self)
    }

    fn commit(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || self.0.commit())
    }

    fn rollback(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || self.0.rollback())
    }

    fn restart(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || self.0.restart())
    }

    fn clear(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || self.0.clear())
    }

    fn info(&self, py: Python<'_>) -> PyResult<Info> {
        call(py, || self.0.pool_info()).map(info)
    }

    fn pool(&self, py: Python<'_>, name: &str) -> PyResult<Self> {
        call(py, || self.0.pool(name)).map(Self)
    }

    fn create_pool(
        &self,
        py: Python<'_>,
        name: &str,
        quota: Option<u64>,
        is_ordered: bool,
    ) -> PyResult<Self> {
        call(py, || self.0.create_pool(name, quota, is_ordered)).map(Self)
    }

    fn pool_or_create(
        &self,
        py: Python<'_>,
        name: &str,
        quota: Option<u64>,
        is_ordered: bool,
    ) -> PyResult<Self> {
        call(py, || self.0.pool_or_create(name, quota, is_ordered)).map(Self)
    }

    fn drop_pool(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        call(py, || self.0.drop_pool(name))
    }

    fn pools(&self, py: Python<'_>) -> PyResult<Vec<Info>> {
        Ok(call(py, || self.0.pools())?.into_iter().map(info).collect())
    }

    fn usage(&self, py: Python<'_>) -> PyResult<(u64, u64, u64, u64)> {
        let Usage { keys, used_bytes, usable_bytes, capacity_bytes } = call(py, || self.0.usage())?;
        Ok((keys, used_bytes, usable_bytes, capacity_bytes))
    }

    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || self.0.flush())
    }

    fn grow(&self, py: Python<'_>, capacity: u64) -> PyResult<()> {
        call(py, || self.0.grow(capacity))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || self.0.close())
    }
}

/// An iterator of keys, or of pairs.
#[pyclass(frozen, module = "udepot._native")]
pub(crate) struct Scan(udepot_binding::Scan);

#[pymethods]
impl Scan {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || {
            self.0.close();
            Ok(())
        })
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_raised))]
    fn __exit__(&self, py: Python<'_>, _raised: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.close(py)
    }

    fn __next__<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let Some((key, value)) = call(py, || self.0.next())? else { return Ok(None) };
        let key = bytes(py, &key)?;
        Ok(Some(match content(py, value)? {
            Some(value) => (key, value).into_pyobject(py)?.into_any(),
            None => key.into_any(),
        }))
    }
}
