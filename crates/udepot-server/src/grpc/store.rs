//! The methods of `udepot.v1.Store`, each as a command.

use std::rc::Rc;

use futures_util::FutureExt;
use hyper::body::Incoming;
use udepot_grpc::v1::*;
use udepot_proto::command::Command;

use super::exchange::{Exchange, TonicResponse};
use super::plugins::{attach, invoke, invoke_put, list_plugins};
use super::unary::{apply, delete, get, get_pool, increment, put, put_range, stats, touch};
use super::{messages, streaming, views};

/// Gives `None` if there is no such method.
pub(super) async fn route(
    exchange: &Rc<Exchange>,
    method: &str,
    request: http::Request<Incoming>,
) -> Option<TonicResponse> {
    let request = exchange.meter(request, true);
    // Each is boxed, so that a call's future is only as large as its own method's.
    macro_rules! unary {
        ($handler:ident) => {
            exchange.unary(request, |message| $handler(exchange, message)).boxed_local()
        };
        ($input:ty => $output:ident, |$message:ident| $pool:expr, $command:expr) => {
            exchange
                .unary(request, async |$message: $input| {
                    exchange.call($pool, $command).await.map(|_| $output {})
                })
                .boxed_local()
        };
    }
    let response = match method {
        "Get" => unary!(get),
        "Put" => unary!(put),
        "PutRange" => unary!(put_range),
        "Delete" => unary!(delete),
        "Touch" => unary!(touch),
        "Increment" => unary!(increment),
        "Apply" => unary!(apply),
        "GetPool" => unary!(get_pool),
        "Stats" => unary!(stats),
        "CreatePool" => {
            unary!(CreatePoolRequest => CreatePoolResponse, |asked| asked.pool, Command::CreatePool { quota_bytes: asked.quota_bytes, is_ordered: asked.ordered })
        }
        "DropPool" => {
            unary!(DropPoolRequest => DropPoolResponse, |asked| asked.pool, Command::DropPool)
        }
        "Clear" => unary!(ClearRequest => ClearResponse, |asked| asked.pool, Command::Clear),
        "ClearAt" => {
            unary!(ClearAtRequest => ClearAtResponse, |asked| asked.pool, Command::ClearAt(messages::expiry(asked.deadline)))
        }
        "SetQuota" => {
            unary!(SetQuotaRequest => SetQuotaResponse, |asked| asked.pool, Command::SetQuota { quota_bytes: asked.quota_bytes })
        }
        "SetOrdered" => {
            unary!(SetOrderedRequest => SetOrderedResponse, |asked| asked.pool, Command::SetOrdered(asked.ordered))
        }
        "Invoke" => unary!(invoke),
        "InvokePut" => unary!(invoke_put),
        "AttachPlugin" => unary!(attach),
        "DetachPlugin" => {
            unary!(DetachPluginRequest => DetachPluginResponse, |asked| asked.pool, Command::Detach { name: asked.name })
        }
        "ListPlugins" => unary!(list_plugins),
        "Flush" => unary!(FlushRequest => FlushResponse, |_asked| "", Command::Flush),
        "Grow" => {
            unary!(GrowRequest => GrowResponse, |asked| "", Command::Grow { capacity_bytes: asked.capacity_bytes })
        }
        "GetMany" => exchange.download(request, streaming::get_many).boxed_local(),
        "Read" => exchange.download(request, streaming::read).boxed_local(),
        "Scan" => exchange.download(request, streaming::scan).boxed_local(),
        "Range" => exchange.download(request, streaming::range).boxed_local(),
        "Snapshot" => exchange.converse(request, views::snapshot).boxed_local(),
        "Transact" => exchange.converse(request, views::transact).boxed_local(),
        "Backup" => exchange.download(request, streaming::backup).boxed_local(),
        "ListPools" => exchange.download(request, streaming::list_pools).boxed_local(),
        "Write" => {
            exchange.upload(request, |parts| streaming::write(exchange, parts)).boxed_local()
        }
        _ => return None,
    };
    Some(response.await)
}
