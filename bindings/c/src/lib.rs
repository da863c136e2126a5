//! uDepot for C. `include/udepot.h` is made from this crate, comments and all.
//!
//! Every pointer that a function takes must be null, or valid for what its comment says until the
//! function returns. That is the safety contract of them all.
#![allow(unsafe_code, non_camel_case_types, unreachable_pub, clippy::missing_safety_doc)]

mod keys;
mod pointers;
mod pools;
mod scans;
mod status;
mod store;
mod value;
mod views;
