//! How a method is written once for both handles. A body is async code that uses `self.inner`.

/// Methods of both handles, or of a `[Type]` that is generic over the handle. An `async fn` returns
/// a `Result`, a `stream fn` gives a stream of them or an iterator, and a `plain fn` does no I/O.
macro_rules! methods {
    ($([$wrapper:ident])? $($(#[$docs:meta])* $kind:ident fn $name:ident $parameters:tt -> $output:ty $body:block)*) => {
        methods!(@both ($($wrapper)?) $($(#[$docs])* $kind $name $parameters ($output) $body)*);
    };
    (@both $wrapper:tt $($(#[$docs:meta])* $kind:ident $name:ident $parameters:tt ($output:ty) $body:block)*) => {
        impl methods!(@type $wrapper $crate::Client) {
            $(methods!(@$kind waiting ($(#[$docs])*) $name $parameters ($output) $body);)*
        }
        impl methods!(@type $wrapper $crate::BlockingClient) {
            $(methods!(@$kind blocking ($(#[$docs])*) $name $parameters ($output) $body);)*
        }
    };
    (@type () $handle:ty) => { $handle };
    (@type ($wrapper:ident) $handle:ty) => { $wrapper<$handle> };
    (@async waiting ($($docs:tt)*) $name:ident $parameters:tt ($output:ty) $body:block) => {
        $($docs)* pub async fn $name $parameters -> $crate::Result<$output> $body
    };
    (@async blocking ($($docs:tt)*) $name:ident $parameters:tt ($output:ty) $body:block) => {
        $($docs)* pub fn $name $parameters -> $crate::Result<$output> { $crate::handle::block_on(async move { $body }) }
    };
    (@stream waiting ($($docs:tt)*) $name:ident $parameters:tt ($output:ty) $body:block) => {
        $($docs)* pub fn $name $parameters -> $crate::Items<$output> { $crate::Items(Box::pin($body)) }
    };
    (@stream blocking ($($docs:tt)*) $name:ident $parameters:tt ($output:ty) $body:block) => {
        $($docs)* pub fn $name $parameters -> $crate::BlockingItems<$output> { $crate::BlockingItems(Box::pin($body)) }
    };
    (@plain $style:ident ($($docs:tt)*) $name:ident $parameters:tt ($output:ty) $body:block) => {
        $($docs)* pub fn $name $parameters -> $output $body
    };
}
