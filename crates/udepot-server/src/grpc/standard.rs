//! gRPC's health and reflection services. They tell nothing of the data, and take no token.

use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, StreamExt};
use hyper::body::Incoming;
use tonic::Status;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};
use tonic_reflection::server::Builder;
use tower::ServiceExt;

use super::exchange::{Exchange, Replies, TonicResponse};
use super::request_body::RequestBody;

/// How often a `Watch` looks.
const WATCH_INTERVAL: Duration = Duration::from_millis(250);

type Reflection =
    Box<dyn Fn(http::Request<RequestBody>) -> BoxFuture<'static, TonicResponse> + Send + Sync>;

macro_rules! reflection {
    ($build:ident) => {
        LazyLock::new(|| {
            let sets = [udepot_grpc::DESCRIPTORS, tonic_health::pb::FILE_DESCRIPTOR_SET];
            let builder = sets
                .into_iter()
                .fold(Builder::configure(), Builder::register_encoded_file_descriptor_set);
            let service = builder.$build().expect("the descriptors are valid");
            Box::new(move |request| {
                service.clone().oneshot(request).map(|Ok(response)| response).boxed()
            })
        })
    };
}

static REFLECTION: LazyLock<Reflection> = reflection!(build_v1);
static OLD_REFLECTION: LazyLock<Reflection> = reflection!(build_v1alpha);

/// Gives `None` if there is no such method.
pub(super) async fn route(
    exchange: &Rc<Exchange>,
    path: &str,
    request: http::Request<Incoming>,
) -> Option<TonicResponse> {
    let request = exchange.meter(request, false);
    Some(match path {
        "/grpc.health.v1.Health/Check" => {
            exchange.unary(request, |asked| check(exchange, asked)).await
        }
        "/grpc.health.v1.Health/Watch" => exchange.download(request, watch).await,
        "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo" => REFLECTION(request).await,
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo" => {
            OLD_REFLECTION(request).await
        }
        _ => return None,
    })
}

fn is_stopping(exchange: &Exchange) -> bool {
    exchange.link.stopping.has_changed().is_err()
}

/// As `/ready`.
fn health(exchange: &Exchange, service: &str) -> ServingStatus {
    match service {
        "" | "udepot.v1.Store"
            if !is_stopping(exchange) && exchange.link.executor.stats().writable =>
        {
            ServingStatus::Serving
        }
        "" | "udepot.v1.Store" => ServingStatus::NotServing,
        _ => ServingStatus::ServiceUnknown,
    }
}

async fn check(
    exchange: &Exchange,
    asked: HealthCheckRequest,
) -> Result<HealthCheckResponse, Status> {
    match health(exchange, &asked.service) {
        ServingStatus::ServiceUnknown => Err(Status::not_found("the server has no such service")),
        status => Ok(HealthCheckResponse { status: status.into() }),
    }
}

async fn watch(
    exchange: Rc<Exchange>,
    asked: HealthCheckRequest,
) -> Result<Replies<HealthCheckResponse>, Status> {
    let changes = stream::unfold((exchange, asked, None), async |(exchange, asked, told)| {
        loop {
            let status = health(&exchange, &asked.service);
            if told != Some(status) {
                return Some((
                    Ok(HealthCheckResponse { status: status.into() }),
                    (exchange, asked, Some(status)),
                ));
            }
            if is_stopping(&exchange) {
                return None;
            }
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
    });
    Ok(changes.boxed_local())
}
