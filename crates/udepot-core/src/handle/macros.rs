//! How a method and its documentation are written once for the three handles.
//!
//! Each handle has `engine()`, `io()` and `pool`. A body is async code that uses only those. An
//! example is async code that uses `store`.
//!
//! Blocking is by `pollster`, which has no thread-local state, and so works in the destructors that
//! run when a thread or a C program ends.

/// Defines methods on each handle. `methods_of!` describes the input.
macro_rules! methods {
    ($($input:tt)*) => {
        methods_of!((Store Items () LocalStore LocalItems () BlockingStore BlockingItems (pollster::block_on)) $($input)*);
    };
}

/// A doc comment for one handle. Its examples run on a temporary store.
macro_rules! docs {
    (Store $lines:tt) => {
        udepot_macros::method_docs!(
            awaits
            r"use udepot_core::*;
              let store = Store::temporary().unwrap();
              pollster::block_on(async {"
            r"Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();"
            $lines
        )
    };
    (LocalStore $lines:tt) => {
        udepot_macros::method_docs!(
            awaits
            r"use udepot_core::*;
              let (store, driver) = Store::temporary().unwrap().local().unwrap();
              pollster::block_on(futures_lite::future::zip(async move {"
            r"Ok::<(), Box<dyn std::error::Error>>(()) }, driver)).0.unwrap();"
            $lines
        )
    };
    (BlockingStore $lines:tt) => {
        udepot_macros::method_docs!(
            blocks
            r"use udepot_core::*;
              let store = Store::temporary()?.blocking();"
            r"Ok::<(), Box<dyn std::error::Error>>(())"
            $lines
        )
    };
}
