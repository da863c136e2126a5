//! gRPC, by tonic over hyper's HTTP/2, on a worker's own thread. Each call is a task there.
//!
//! Calls are routed here and not by generated code, which would want them to be able to move
//! between threads.

mod codec;
mod cork;
mod exchange;
mod link;
mod memory;
mod messages;
mod plugins;
mod request_body;
mod standard;
mod status;
mod store;
mod streaming;
mod unary;
mod views;

use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::sync::watch;
use tonic::Status;

use self::cork::Corked;
use self::exchange::{Exchange, Response};
use self::link::Link;
use crate::auth::{GREETING_PATIENCE, Need, Pass};
use crate::counters::Counter;
use crate::executor::{Executor, ValueLimits};
use crate::memory::Memory;
use crate::stream::Stream;
use crate::{Config, Service};

const MAX_CALLS: u32 = 128;
/// What each may have received that it has not read. The connection has room for all of that, so a
/// call that waits for memory holds up no other.
const WINDOW_BYTES: u32 = 64 << 10;
const MAX_HEADER_BYTES: u32 = 16 << 10;
/// How long a client that has no call gets to close its end.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Clone)]
struct SameThread;

impl<F: Future + 'static> hyper::rt::Executor<F> for SameThread {
    fn execute(&self, future: F) {
        tokio::task::spawn_local(future);
    }
}

/// Serves a client until it is done, or until `stopping` closes and its calls have ended.
pub(crate) async fn serve(
    socket: Stream,
    executor: &Rc<Executor>,
    config: &Config,
    memory: &Rc<Memory>,
    mut stopping: watch::Receiver<()>,
) {
    let link = Link::new(executor, memory, config.tokens.clone(), stopping.clone());
    let service = service_fn(|request| route(Rc::clone(&link), request));
    let mut server = http2::Builder::new(SameThread);
    server
        .max_concurrent_streams(MAX_CALLS)
        .max_header_list_size(MAX_HEADER_BYTES)
        .auto_date_header(false);
    server
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(MAX_CALLS * WINDOW_BYTES);
    let socket = Corked::new(socket);
    let mut connection = pin!(server.serve_connection(TokioIo::new(socket.clone()), service));
    let mut is_slow = pin!(async {
        link.stalled.notified().await;
        executor.tally().add(Counter::SlowKicks, 1);
    });
    tokio::select! {
        biased;
        () = socket.drive(connection.as_mut()) => return,
        () = &mut is_slow => return,
        _ = stopping.changed() => {}
        () = link.until_idle(|| {
            let greeting = (!link.has_shown_token.get()).then_some(GREETING_PATIENCE);
            config.limits.idle.into_iter().chain(greeting).min()
        }) => executor.tally().add(Counter::IdleKicks, 1),
    }
    connection.as_mut().graceful_shutdown();
    tokio::select! {
        () = socket.drive(connection) => {}
        () = is_slow => {}
        () = link.until_idle(|| Some(LINGER)) => {}
    }
}

async fn route(link: Rc<Link>, request: http::Request<Incoming>) -> Result<Response, Infallible> {
    let pass = Pass::new(link.tokens.as_ref());
    link.has_shown_token.set(pass.show_header(request.headers()) | link.has_shown_token.get());
    let client = link.executor.client(Service::Grpc, pass, ValueLimits::STREAMING);
    let (exchange, uri) = (Exchange::new(link, client, request.headers()), request.uri().clone());
    let response = match (
        uri.path().strip_prefix("/udepot.v1.Store/"),
        exchange.client.pass.check(Need::Token),
    ) {
        (None, _) => Box::pin(standard::route(&exchange, uri.path(), request)).await,
        (Some(method), Ok(())) => store::route(&exchange, method, request).await,
        (Some(_), Err(fault)) => {
            exchange.link.executor.tally().add(Counter::FailedLogins, 1);
            Some(status::of(exchange.link.executor.refuse(fault)).into_http())
        }
    };
    let unknown = || Status::unimplemented("the server has no such method").into_http();
    Ok(exchange.send(response.unwrap_or_else(unknown)))
}
