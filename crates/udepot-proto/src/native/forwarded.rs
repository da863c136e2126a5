//! The frames in which a member of a replicated group passes a client's request on to its leader.
//!
//! A forwarded request starts with the client's value limits, and goes on as an ordinary request.
//! It may also be a [`Command::Fetch`] or a [`Command::Edit`], which no client can send.

use bytes::{BufMut, Bytes, BytesMut};
use udepot_types::Version;

use super::fields::{Fields, PutFields, malformed};
use super::reply::{EDITED, put_head};
use super::request::put_command;
use super::{Frame, decode_request, encode_answer, frame};
use crate::command::{Action, Answer, Command, Count, Edit, Edited, Fault, Fetch, Reply, Request};

const FETCH: u8 = 0x18;
const EDIT: u8 = 0x19;

/// The lengths of value that the client of a forwarded request deals in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientLimits {
    /// The longest value that the client's protocol carries in one reply.
    pub reply_bytes: u32,
    /// Whether the client may store a value that is longer than one record.
    pub stores_large_values: bool,
}

/// Appends the frame, but for the value that ends it, which is to be sent next.
#[must_use]
pub fn encode_forwarded<'a>(
    id: u64,
    request: &'a Request,
    limits: ClientLimits,
    output: &mut BytesMut,
) -> Option<&'a Bytes> {
    frame::encode(id, output, |body| {
        body.put_u32_le(limits.reply_bytes);
        body.put_u8(limits.stores_large_values.into());
        body.put_name(&request.pool);
        match &request.command {
            Command::Fetch { key, fetch } => {
                body.put_sized(key);
                put_fetch(body, fetch);
                (FETCH, None)
            }
            Command::Edit { key, edit } => {
                body.put_sized(key);
                (EDIT, put_edit(body, edit))
            }
            command => put_command(body, command),
        }
    })
}

/// Reads the body of a frame that [`encode_forwarded`] has made.
pub fn decode_forwarded(frame: Frame) -> Result<(Request, ClientLimits), Fault> {
    let body = &mut Fields(frame.body);
    let limits = ClientLimits {
        reply_bytes: body.u32("reply limit")?,
        stores_large_values: body.flag("large values")?,
    };
    if !matches!(frame.kind, FETCH | EDIT) {
        return Ok((decode_request(Frame { body: body.rest(), ..frame })?, limits));
    }
    let (pool, key) = (body.name("pool")?, body.bytes("key")?);
    let command = match frame.kind {
        FETCH => Command::Fetch { key, fetch: fetch(body)? },
        _ => Command::Edit { key, edit: Box::new(edit(body)?) },
    };
    if body.0.is_empty() {
        Ok((Request { pool, command }, limits))
    } else {
        Err(malformed("body", "goes on after its last field"))
    }
}

/// Does what [`encode_answer`] does, and keeps every field of a [`Reply::Edited`].
#[must_use]
pub fn encode_forwarded_answer<D: AsRef<[u8]>>(
    id: u64,
    answer: Answer<D>,
    output: &mut BytesMut,
) -> Option<D> {
    match answer {
        Ok(Reply::Edited(Edited { head, value, is_new, has_won })) => {
            frame::encode(id, output, |body| {
                put_head(body, &head);
                body.put_slice(&[is_new.into(), has_won.into()]);
                (EDITED, Some(value))
            })
        }
        answer => encode_answer(id, answer, output),
    }
}

/// A memcached client may give the version 0, so `None` needs an encoding of its own.
fn put_any_version(body: &mut BytesMut, version: Option<Version>) {
    body.put_option(version.map(u64::from), BytesMut::put_u64_le);
}

fn any_version(body: &mut Fields) -> Result<Option<Version>, Fault> {
    Ok(body.optional_u64("version")?.map(Version::from))
}

fn put_fetch(body: &mut BytesMut, fetch: &Fetch) {
    body.put_option(fetch.touch, BytesMut::put_expiry);
    body.put_option(fetch.vivify, BytesMut::put_expiry);
    body.put_u8(fetch.claims.into());
    body.put_option(fetch.recache, |body, (time, is_after_touch)| {
        body.put_time(Some(time));
        body.put_u8(is_after_touch.into());
    });
    put_any_version(body, fetch.version);
}

fn fetch(body: &mut Fields) -> Result<Fetch, Fault> {
    Ok(Fetch {
        touch: body.optional("touch", Fields::expiry)?,
        vivify: body.optional("vivify", Fields::expiry)?,
        claims: body.flag("claims")?,
        recache: body.optional("recache", |body| {
            let time = body.time()?.ok_or_else(|| malformed("recache", "has no time"))?;
            Ok((time, body.flag("recache")?))
        })?,
        version: any_version(body)?,
    })
}

/// Returns the value that ends the frame.
fn put_edit<'a>(body: &mut BytesMut, edit: &'a Edit) -> Option<&'a Bytes> {
    put_any_version(body, edit.expected);
    put_any_version(body, edit.version);
    match &edit.action {
        Action::Extend { more, is_in_front, initial, max_bytes } => {
            body.put_slice(&[0, (*is_in_front).into()]);
            body.put_option(*initial, |body, (flags, expiry)| {
                body.put_u32_le(flags);
                body.put_expiry(expiry);
            });
            body.put_u64_le(*max_bytes as u64);
            Some(more)
        }
        Action::Count(Count { delta, is_down, touch, initial }) => {
            body.put_u8(1);
            body.put_u64_le(*delta);
            body.put_u8((*is_down).into());
            body.put_option(*touch, BytesMut::put_expiry);
            body.put_option(*initial, |body, (number, expiry)| {
                body.put_u64_le(number);
                body.put_expiry(expiry);
            });
            None
        }
        Action::Invalidate { is_stale, empties, expiry } => {
            body.put_slice(&[2, (*is_stale).into(), (*empties).into()]);
            body.put_option(*expiry, BytesMut::put_expiry);
            None
        }
        Action::PutLate { value, flags, expiry } => {
            body.put_u8(3);
            body.put_u32_le(*flags);
            body.put_expiry(*expiry);
            Some(value)
        }
    }
}

fn edit(body: &mut Fields) -> Result<Edit, Fault> {
    let (expected, version) = (any_version(body)?, any_version(body)?);
    let action = match body.u8("action")? {
        0 => Action::Extend {
            is_in_front: body.flag("front")?,
            initial: body.optional("initial", |body| Ok((body.u32("flags")?, body.expiry()?)))?,
            max_bytes: body.u64("limit")?.try_into().unwrap_or(usize::MAX),
            more: body.rest(),
        },
        1 => Action::Count(Count {
            delta: body.u64("delta")?,
            is_down: body.flag("down")?,
            touch: body.optional("touch", Fields::expiry)?,
            initial: body.optional("initial", |body| Ok((body.u64("number")?, body.expiry()?)))?,
        }),
        2 => Action::Invalidate {
            is_stale: body.flag("stale")?,
            empties: body.flag("empties")?,
            expiry: body.optional("expiry", Fields::expiry)?,
        },
        3 => Action::PutLate {
            flags: body.u32("flags")?,
            expiry: body.expiry()?,
            value: body.rest(),
        },
        _ => return Err(malformed("action", "is of no known kind")),
    };
    Ok(Edit { action, expected, version })
}
