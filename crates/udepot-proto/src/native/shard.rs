//! A [`ShardCommand`] and a [`Placement`] as fields.

use std::ops::RangeInclusive;

use bytes::{BufMut, Bytes, BytesMut};

use super::fields::{Fields, PutFields, malformed};
use crate::command::{Fault, MoveStep, Placed, ShardCommand};
use crate::placement::{Phase, Placement, Shard};

pub(super) const KINDS: RangeInclusive<u8> = 0x70..=0x7a;
/// The first byte of a stored record.
const RECORD_FORMAT: u8 = 1;

/// The bytes in which a store keeps its placement.
pub fn encode_placement(placement: &Placement) -> Bytes {
    let mut record = BytesMut::from(&[RECORD_FORMAT][..]);
    put_placement(&mut record, placement);
    record.freeze()
}

/// Reads what [`encode_placement`] has made.
pub fn decode_placement(record: Bytes) -> Result<Placement, Fault> {
    let body = &mut Fields(record);
    match body.u8("placement")? {
        RECORD_FORMAT => placement(body),
        _ => Err(malformed("placement", "is of a later release")),
    }
}

fn put_placement(body: &mut BytesMut, placement: &Placement) {
    body.put_u64_le(placement.id);
    body.put_sized(&placement.name);
    body.put_u64_le(placement.epoch);
    body.put_u8(placement.phase as u8);
    body.put_option(placement.hash_tag, |body, tag| body.put_slice(&tag));
    for list in [&placement.servers, &placement.previous] {
        body.put_list(list, |body, server| {
            body.put_sized(&server.name);
            body.put_u32_le(server.weight);
            body.put_sized(&server.address);
        });
    }
}

/// Every placement that is read has passed [`Placement::check`].
fn placement(body: &mut Fields) -> Result<Placement, Fault> {
    let server = |body: &mut Fields| {
        Ok(Shard {
            name: body.text("server")?,
            weight: body.u32("weight")?,
            address: body.text("address")?,
        })
    };
    let placement = Placement {
        id: body.u64("id")?,
        name: body.text("server")?,
        epoch: body.u64("epoch")?,
        phase: *Phase::ALL
            .get(usize::from(body.u8("phase")?))
            .ok_or_else(|| malformed("phase", "is of no known kind"))?,
        hash_tag: body
            .optional("hash tag", |body| Ok([body.u8("hash tag")?, body.u8("hash tag")?]))?,
        servers: body.list(server)?,
        previous: body.list(server)?,
    };
    placement.check().map_err(|cause| malformed("placement is not valid:", &cause))?;
    Ok(placement)
}

pub(super) fn put_placed(body: &mut BytesMut, placed: &Placed) {
    body.put_slice(&[placed.is_cache.into(), placed.is_empty.into()]);
    body.put_option(placed.record.as_ref(), |body, (version, placement)| {
        body.put_version(Some(*version));
        put_placement(body, placement);
    });
}

pub(super) fn placed(body: &mut Fields) -> Result<Placed, Fault> {
    Ok(Placed {
        is_cache: body.flag("cache")?,
        is_empty: body.flag("empty")?,
        record: body
            .optional("record", |body| Ok((body.u64("version")?.into(), placement(body)?)))?,
    })
}

/// Writes the fields that follow the stream's number. Returns the kind, and the value that ends the frame.
pub(super) fn put_shard_command<'a>(
    body: &mut BytesMut,
    command: &'a ShardCommand,
) -> (u8, Option<&'a Bytes>) {
    let mut tail = None;
    let kind = match command {
        ShardCommand::Placement => 0x70,
        ShardCommand::Place { expected, placement } => {
            body.put_version(*expected);
            put_placement(body, placement);
            0x71
        }
        ShardCommand::Forget => 0x72,
        ShardCommand::Module { name } => {
            body.put_sized(name);
            0x73
        }
        ShardCommand::OpenKeys { .. } => 0x74,
        ShardCommand::Move { epoch, key, step } => {
            body.put_u64_le(*epoch);
            body.put_sized(key);
            match step {
                MoveStep::OpenPeek { .. } => 0x75,
                MoveStep::OpenAdoption { options, .. } => {
                    body.put_options(*options);
                    0x76
                }
                MoveStep::FinishAdoption { bytes, .. } => {
                    body.put_u64_le(*bytes);
                    0x77
                }
                MoveStep::Peek => 0x78,
                MoveStep::Adopt(value) => {
                    body.put_option(value.as_ref(), |body, (options, value)| {
                        body.put_options(*options);
                        tail = Some(value);
                    });
                    0x79
                }
                MoveStep::Discard => 0x7a,
            }
        }
    };
    (kind, tail)
}

/// `kind` is one of [`KINDS`].
pub(super) fn shard_command(kind: u8, body: &mut Fields) -> Result<ShardCommand, Fault> {
    let stream = if (0x74..=0x77).contains(&kind) { body.u64("stream")? } else { 0 };
    Ok(match kind {
        0x70 => ShardCommand::Placement,
        0x71 => ShardCommand::Place { expected: body.version()?, placement: placement(body)? },
        0x72 => ShardCommand::Forget,
        0x73 => ShardCommand::Module { name: body.text("plugin")? },
        0x74 => ShardCommand::OpenKeys { stream },
        _ => ShardCommand::Move {
            epoch: body.u64("epoch")?,
            key: body.bytes("key")?,
            step: match kind {
                0x75 => MoveStep::OpenPeek { stream },
                0x76 => MoveStep::OpenAdoption { stream, options: body.options()? },
                0x77 => MoveStep::FinishAdoption { stream, bytes: body.u64("length")? },
                0x78 => MoveStep::Peek,
                0x79 => MoveStep::Adopt(
                    body.optional("value", |body| Ok((body.options()?, body.rest())))?,
                ),
                _ => MoveStep::Discard,
            },
        },
    })
}
