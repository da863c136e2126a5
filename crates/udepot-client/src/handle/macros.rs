//! How a method and its documentation are written once for both handles.
//!
//! A body is async code that uses `self.target`. An example is async code that uses `client`.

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
            methods!(@plain Client Items ($($docs)*) $name $parameters ($output) $body);
        )*}
    };
    ($([$wrapper:ident])? $($(#[doc = $docs:literal])* $kind:ident fn $name:ident $parameters:tt -> $output:ty $body:block)*) => {
        methods!(@each ($($wrapper)?) $(($($docs)*) $kind $name $parameters ($output) $body)*);
    };
    (@each $wrapper:tt $($docs:tt $kind:ident $name:ident $parameters:tt ($output:ty) $body:block)*) => {
        impl methods!(@type $wrapper $crate::Client) {$(
            methods!(@$kind Client Items $docs $name $parameters ($output) $body);
        )*}
        impl methods!(@type $wrapper $crate::BlockingClient) {$(
            methods!(@$kind BlockingClient BlockingItems $docs $name $parameters ($output) $body);
        )*}
    };
    (@type () $handle:ty) => { $handle };
    (@type ($wrapper:ident) $handle:ty) => { $wrapper<$handle> };
    (@async BlockingClient $items:ident $docs:tt $name:ident $parameters:tt ($output:ty) $body:block) => {
        #[doc = docs!(BlockingClient $docs)]
        pub fn $name $parameters -> $output { super::block_on::block_on(async move { $body }) }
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

/// A doc comment for one handle. Its examples run against a temporary server.
macro_rules! docs {
    (Client $lines:tt) => {
        udepot_macros::method_docs!(
            awaits
            r"use udepot_client::*;
              let server = udepot_server::TemporaryServer::start().unwrap();
              pollster::block_on(async {
              let client = Client::connect(server.address()).await?;"
            r"Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();"
            $lines
        )
    };
    (BlockingClient $lines:tt) => {
        udepot_macros::method_docs!(
            blocks
            r"use udepot_client::*;
              let server = udepot_server::TemporaryServer::start().unwrap();
              let client = BlockingClient::connect(server.address())?;"
            r"Ok::<(), Box<dyn std::error::Error>>(())"
            $lines
        )
    };
}
