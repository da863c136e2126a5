//! gRPC, by tonic over hyper's HTTP/2, on a worker's own thread. Each call is a task there.
//!
//! Calls are routed here and not by generated code, which would want them to be able to move
//! between threads.

mod budget;
mod codec;
mod exchange;
mod messages;
mod plugins;
mod request_body;
mod standard;
mod status;
mod store;
mod streaming;

use std::cell::Cell;
use std::convert::Infallible;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tonic::Status;

use self::budget::Budget;
use self::exchange::{Exchange, Response};
use crate::auth::{GREETING_PATIENCE, Need, Pass};
use crate::command::{Caller, Executor};
use crate::connection::closed;
use crate::counters::Counter;
use crate::memory::Memory;
use crate::stream::Stream;
use crate::{Config, Service, Tokens};

const MAX_CALLS: u32 = 128;
/// What each may have received that it has not read. The connection has room for all of that, so a
/// call that waits for memory holds up no other.
const WINDOW_BYTES: u32 = 64 << 10;
const MAX_HEADER_BYTES: u32 = 16 << 10;
/// How long a client that has no call gets to close its end.
const LINGER: Duration = Duration::from_secs(1);

/// What the calls of one connection share. Each holds it.
struct Link {
    executor: Rc<Executor>,
    tokens: Option<Tokens>,
    budget: Arc<Budget>,
    stopping: watch::Receiver<()>,
    has_shown_token: Cell<bool>,
    calls: Cell<usize>,
    last_call: Cell<Instant>,
}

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
    memory: &Memory,
    stopping: watch::Receiver<()>,
) {
    let link = Rc::new(Link {
        executor: Rc::clone(executor),
        tokens: config.tokens.clone(),
        budget: Arc::new(Budget::new(memory, executor)),
        stopping: stopping.clone(),
        has_shown_token: Cell::new(config.tokens.is_none()),
        calls: Cell::new(0),
        last_call: Cell::new(Instant::now()),
    });
    let service = service_fn(|request| route(Rc::clone(&link), request));
    let mut server = http2::Builder::new(SameThread);
    server
        .max_concurrent_streams(MAX_CALLS)
        .max_header_list_size(MAX_HEADER_BYTES)
        .auto_date_header(false);
    server
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(MAX_CALLS * WINDOW_BYTES);
    let mut connection = pin!(server.serve_connection(TokioIo::new(socket), service));
    let mut is_slow = pin!(async {
        link.budget.until_too_slow().await;
        executor.tally().add(Counter::SlowKicks, 1);
    });
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = &mut is_slow => return,
        () = closed(stopping) => {}
        () = link.until_idle(|| {
            let greeting = (!link.has_shown_token.get()).then_some(GREETING_PATIENCE);
            config.limits.idle.into_iter().chain(greeting).min()
        }) => executor.tally().add(Counter::IdleKicks, 1),
    }
    connection.as_mut().graceful_shutdown();
    link.last_call.set(Instant::now());
    tokio::select! {
        _ = connection => {}
        () = is_slow => {}
        () = link.until_idle(|| Some(LINGER)) => {}
    }
}

impl Link {
    /// Finishes once no call has had anything to do for as long as `patience` gives.
    async fn until_idle(&self, patience: impl Fn() -> Option<Duration>) {
        while let Some(patience) = patience() {
            if !self.budget.are_silent(self.calls.get()) {
                self.last_call.set(Instant::now());
            } else if self.last_call.get().elapsed() >= patience {
                return;
            }
            sleep(patience / 4).await;
        }
        std::future::pending().await
    }
}

async fn route(link: Rc<Link>, request: http::Request<Incoming>) -> Result<Response, Infallible> {
    let pass = Pass::new(link.tokens.as_ref());
    link.has_shown_token.set(pass.show_header(request.headers()) | link.has_shown_token.get());
    let caller = Caller::new(Rc::clone(&link.executor), pass, Service::Grpc);
    let (exchange, uri) = (Exchange::new(link, caller, request.headers()), request.uri().clone());
    let response = match (
        uri.path().strip_prefix("/udepot.v1.Store/"),
        exchange.caller.pass.check(Need::Token),
    ) {
        (None, _) => Box::pin(standard::route(&exchange, uri.path(), request)).await,
        (Some(method), Ok(())) => store::route(&exchange, method, request).await,
        (Some(_), Err(fault)) => {
            exchange.caller.executor.tally().add(Counter::FailedLogins, 1);
            Some(status::of(exchange.caller.count(fault)).into_http())
        }
    };
    let unknown = || Status::unimplemented("the server has no such method").into_http();
    Ok(exchange.send(response.unwrap_or_else(unknown)))
}
