//! How a method is written once for the three handles.
//!
//! Each handle has `engine()`, `io()` and `pool`. A body is async code that uses only those.
//!
//! Blocking is by `pollster`, which has no thread-local state, and so works in the destructors that
//! run when a thread or a C program ends.

/// Wraps a doc example in code that makes a `store` and runs it.
macro_rules! example {
    ($($line:literal)*) => {
        concat!(
            "```\n",
            "# use udepot_core::*;\n",
            "# use futures_util::TryStreamExt;\n",
            "# let directory = tempfile::tempdir().unwrap();\n",
            "# futures_lite::future::block_on(async {\n",
            "# let store = Store::builder(directory.path().join(\"s\")).capacity(32 << 20).create()?;\n",
            $($line, "\n",)*
            "# Ok::<(), Error>(()) }).unwrap();\n",
            "```",
        )
    };
}

/// Defines methods on each handle, or on a `[Type]` that is generic over the handle. There are
/// three kinds:
///
/// - `async fn` is async, or blocks on the blocking handle. It returns a `Result`.
/// - `stream fn` gives a stream of results, or an iterator.
/// - `plain fn` is the same on all three.
macro_rules! methods {
    ($([$wrapper:ident])? $($(#[$docs:meta])* $kind:ident fn $name:ident $parameters:tt -> $output:ty $body:block)*) => {
        methods!(@each ($($wrapper)?) $($(#[$docs])* $kind $name $parameters ($output) $body)*);
    };
    (@each $wrapper:tt $($(#[$docs:meta])* $kind:ident $name:ident $parameters:tt ($output:ty) $body:block)*) => {
        impl methods!(@type $wrapper $crate::Store) {$(
            methods!(@method $kind Items ($(#[$docs])*) $name $parameters ($output) $body);
        )*}
        impl methods!(@type $wrapper $crate::LocalStore) {$(
            methods!(@method $kind LocalItems (#[doc = methods!(@as $wrapper $name)]) $name $parameters ($output) $body);
        )*}
        impl methods!(@type $wrapper $crate::BlockingStore) {$(
            methods!(@method $kind BlockingItems (#[doc = methods!(@as $wrapper $name)]) $name $parameters ($output) $body);
        )*}
    };
    (@type () $handle:ty) => { $handle };
    (@type ($wrapper:ident) $handle:ty) => { $wrapper<$handle> };
    (@as () $name:ident) => { concat!("As [`Store::", stringify!($name), "`](crate::Store::", stringify!($name), ").") };
    (@as ($wrapper:ident) $name:ident) => { concat!("As `", stringify!($name), "` of a `", stringify!($wrapper), "<Store>`.") };
    (@method async BlockingItems ($($docs:tt)*) $name:ident $parameters:tt ($output:ty) $body:block) => {
        $($docs)* pub fn $name $parameters -> $crate::Result<$output> {
            pollster::block_on(async move { $body })
        }
    };
    (@method async $items:ident ($($docs:tt)*) $name:ident $parameters:tt ($output:ty) $body:block) => {
        $($docs)* pub async fn $name $parameters -> $crate::Result<$output> $body
    };
    (@method stream $items:ident ($($docs:tt)*) $name:ident $parameters:tt ($output:ty) $body:block) => {
        $($docs)* pub fn $name $parameters -> $crate::$items<$output> { super::items::$items(Box::pin($body)) }
    };
    (@method plain $items:ident ($($docs:tt)*) $name:ident $parameters:tt ($output:ty) $body:block) => {
        $($docs)* pub fn $name $parameters -> $output $body
    };
}
