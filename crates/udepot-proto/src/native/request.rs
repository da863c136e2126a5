//! A [`Request`] as a frame.

use bytes::{BufMut, Bytes, BytesMut};
use udepot_types::{Action, Batch, KeyRange, MAX_BATCH_BYTES, PluginOptions};

use super::fields::{Fields, PutFields, malformed};
use super::{Frame, frame, shard};
use crate::command::{ClusterCommand, Code, Command, Fault, Request};

/// The kind of a command that this protocol lacks. A server answers it as unsupported.
const NOT_OFFERED: u8 = 0;
/// The kind of a frame that holds another call, and the view to make it in.
const IN_VIEW: u8 = 0x55;

/// Reads a frame's body. A fault spoils no other frame.
#[inline]
pub fn decode_request(frame: Frame) -> Result<Request, Fault> {
    let body = &mut Fields(frame.body);
    let pool = body.name("pool")?;
    let (kind, view) = match frame.kind {
        IN_VIEW => (body.u8("call")?, Some(body.u64("view")?)),
        kind => (kind, None),
    };
    let mut command = match kind {
        0x01 => Command::Hello { token: body.bytes("token")? },
        0x02 => Command::Ping,
        0x03 => Command::Stats,
        0x04 => Command::Flush,
        0x05 => Command::Grow { capacity_bytes: body.u64("capacity")? },
        0x06 => Command::LocalReads(body.flag("local reads")?),
        0x10 => Command::Get { key: body.bytes("key")? },
        0x11 => {
            Command::Put { key: body.bytes("key")?, options: body.options()?, value: body.rest() }
        }
        0x12 => Command::Delete { key: body.bytes("key")?, condition: body.condition()? },
        0x13 => Command::Touch { key: body.bytes("key")?, expiry: body.expiry()? },
        0x14 => Command::PutRange {
            key: body.bytes("key")?,
            condition: body.condition()?,
            offset: body.u64("offset")?,
            data: body.rest(),
        },
        0x15 => Command::Apply(batch(body)?),
        0x16 => Command::Increment { key: body.bytes("key")?, amount: body.u64("amount")? as i64 },
        0x17 => Command::Range { has_values: body.flag("values")?, range: Box::new(range(body)?) },
        0x20 => Command::ListPools,
        0x21 => Command::PoolInfo,
        0x22 | 0x27 => Command::CreatePool { quota_bytes: body.quota()?, is_ordered: kind == 0x27 },
        0x23 => Command::DropPool,
        0x24 => Command::Clear,
        0x25 => Command::ClearAt(body.expiry()?),
        0x26 => Command::SetQuota { quota_bytes: body.quota()? },
        0x28 => Command::SetOrdered(body.flag("ordered")?),
        0x30..=0x39 => {
            let stream = body.u64("stream")?;
            match kind {
                0x30 => Command::OpenReader { stream, key: body.bytes("key")? },
                0x31 => Command::Read {
                    stream,
                    offset: body.u64("offset")?,
                    bytes: body.u32("length")?,
                },
                0x32 => Command::OpenWriter {
                    stream,
                    key: body.bytes("key")?,
                    options: body.options()?,
                },
                0x33 => Command::Append { stream, offset: body.u64("offset")?, data: body.rest() },
                0x34 => Command::Finish { stream, bytes: body.u64("length")? },
                0x35 => Command::OpenScan {
                    stream,
                    has_values: body.flag("values")?,
                    prefix: body.bytes("prefix")?,
                },
                0x36 => Command::OpenBackup { stream },
                0x37 => Command::Next { stream },
                0x38 => Command::Close { stream },
                _ => Command::OpenStoreScan { stream, prefix: body.bytes("prefix")? },
            }
        }
        0x40 | 0x41 => Command::Invoke {
            key: body.bytes("key")?,
            value: (kind == 0x41).then(|| body.bytes("value")).transpose()?,
            request: body.rest(),
        },
        0x42 => Command::Attach {
            name: body.text("plugin")?,
            options: PluginOptions::new().ordered_index(body.flag("ordered index")?),
            module: body.rest(),
        },
        0x43 => Command::Detach { name: body.text("plugin")? },
        0x44 => Command::ListPlugins,
        0x50 => Command::OpenSnapshot { view: body.u64("view")? },
        0x51 => Command::Begin { view: body.u64("view")? },
        0x52 => Command::Commit { view: body.u64("view")? },
        0x53 => Command::Rollback { view: body.u64("view")? },
        0x54 => Command::Restart { view: body.u64("view")? },
        0x60 => Command::Cluster(ClusterCommand::Status),
        0x61 => Command::Cluster(ClusterCommand::Add {
            node: body.u64("node")?,
            address: body.text("address")?,
        }),
        0x62 => Command::Cluster(ClusterCommand::Remove { node: body.u64("node")? }),
        0x63 => {
            Command::Cluster(ClusterCommand::TransferLeader { node: body.optional_u64("node")? })
        }
        _ if shard::KINDS.contains(&kind) => {
            Command::Shard(Box::new(shard::shard_command(kind, body)?))
        }
        _ => return Err(Fault::new(Code::Unsupported, format!("there is no call {kind:#04x}"))),
    };
    if let Some(view) = view {
        if !command.fits_view() {
            let message = format!("call {kind:#04x} cannot be made in a snapshot or a transaction");
            return Err(Fault::new(Code::Unsupported, message));
        }
        command = Command::InView { view, command: Box::new(command) };
    }
    if body.0.is_empty() {
        Ok(Request { pool, command })
    } else {
        Err(malformed("body", "goes on after its last field"))
    }
}

