//! Three members of etcd on loopback, with its defaults, and a client of its gRPC service.

use std::cell::Cell;
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::uri::PathAndQuery;
use prost::Message;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic_prost::ProstCodec;

use crate::process::{Server, await_ready, free_address, require};

pub(crate) const NAME: &str = "etcd";
/// etcd serves each connection's streams from one goroutine, so it is faster with several.
const CONNECTIONS: usize = 4;

pub(crate) fn version() -> Result<String> {
    require(NAME, "--version", "etcd-server")
}

/// Both `PutRequest` and `RangeRequest`, of which the defaults are a durable write and a linearizable read.
#[derive(Message)]
struct Request {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

#[derive(Message)]
struct RangeResponse {
    #[prost(message, repeated, tag = "2")]
    found: Vec<KeyValue>,
}

#[derive(Message)]
struct KeyValue {
    #[prost(bytes = "bytes", tag = "5")]
    value: Bytes,
}

#[derive(Message)]
struct StatusResponse {
    #[prost(message, optional, tag = "1")]
    header: Option<Header>,
    #[prost(uint64, tag = "4")]
    leader: u64,
}

#[derive(Message)]
struct Header {
    #[prost(uint64, tag = "2")]
    member: u64,
}

/// Starts the members, and gives them with the leader first.
pub(crate) fn start(directory: &Path) -> Result<Vec<Server>> {
    let peers = [free_address()?, free_address()?, free_address()?];
    let list = peers.map(|peer| format!("{}=http://{peer}", peer.port())).join(",");
    let member = |peer: SocketAddr| {
        Server::start(|address| {
            let mut command = Command::new(NAME);
            command.current_dir(directory).stderr(Stdio::null()).args([
                format!("--name={}", peer.port()),
                format!("--initial-cluster={list}"),
                format!("--listen-peer-urls=http://{peer}"),
                format!("--initial-advertise-peer-urls=http://{peer}"),
                format!("--listen-client-urls=http://{address}"),
                format!("--advertise-client-urls=http://{address}"),
                format!("--quota-backend-bytes={}", 8_u64 << 30),
            ]);
            Ok(command)
        })
    };
    let mut members = peers.into_iter().map(member).collect::<Result<Vec<_>>>()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let leads = |member: &Server| {
        runtime.block_on(async {
            let client = Client::connect(member.address).await?;
            let status: StatusResponse =
                client.call("/etcdserverpb.Maintenance/Status", Request::default()).await?;
            anyhow::Ok(status.header.context("etcd names no member")?.member == status.leader)
        })
    };
    let leader = await_ready("etcd's leader", || {
        members.iter().position(|member| leads(member).unwrap_or(false))
    })?;
    members.swap(0, leader);
    Ok(members)
}

pub(crate) struct Client {
    channels: Vec<Channel>,
    calls: Cell<usize>,
}

impl Client {
    pub(crate) async fn connect(address: SocketAddr) -> Result<Self> {
        let endpoint = Endpoint::from_shared(format!("http://{address}"))?;
        let channels = (0..CONNECTIONS).map(|_| endpoint.connect());
        Ok(Self { channels: futures_util::future::try_join_all(channels).await?, calls: 0.into() })
    }

    async fn call<T: Message + Default + 'static>(
        &self,
        path: &'static str,
        request: Request,
    ) -> Result<T> {
        let number = self.calls.replace(self.calls.get() + 1);
        let mut grpc = Grpc::new(self.channels[number % CONNECTIONS].clone());
        grpc.ready().await?;
        let (request, path) = (tonic::Request::new(request), PathAndQuery::from_static(path));
        Ok(grpc.unary(request, path, ProstCodec::new()).await?.into_inner())
    }
}

impl udepot_load::Client for Client {
    type Value = Bytes;

    async fn get(&self, key: &[u8]) -> Result<Option<Bytes>> {
        let request = Request { key: key.into(), value: Vec::new() };
        let mut response: RangeResponse = self.call("/etcdserverpb.KV/Range", request).await?;
        Ok(response.found.pop().map(|found| found.value))
    }

    async fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.call("/etcdserverpb.KV/Put", Request { key: key.into(), value: value.into() }).await
    }
}
