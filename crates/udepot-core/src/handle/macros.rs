//! How a method and its documentation are written once for the three handles.
//!
//! Each handle has `engine()`, `io()` and `pool`. A body is async code that uses only those. An
//! example is async code that uses `store`.
//!
//! Blocking is by `pollster`, which has no thread-local state, and so works in the destructors that
//! run when a thread or a C program ends.

/// Defines methods on each handle, or on a `[Type]` that is generic over the handle. There are
/// three kinds:
///
/// - `async fn` is async, or blocks on the blocking handle.
/// - `stream fn` gives a stream of results, or an iterator.
/// - `plain fn` is the same on every handle.
///
/// After `[Type<H>]`, plain methods are defined once, for any handle.
macro_rules! methods {
    ([$wrapper:ident<$handle:ident>] $($(#[doc = $docs:literal])* plain fn $name:ident $parameters:tt -> $output:ty $body:block)*) => {
        impl<$handle> $wrapper<$handle> {$(
            methods!(@plain Store Items ($($docs)*) $name $parameters ($output) $body);
        )*}
    };
    ($([$wrapper:ident])? $($(#[doc = $docs:literal])* $kind:ident fn $name:ident $parameters:tt -> $output:ty $body:block)*) => {
        methods!(@each ($($wrapper)?) $(($($docs)*) $kind $name $parameters ($output) $body)*);
    };
    (@each $wrapper:tt $($docs:tt $kind:ident $name:ident $parameters:tt ($output:ty) $body:block)*) => {
        impl methods!(@type $wrapper $crate::Store) {$(
            methods!(@$kind Store Items $docs $name $parameters ($output) $body);
        )*}
        impl methods!(@type $wrapper $crate::LocalStore) {$(
            methods!(@$kind LocalStore LocalItems $docs $name $parameters ($output) $body);
        )*}
        impl methods!(@type $wrapper $crate::BlockingStore) {$(
            methods!(@$kind BlockingStore BlockingItems $docs $name $parameters ($output) $body);
        )*}
    };
    (@type () $handle:ty) => { $handle };
    (@type ($wrapper:ident) $handle:ty) => { $wrapper<$handle> };
    (@async BlockingStore $items:ident $docs:tt $name:ident $parameters:tt ($output:ty) $body:block) => {
        #[doc = docs!(BlockingStore $docs)]
        pub fn $name $parameters -> $output { pollster::block_on(async move { $body }) }
    };
    (@async $handle:ident $items:ident $docs:tt $name:ident $parameters:tt ($output:ty) $body:block) => {
        #[doc = docs!($handle $docs)]
        pub async fn $name $parameters -> $output $body
    };
    (@stream $handle:ident $items:ident $docs:tt $name:ident $parameters:tt ($output:ty) $body:block) => {
        #[doc = docs!($handle $docs)]
        pub fn $name $parameters -> $crate::$items<$output> { super::items::$items(Box::pin($body)) }
    };
    (@plain $handle:ident $items:ident $docs:tt $name:ident $parameters:tt ($output:ty) $body:block) => {
        #[doc = docs!($handle $docs)]
        pub fn $name $parameters -> $output $body
    };
}

/// Gives one doc comment to a method whose code differs between the handles. Each version starts
/// with its handle and the type that it is a method of.
macro_rules! versions {
    (@each $docs:tt $($handle:ident ($owner:ty) $method:item)*) => {$(
        impl $owner {
            #[doc = docs!($handle $docs)]
            $method
        }
    )*};
    ($(#[doc = $docs:literal])* $($handle:ident in $owner:ty: $method:item)*) => {
        versions!(@each ($($docs)*) $($handle ($owner) $method)*);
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
