//! What every call does: it takes bytes, lets go of the GIL, and raises by cause.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyMemoryView, PyString};
use udepot_binding::{Error, Result, guard};

/// `bytes`, or a copy of another bytes-like object.
pub(crate) struct Data<'py>(Bound<'py, PyBytes>);

impl Data<'_> {
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl<'py> FromPyObject<'_, 'py> for Data<'py> {
    type Error = PyErr;

    #[inline]
    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if let Ok(bytes) = object.cast::<PyBytes>() {
            return Ok(Self(bytes.to_owned()));
        }
        let Ok(view) = PyMemoryView::from(&object) else {
            let kind = object.get_type().name()?;
            return Err(PyTypeError::new_err(format!(
                "keys are str or bytes, and values are bytes, not {kind}"
            )));
        };
        Ok(Self(view.call_method0("tobytes")?.cast_into()?))
    }
}

/// A key or a prefix: [`Data`], or a `str` as UTF-8.
pub(crate) struct Key<'py>(Data<'py>);

impl Key<'_> {
    #[inline]
    pub(crate) fn bytes(&self) -> &[u8] {
        self.0.bytes()
    }
}

impl<'py> FromPyObject<'_, 'py> for Key<'py> {
    type Error = PyErr;

    #[inline]
    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        match object.cast::<PyString>() {
            Ok(text) => Ok(Self(Data(text.encode_utf8()?))),
            Err(_) => object.extract().map(Self),
        }
    }
}

#[inline]
pub(crate) fn call<T: Send>(
    py: Python<'_>,
    body: impl FnOnce() -> Result<T> + Send,
) -> PyResult<T> {
    py.detach(|| guard(body)).map_err(|error| raise(py, error))
}

#[cold]
pub(crate) fn raise(py: Python<'_>, Error { kind, message, current, position }: Error) -> PyErr {
    let arguments = (format!("{kind:?}"), message, current, position);
    let made =
        py.import("udepot._errors").and_then(|errors| errors.call_method1("make", arguments));
    made.map_or_else(|failure| failure, PyErr::from_value)
}

/// It raises `MemoryError` where `PyBytes::new` would panic.
#[inline]
pub(crate) fn bytes<'py>(py: Python<'py>, data: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
    PyBytes::new_with(py, data.len(), |place| {
        place.copy_from_slice(data);
        Ok(())
    })
}
