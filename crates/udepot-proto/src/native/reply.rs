//! An [`Answer`] as a frame. The frame says what it is, so it can be read without its request.

use bytes::{BufMut, Bytes, BytesMut};
use udepot_types::{PluginInfo, PoolInfo};

use super::fields::{Fields, PutFields, malformed};
use super::{Frame, frame, shard};
use crate::command::{
    Answer, ClusterStatus, Code, Edited, Entry, Fault, Head, MemberRole, MemberStatus, Reply,
    Stats, Welcome,
};

/// The kind of a whole [`Reply::Edited`], which only a peer is sent.
pub(super) const EDITED: u8 = 0x8f;

/// Appends the frame, but for the value that ends it, which is to be sent next.
#[inline]
#[must_use]
pub fn encode_answer<D: AsRef<[u8]>>(
    id: u64,
    answer: Answer<D>,
    output: &mut BytesMut,
) -> Option<D> {
    frame::encode(id, output, |body| {
        let mut tail = None;
        let kind = match answer {
            Ok(Reply::Done) => 0x80,
            Ok(Reply::Absent) => 0x81,
            Ok(Reply::Welcome(Welcome { window, run, is_sync, is_follower })) => {
                body.put_u32_le(window);
                body.put_u64_le(run);
                body.put_u8(is_sync.into());
                body.put_u8(is_follower.into());
                0x82
            }
            Ok(Reply::Value(head, value) | Reply::Edited(Edited { head, value, .. })) => {
                put_head(body, &head);
                tail = Some(value);
                0x83
            }
            Ok(Reply::Stored(version)) => {
                body.put_u64_le(version.into());
                0x84
            }
            Ok(Reply::Applied(versions)) => {
                body.put_list(&versions, |body, &version| body.put_version(version));
                0x85
            }
            Ok(Reply::Stats(stats)) => {
                put_stats(body, &stats);
                0x86
            }
            Ok(Reply::Pools(pools, has_more)) => {
                body.put_list(&pools, put_pool);
                body.put_u8(has_more.into());
                pools.iter().for_each(|pool| body.put_u8(pool.is_ordered.into()));
                0x87
            }
            Ok(Reply::Opened(head)) => {
                put_head(body, &head);
                0x88
            }
            Ok(Reply::Data(data)) => {
                tail = Some(data);
                0x89
            }
            Ok(Reply::Entries(entries)) => {
                body.put_list(&entries, put_entry);
                0x8a
            }
            Ok(Reply::Plugins(plugins)) => {
                body.put_list(&plugins, put_plugin);
                0x8b
            }
            Ok(Reply::Page(entries, cursor)) => {
                body.put_list(&entries, put_entry);
                body.put_optional(cursor.as_deref());
                0x8c
            }
            Ok(Reply::Number(number)) => {
                body.put_i64_le(number);
                0x8d
            }
            Ok(Reply::Cluster(status)) => {
                put_cluster(body, &status);
                0x8e
            }
            Ok(Reply::Placed(placed)) => {
                shard::put_placed(body, &placed);
                0x90
            }
            Err(fault) => {
                put_fault(body, &fault);
                0xff
            }
        };
        (kind, tail)
    })
}

/// Reads a frame's body, and passes over fields that a later release has added at its end. The
/// outer fault says that the body is not as specified.
#[inline]
pub fn decode_answer(frame: Frame) -> Result<Answer, Fault> {
    let body = &mut Fields(frame.body);
    Ok(Ok(match frame.kind {
        0x80 => Reply::Done,
        0x81 => Reply::Absent,
        0x82 => Reply::Welcome(Welcome {
            window: body.u32("window")?,
            run: body.u64("run")?,
            is_sync: body.flag("sync")?,
            is_follower: !body.0.is_empty() && body.flag("follower")?,
        }),
        0x83 => Reply::Value(head(body)?, body.rest()),
        0x84 => Reply::Stored(body.u64("version")?.into()),
        0x85 => Reply::Applied(body.list(Fields::version)?),
        0x86 => Reply::Stats(Stats {
            numbers: body.list(|body| Ok((body.text("name")?, body.u64("number")?)))?,
            texts: body.list(|body| Ok((body.text("name")?, body.text("text")?)))?,
        }),
        0x87 => {
            let (mut pools, has_more) = (body.list(pool)?, body.flag("more")?);
            for (pool, flag) in pools.iter_mut().zip(body.rest()) {
                pool.is_ordered = flag == 1;
            }
            Reply::Pools(pools, has_more)
        }
        0x88 => Reply::Opened(head(body)?),
        0x89 => Reply::Data(body.rest()),
        0x8a => Reply::Entries(body.list(entry)?),
        0x8b => Reply::Plugins(body.list(plugin)?),
        0x8c => Reply::Page(body.list(entry)?, body.optional_bytes("cursor")?),
        0x8d => Reply::Number(body.u64("number")? as i64),
        0x8e => Reply::Cluster(Box::new(cluster(body)?)),
        EDITED => Reply::Edited(Edited {
            head: head(body)?,
            is_new: body.flag("new")?,
            has_won: body.flag("won")?,
            value: body.rest(),
        }),
        0x90 => Reply::Placed(Box::new(shard::placed(body)?)),
        0xff => return fault(body).map(Err),
        kind => {
            return Err(Fault::new(Code::Unsupported, format!("there is no reply {kind:#04x}")));
        }
    }))
}

#[inline]
pub(super) fn put_head(body: &mut BytesMut, head: &Head) {
    body.put_u64_le(head.bytes);
    body.put_u64_le(head.version.into());
    body.put_time(head.expiry);
    body.put_u32_le(head.flags);
    body.put_marks(head.is_stale, head.is_claimed);
}

