//! The methods for plugins.

use bytes::Bytes;
use tonic::Status;
use udepot_ado::{PluginInfo, PluginOptions};
use udepot_grpc::v1::*;
use udepot_proto::command::{Command, Reply};

use super::exchange::Exchange;

async fn respond(exchange: &Exchange, pool: String, command: Command) -> Result<Bytes, Status> {
    let Reply::Data(response) = exchange.call(pool, command).await? else {
        unreachable!("an invocation gives data")
    };
    Ok(response.into())
}

pub(super) async fn invoke(
    exchange: &Exchange,
    InvokeRequest { key, request, pool }: InvokeRequest,
) -> Result<InvokeResponse, Status> {
    let command = Command::Invoke { key, value: None, request };
    Ok(InvokeResponse { response: respond(exchange, pool, command).await? })
}

pub(super) async fn invoke_put(
    exchange: &Exchange,
    InvokePutRequest { key, value, request, pool }: InvokePutRequest,
) -> Result<InvokePutResponse, Status> {
    let command = Command::Invoke { key, value: Some(value), request };
    Ok(InvokePutResponse { response: respond(exchange, pool, command).await? })
}

pub(super) async fn attach(
    exchange: &Exchange,
    AttachPluginRequest { name, module, pool, ordered_index }: AttachPluginRequest,
) -> Result<AttachPluginResponse, Status> {
    let options = PluginOptions::new().ordered_index(ordered_index);
    exchange
        .call(pool, Command::Attach { name, options, module })
        .await
        .map(|_| AttachPluginResponse {})
}

pub(super) async fn list_plugins(
    exchange: &Exchange,
    ListPluginsRequest { pool }: ListPluginsRequest,
) -> Result<ListPluginsResponse, Status> {
    let Reply::Plugins(plugins) = exchange.call(pool, Command::ListPlugins).await? else {
        unreachable!("it gives plugins")
    };
    let message = |PluginInfo { name, module_bytes, options, .. }| Plugin {
        name,
        module_bytes,
        ordered_index: options.has_ordered_index,
    };
    Ok(ListPluginsResponse { plugins: plugins.into_iter().map(message).collect() })
}