/// Appends the frame, but for the value that ends it, which is to be sent next.
#[must_use]
pub fn encode_request<'a>(
    id: u64,
    request: &'a Request,
    output: &mut BytesMut,
) -> Option<&'a Bytes> {
    frame::encode(id, output, |body| {
        body.put_name(&request.pool);
        put_command(body, &request.command)
    })
}

/// Returns the frame's kind, and the value that ends it.
pub(super) fn put_command<'a>(
    body: &mut BytesMut,
    command: &'a Command,
) -> (u8, Option<&'a Bytes>) {
    let mut tail = None;
    command.stream().into_iter().for_each(|stream| body.put_u64_le(stream));
    let kind = match command {
        Command::Hello { token } => {
            body.put_sized(token);
            0x01
        }
        Command::Ping => 0x02,
        Command::Stats => 0x03,
        Command::Flush => 0x04,
        Command::Grow { capacity_bytes } => {
            body.put_u64_le(*capacity_bytes);
            0x05
        }
        Command::LocalReads(is_allowed) => {
            body.put_u8((*is_allowed).into());
            0x06
        }
        Command::Cluster(command) => put_cluster(body, command),
        Command::Shard(command) => return shard::put_shard_command(body, command),
        Command::Get { key } => {
            body.put_sized(key);
            0x10
        }
        Command::Put { key, options, value } => {
            body.put_sized(key);
            body.put_options(*options);
            tail = Some(value);
            0x11
        }
        Command::Delete { key, condition } => {
            body.put_sized(key);
            body.put_condition(*condition);
            0x12
        }
        Command::Touch { key, expiry } => {
            body.put_sized(key);
            body.put_expiry(*expiry);
            0x13
        }
        Command::PutRange { key, condition, offset, data } => {
            body.put_sized(key);
            body.put_condition(*condition);
            body.put_u64_le(*offset);
            tail = Some(data);
            0x14
        }
        Command::Apply(batch) => {
            put_batch(body, batch);
            0x15
        }
        Command::Increment { key, amount } => {
            body.put_sized(key);
            body.put_i64_le(*amount);
            0x16
        }
        Command::Range { range, has_values } => {
            body.put_u8((*has_values).into());
            put_range(body, range);
            0x17
        }
        Command::ListPools => 0x20,
        Command::PoolInfo => 0x21,
        Command::CreatePool { quota_bytes, is_ordered } => {
            body.put_quota(*quota_bytes);
            if *is_ordered { 0x27 } else { 0x22 }
        }
        Command::DropPool => 0x23,
        Command::Clear => 0x24,
        Command::ClearAt(deadline) => {
            body.put_expiry(*deadline);
            0x25
        }
        Command::SetQuota { quota_bytes } => {
            body.put_quota(*quota_bytes);
            0x26
        }
        Command::SetOrdered(is_ordered) => {
            body.put_u8((*is_ordered).into());
            0x28
        }
        Command::OpenReader { key, .. } => {
            body.put_sized(key);
            0x30
        }
        Command::Read { offset, bytes, .. } => {
            body.put_u64_le(*offset);
            body.put_u32_le(*bytes);
            0x31
        }
        Command::OpenWriter { key, options, .. } => {
            body.put_sized(key);
            body.put_options(*options);
            0x32
        }
        Command::Append { offset, data, .. } => {
            body.put_u64_le(*offset);
            tail = Some(data);
            0x33
        }
        Command::Finish { bytes, .. } => {
            body.put_u64_le(*bytes);
            0x34
        }
        Command::OpenScan { has_values, prefix, .. } => {
            body.put_u8((*has_values).into());
            body.put_sized(prefix);
            0x35
        }
        Command::OpenBackup { .. } => 0x36,
        Command::Next { .. } => 0x37,
        Command::Close { .. } => 0x38,
        Command::OpenStoreScan { prefix, .. } => {
            body.put_sized(prefix);
            0x39
        }
        Command::Invoke { key, value, request } => {
            body.put_sized(key);
            value.iter().for_each(|value| body.put_sized(value));
            tail = Some(request);
            0x40 + u8::from(value.is_some())
        }
        Command::Attach { name, options, module } => {
            body.put_sized(name);
            body.put_u8(options.has_ordered_index.into());
            tail = Some(module);
            0x42
        }
        Command::Detach { name } => {
            body.put_sized(name);
            0x43
        }
        Command::ListPlugins => 0x44,
        Command::OpenSnapshot { view } => put_view(body, *view, 0x50),
        Command::Begin { view } => put_view(body, *view, 0x51),
        Command::Commit { view } => put_view(body, *view, 0x52),
        Command::Rollback { view } => put_view(body, *view, 0x53),
        Command::Restart { view } => put_view(body, *view, 0x54),
        Command::InView { view, command } => {
            let kind_at = body.len();
            body.put_u8(NOT_OFFERED);
            body.put_u64_le(*view);
            let kind;
            (kind, tail) = put_command(body, command);
            body[kind_at] = kind;
            IN_VIEW
        }
        Command::Fetch { .. } | Command::Edit { .. } => NOT_OFFERED,
    };
    (kind, tail)
}

