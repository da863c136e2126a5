//! A byte stream over libfabric, on which uDepot's native protocol runs unchanged.
//!
//! This crate is internal to uDepot. It loads libfabric when that is first needed, so building it
//! needs neither the library nor its headers.
//!
//! A connection starts as a TCP connection, the *control socket*. The two sides agree on a
//! [`Provider`] there, and open a pair of libfabric endpoints for the data. The socket then stays
//! open, because its end tells each side that the other has gone.
//!
//! ```text
//! Stream        AsyncRead and AsyncWrite
//!  |- Link      cuts the bytes into messages and RMA transfers, and keeps their order and limits
//!  |   `- Endpoint   libfabric's objects, and the connection's registered memory
//!  `- Waiter    polls or sleeps, and watches the control socket
//! ```
//!
//! Only the server starts RMA transfers: it reads long requests from the client's memory, and writes
//! long replies there. The server tells no client an address or a key of its own. Each connection
//! also has its own libfabric domain, so even a key that is guessed opens nothing of another connection.
#![allow(unsafe_code)]

mod endpoint;
mod handshake;
mod layout;
mod libfabric;
mod link;
mod provider;
mod stream;
#[cfg(test)]
mod tests;
mod waiter;

pub use handshake::{accept, await_greeting, connect, refusal};
pub use layout::CONNECTION_BYTES;
pub use provider::Provider;
pub use stream::Stream;

/// Which end of a connection this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Server,
    Client,
}