#[inline]
fn head(body: &mut Fields) -> Result<Head, Fault> {
    let (bytes, version) = (body.u64("length")?, body.u64("version")?.into());
    let (expiry, flags, ([is_stale, is_claimed], _)) =
        (body.time()?, body.u32("flags")?, body.marks()?);
    Ok(Head { bytes, version, expiry, flags, is_stale, is_claimed })
}

fn put_stats(body: &mut BytesMut, stats: &Stats) {
    body.put_list(&stats.numbers, |body, (name, number)| {
        body.put_sized(name);
        body.put_u64_le(*number);
    });
    body.put_list(&stats.texts, |body, (name, text)| {
        body.put_sized(name);
        body.put_sized(text);
    });
}

fn put_cluster(body: &mut BytesMut, status: &ClusterStatus) {
    body.put_u64_le(status.node);
    body.put_option(status.leader, BytesMut::put_u64_le);
    body.put_u64_le(status.term);
    body.put_u64_le(status.applied);
    body.put_list(&status.members, |body, member| {
        body.put_u64_le(member.node);
        body.put_sized(&member.address);
        body.put_u8(match member.role {
            MemberRole::Leader => 0,
            MemberRole::Follower => 1,
            MemberRole::Learner => 2,
        });
        body.put_option(member.lag, BytesMut::put_u64_le);
        body.put_option(member.silent_ms, BytesMut::put_u64_le);
    });
}

fn cluster(body: &mut Fields) -> Result<ClusterStatus, Fault> {
    Ok(ClusterStatus {
        node: body.u64("node")?,
        leader: body.optional_u64("leader")?,
        term: body.u64("term")?,
        applied: body.u64("applied entry")?,
        members: body.list(member)?,
    })
}

fn member(body: &mut Fields) -> Result<MemberStatus, Fault> {
    Ok(MemberStatus {
        node: body.u64("node")?,
        address: body.text("address")?,
        role: match body.u8("role")? {
            0 => MemberRole::Leader,
            1 => MemberRole::Follower,
            2 => MemberRole::Learner,
            _ => return Err(malformed("role", "is of no known kind")),
        },
        lag: body.optional_u64("lag")?,
        silent_ms: body.optional_u64("silence")?,
    })
}

fn put_pool(body: &mut BytesMut, pool: &PoolInfo) {
    body.put_sized(&pool.name);
    body.put_u64_le(pool.keys);
    body.put_u64_le(pool.bytes);
    body.put_quota(pool.quota_bytes);
    body.put_time(pool.clear_at);
}

fn pool(body: &mut Fields) -> Result<PoolInfo, Fault> {
    let mut pool = PoolInfo::default();
    (pool.name, pool.keys, pool.bytes) =
        (body.text("pool")?, body.u64("keys")?, body.u64("bytes")?);
    (pool.quota_bytes, pool.clear_at) = (body.quota()?, body.time()?);
    Ok(pool)
}

fn put_plugin(body: &mut BytesMut, plugin: &PluginInfo) {
    body.put_sized(&plugin.name);
    body.put_u64_le(plugin.module_bytes);
    body.put_u8(plugin.options.has_ordered_index.into());
}

fn plugin(body: &mut Fields) -> Result<PluginInfo, Fault> {
    let mut plugin = PluginInfo::default();
    (plugin.name, plugin.module_bytes) = (body.text("plugin")?, body.u64("length")?);
    plugin.options.has_ordered_index = body.flag("ordered index")?;
    Ok(plugin)
}

fn put_entry<D: AsRef<[u8]>>(body: &mut BytesMut, entry: &Result<Entry<D>, Fault>) {
    if let Ok(Entry { pool, .. }) = entry
        && !pool.is_empty()
    {
        body.put_u8(2);
        body.put_name(pool);
    }
    match entry {
        Ok(Entry { key, value: None, value_bytes, .. }) => {
            body.put_u8(0);
            body.put_sized(key);
            body.put_u64_le(*value_bytes);
        }
        Ok(Entry { key, value: Some((head, value)), .. }) => {
            body.put_u8(1);
            body.put_sized(key);
            put_head(body, head);
            body.put_sized(value);
        }
        Err(fault) => {
            body.put_u8(0xff);
            put_fault(body, fault);
        }
    }
}

fn entry(body: &mut Fields) -> Result<Result<Entry, Fault>, Fault> {
    let (pool, kind) = match body.u8("entry")? {
        2 => (body.name("pool")?, body.u8("entry")?),
        kind => (Bytes::new(), kind),
    };
    Ok(match kind {
        0 => Ok(Entry {
            pool,
            key: body.bytes("key")?,
            value_bytes: body.u64("length")?,
            value: None,
        }),
        1 => {
            let (key, head) = (body.bytes("key")?, head(body)?);
            Ok(Entry {
                pool,
                key,
                value_bytes: head.bytes,
                value: Some((head, body.bytes("value")?)),
            })
        }
        0xff => Err(fault(body)?),
        _ => return Err(malformed("entry", "is of no known kind")),
    })
}

fn put_fault(body: &mut BytesMut, fault: &Fault) {
    body.put_u8(fault.code as u8);
    body.put_version(fault.current);
    body.put_u32_le(fault.position);
    body.put_sized(&*fault.message);
}

fn fault(body: &mut Fields) -> Result<Fault, Fault> {
    let (code, current) = (Code::from_number(body.u8("code")?), body.version()?);
    Ok(Fault {
        code,
        current,
        position: body.u32("position")?,
        message: body.text("message")?.into(),
    })
}
