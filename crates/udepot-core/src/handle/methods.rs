//! How the store and the client write a method and its documentation once for all of their handles.
//!
//! The crate that uses these macros defines `docs!`, which takes a handle and the lines of a doc comment.
//! `udepot-client` has a symbolic link to this file, because clippy would not check the documentation of
//! methods that came from another crate's macro.

/// Defines methods on each handle, or on a `[Type]` that is generic over the handle. There are
/// three kinds:
///
/// - `async fn` is async, or blocks on a blocking handle.
/// - `stream fn` gives a stream of results, or an iterator.
/// - `plain fn` is the same on every handle.
///
/// After `[Type<H>]`, plain methods are defined once, for any handle.
///
/// The first argument lists the handles. Each has its name, the name of its type of stream, and in
/// parentheses the function by which it blocks, if it does.
macro_rules! methods_of {
    (($first:ident $items:ident $($others:tt)*) [$wrapper:ident<$handle:ident>] $($(#[doc = $docs:literal])* plain fn $name:ident $parameters:tt -> $output:ty $body:block)*) => {
        impl<$handle> $wrapper<$handle> {$(
            methods_of!(@plain $first $items () ($($docs)*) $name $parameters ($output) $body);
        )*}
    };
    (($($handles:tt)*) $([$wrapper:ident])? $($(#[doc = $docs:literal])* $kind:ident fn $name:ident $parameters:tt -> $output:ty $body:block)*) => {
        methods_of!(@each ($($handles)*) ($($wrapper)?) ($(($($docs)*) $kind $name $parameters ($output) $body)*));
    };
    (@each ($($handle:ident $items:ident $blocking:tt)*) $wrapper:tt $methods:tt) => {
        $(methods_of!(@impl $handle $items $blocking $wrapper $methods);)*
    };
    (@impl $handle:ident $items:ident $blocking:tt $wrapper:tt ($($docs:tt $kind:ident $name:ident $parameters:tt ($output:ty) $body:block)*)) => {
        impl methods_of!(@type $wrapper $crate::$handle) {$(
            methods_of!(@$kind $handle $items $blocking $docs $name $parameters ($output) $body);
        )*}
    };
    (@type () $handle:ty) => { $handle };
    (@type ($wrapper:ident) $handle:ty) => { $wrapper<$handle> };
    (@async $handle:ident $items:ident () $docs:tt $name:ident $parameters:tt ($output:ty) $body:block) => {
        #[doc = docs!($handle $docs)]
        pub async fn $name $parameters -> $output $body
    };
    (@async $handle:ident $items:ident ($block_on:path) $docs:tt $name:ident $parameters:tt ($output:ty) $body:block) => {
        #[doc = docs!($handle $docs)]
        pub fn $name $parameters -> $output { $block_on(async move { $body }) }
    };
    (@stream $handle:ident $items:ident $blocking:tt $docs:tt $name:ident $parameters:tt ($output:ty) $body:block) => {
        #[doc = docs!($handle $docs)]
        pub fn $name $parameters -> $crate::$items<$output> { super::items::$items(Box::pin($body)) }
    };
    (@plain $handle:ident $items:ident $blocking:tt $docs:tt $name:ident $parameters:tt ($output:ty) $body:block) => {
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
