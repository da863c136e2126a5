//! How a method and its documentation are written once for both handles.
//!
//! A body is async code that uses `self.target`. An example is async code that uses `client`.

/// Defines methods on each handle. `methods_of!` describes the input.
macro_rules! methods {
    ($($input:tt)*) => {
        methods_of!((Client Items () BlockingClient BlockingItems (super::block_on::block_on)) $($input)*);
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
