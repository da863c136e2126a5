//! Fabrics, in a build that lacks the feature. No value of these types can exist.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use tokio::io::Empty;
use tokio::net::TcpStream;

use crate::Limits;
use crate::counters::Tally;

pub(crate) enum Gateway {}

impl Gateway {
    pub(crate) fn new(_: SocketAddr, _: Option<&str>, _: &Limits) -> io::Result<Self> {
        Err(io::Error::new(ErrorKind::Unsupported, "this build lacks the `fabric` feature"))
    }

    pub(crate) fn rejection(&self) -> Vec<u8> {
        match *self {}
    }

    pub(crate) async fn admit(&self, _: TcpStream, _: &Tally) -> Option<FabricStream> {
        match *self {}
    }
}

pub(crate) enum FabricStream {}

impl FabricStream {
    pub(crate) fn io(&mut self) -> &mut Empty {
        match *self {}
    }

    pub(crate) fn stop_reading(&self) {
        match *self {}
    }

    pub(crate) fn abort(&self) {
        match *self {}
    }
}
