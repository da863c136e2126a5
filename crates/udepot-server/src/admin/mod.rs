//! `/metrics`, `/live` and `/ready`. They are served by the accepting thread, from before the store
//! is opened until it is closed, so a busy worker does not delay them.

mod cluster;
mod metrics;
mod pools;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::task::{AbortHandle, JoinSet};
use udepot_core::Store;

use udepot_replica::Member;

use self::cluster::ClusterMetrics;
use self::pools::PoolMetrics;
use crate::auth::{GREETING_PATIENCE, Pass};
use crate::counters::Counters;
use crate::socket::{Accepted, Port};
use crate::{Config, exposure};

/// One more takes the place of the oldest, so that silent clients cannot keep a probe out.
const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub(crate) enum Phase {
    Recovering,
    Serving(Store),
    Stopping,
}

pub(crate) struct Admin {
    config: Arc<Config>,
    counters: Arc<Counters>,
    member: Option<Member>,
    phase: Mutex<Phase>,
}

impl Admin {
    pub(crate) fn new(
        config: Arc<Config>,
        counters: Arc<Counters>,
        member: Option<Member>,
    ) -> Self {
        Self { config, counters, member, phase: Mutex::new(Phase::Recovering) }
    }

    pub(crate) fn enter(&self, phase: Phase) {
        *self.phase.lock() = phase;
    }

    /// Dropping the future closes its connections.
    pub(crate) async fn serve(self: &Arc<Self>, port: &Port) -> Infallible {
        let (mut tasks, mut open) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
        let has_metrics = !exposure::serves_only_probes(&self.config, &port.describe());
        loop {
            let client = port.accept().await;
            while tasks.try_join_next().is_some() {}
            open.retain(|task| !task.is_finished());
            if open.len() >= MAX_CONNECTIONS {
                open.pop_front().inspect(|oldest| oldest.abort());
            }
            open.push_back(tasks.spawn(Arc::clone(self).converse(client, has_metrics)));
        }
    }

    async fn converse(self: Arc<Self>, client: Accepted, has_metrics: bool) {
        let Some(socket) = client.establish(self.config.tls.as_ref(), self.counters.of(0)).await
        else {
            return;
        };
        let service = service_fn(|request| std::future::ready(self.respond(&request, has_metrics)));
        let mut server = http1::Builder::new();
        server
            .timer(TokioTimer::new())
            .header_read_timeout(GREETING_PATIENCE)
            .max_buf_size(MAX_REQUEST_BYTES);
        _ = server.serve_connection(TokioIo::new(socket), service).await;
    }

    fn respond<B>(
        &self,
        request: &Request<B>,
        has_metrics: bool,
    ) -> http::Result<Response<Full<Bytes>>> {
        let phase = self.phase.lock().clone();
        let store = if let Phase::Serving(store) = &phase { Some(store.clone()) } else { None };
        let pass = Pass::new(self.config.tokens.as_ref());
        let cluster = self.member.as_ref().map(|member| ClusterMetrics(member.standing()));
        let readiness = cluster.as_ref().map(ClusterMetrics::readiness);
        let mut response = Response::builder();
        let (status, text) = match (request.uri().path(), phase) {
            _ if ![Method::GET, Method::HEAD].contains(request.method()) => {
                response = response.header(header::ALLOW, "GET, HEAD");
                (StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are served\n")
            }
            ("/live", _) => (StatusCode::OK, "live\n"),
            ("/ready", Phase::Recovering) => (StatusCode::SERVICE_UNAVAILABLE, "recovering\n"),
            ("/ready", Phase::Stopping) => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
            ("/ready", _) if store.as_ref().is_some_and(|store| store.stats().writable) => {
                readiness.as_ref().map_or((StatusCode::OK, "ready\n"), |(code, text)| (*code, text))
            }
            ("/ready", _) => (StatusCode::SERVICE_UNAVAILABLE, "read-only; see the server's log\n"),
            ("/metrics", _) if !has_metrics => (
                StatusCode::FORBIDDEN,
                "without TLS this listener serves only /live and /ready, unless --insecure is given\n",
            ),
            ("/metrics", _) if pass.show_header(request.headers()) => {
                let served = store.map(|store| {
                    (store.stats(), PoolMetrics::new(store.pools(), &self.counters, &pass))
                });
                let page = metrics::page(Arc::clone(&self.counters), served, cluster);
                return response
                    .header(header::CONTENT_TYPE, metrics::CONTENT_TYPE)
                    .body(page.into());
            }
            ("/metrics", _) => {
                response = response.header(header::WWW_AUTHENTICATE, "Bearer");
                (StatusCode::UNAUTHORIZED, "this takes a token, as Authorization: Bearer TOKEN\n")
            }
            _ => (StatusCode::NOT_FOUND, "there are /metrics, /live and /ready\n"),
        };
        response
            .status(status)
            .header(header::CONTENT_TYPE, "text/plain; charset=utf-8")
            .body(text.to_owned().into())
    }
}