fn put_cluster(body: &mut BytesMut, command: &ClusterCommand) -> u8 {
    match command {
        ClusterCommand::Status => 0x60,
        ClusterCommand::Add { node, address } => {
            body.put_u64_le(*node);
            body.put_sized(address);
            0x61
        }
        ClusterCommand::Remove { node } => {
            body.put_u64_le(*node);
            0x62
        }
        ClusterCommand::TransferLeader { node } => {
            body.put_option(*node, BytesMut::put_u64_le);
            0x63
        }
    }
}

fn put_view(body: &mut BytesMut, view: u64, kind: u8) -> u8 {
    body.put_u64_le(view);
    kind
}

fn range(body: &mut Fields) -> Result<KeyRange, Fault> {
    let mut range = KeyRange::all();
    range.is_reversed = body.flag("reverse")?;
    range.limit = Some(body.u64("limit")?).filter(|&limit| limit != u64::MAX);
    range.start = body.bytes("start")?.into();
    range.end = body.optional_bytes("end")?.map(Vec::from);
    Ok(range)
}

fn put_range(body: &mut BytesMut, range: &KeyRange) {
    body.put_u8(range.is_reversed.into());
    body.put_u64_le(range.limit.unwrap_or(u64::MAX));
    body.put_sized(&range.start);
    body.put_optional(range.end.as_deref());
}

/// It stops at the operation that takes the batch past its limit.
fn batch(body: &mut Fields) -> Result<Batch, Fault> {
    let mut batch = Batch::new();
    for _ in 0..body.u32("count")? {
        let (action, key) = (body.u8("action")?, body.bytes("key")?);
        match action {
            0 => {
                let options = body.options()?;
                batch.put_with(key, body.bytes("value")?, options)
            }
            1 => batch.delete_if(key, body.condition()?),
            2 => batch.require(key, body.condition()?),
            _ => return Err(malformed("action", "is of no known kind")),
        };
        if batch.bytes() > MAX_BATCH_BYTES {
            return Err(Fault::new(
                Code::TooLarge,
                format!("the batch has over {MAX_BATCH_BYTES} bytes, which is the limit"),
            ));
        }
    }
    Ok(batch)
}

fn put_batch(body: &mut BytesMut, batch: &Batch) {
    body.put_list(batch.operations(), |body, operation| {
        body.put_u8(match operation.action {
            Action::Put(_) => 0,
            Action::Delete => 1,
            Action::Require => 2,
            _ => unreachable!("the protocol has every action"),
        });
        body.put_sized(&operation.key);
        if let Action::Put(value) = &operation.action {
            body.put_options(operation.options);
            body.put_sized(value);
        } else {
            body.put_condition(operation.options.condition);
        }
    });
}
