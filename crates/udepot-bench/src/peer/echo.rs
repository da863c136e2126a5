//! tonic's own server, with its defaults, on one thread, and with no store behind it.

use std::convert::Infallible;
use std::future::ready;
use std::net::SocketAddr;

use anyhow::Result;
use bytes::Bytes;
use tonic::server::Grpc;
use tonic::transport::Server;
use tonic::{Request, Response};
use tonic_prost::ProstCodec;
use tower::service_fn;
use udepot_grpc::v1::{GetRequest, GetResponse};
use udepot_load::dataset;

/// Answers any call with the key that it got, or with a value of `value_bytes`.
pub(crate) fn serve(address: SocketAddr, value_bytes: Option<usize>) -> Result<()> {
    let fixed = value_bytes.map(dataset::blank_value).map(Bytes::from);
    let service = service_fn(move |call: http::Request<tonic::body::Body>| {
        let fixed = fixed.clone();
        let echo = service_fn(move |request: Request<GetRequest>| {
            let value = fixed.clone().unwrap_or(request.into_inner().key);
            ready(Ok(Response::new(GetResponse { value, head: None })))
        });
        async { Ok::<_, Infallible>(Grpc::new(ProstCodec::new()).unary(echo, call).await) }
    });
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    Ok(runtime.block_on(Server::builder().serve(address, service))?)
}
