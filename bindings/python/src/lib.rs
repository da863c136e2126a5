//! `udepot._native`, on which the package's classes stand. `_native.pyi` has its types.
//!
//! Every call that can wait is made without the GIL. Arguments are `bytes`, which cannot change
//! meanwhile.
#![forbid(unsafe_code)]

mod call;
mod store;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::store::{Handle, Scan, connect, open, size};
}
