//! Going through a pool, or a whole store.

use std::future::ready;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};
use udepot_proto::command::{self, Command, Reply, Request};

use crate::error::check_length;
use crate::handle::Inner;
use crate::items::until_error;
use crate::link::{Link, OpenStream};
use crate::{Entry, Error, MAX_KEY_BYTES, Result, Value};

/// The server works on one step while another is on its way.
const STEPS_AHEAD: usize = 2;

/// The replies to `Next`, until the end.
fn steps(link: Arc<Link>, open: impl FnOnce(u64) -> Request) -> impl Stream<Item = Result<Reply>> {
    let opening = async move {
        let stream = OpenStream::new(link);
        stream.link.call(open(stream.id)).await?;
        let steps = stream::repeat_with(move || stream.call(Command::Next { stream: stream.id }))
            .buffered(STEPS_AHEAD);
        Ok(steps.try_take_while(|reply| ready(Ok(*reply != Reply::Done))))
    };
    stream::once(opening).try_flatten()
}

impl Inner {
    fn scan(
        &self,
        prefix: &[u8],
        has_values: bool,
    ) -> impl Stream<Item = Result<command::Entry>> + use<> {
        let links = check_length("prefix", prefix.len() as u64, MAX_KEY_BYTES as u64)
            .map(|()| stream::iter(self.links().cloned().collect::<Vec<_>>()));
        let (pool, prefix) = (self.pool.clone(), Bytes::copy_from_slice(prefix));
        let steps =
            stream::iter([links]).map_ok(|links| links.map(Ok)).try_flatten().map_ok(move |link| {
                let (pool, prefix) = (pool.clone(), prefix.clone());
                steps(link, move |stream| Request {
                    pool,
                    command: Command::OpenScan { stream, has_values, prefix },
                })
            });
        let entries = steps.try_flatten().and_then(|reply| {
            ready(match reply {
                Reply::Entries(entries) => Ok(stream::iter(entries).map_err(Error::of)),
                _ => Err(Error::unexpected()),
            })
        });
        until_error(entries).try_flatten()
    }
}

methods! {
    /// The keys of this handle's pool that start with `prefix`, in no order, from one server after
    /// another. A key that is present all along appears exactly once. [`Error::Damaged`] is an
    /// item, after which the rest follow.
    stream fn keys(&self, prefix: impl AsRef<[u8]>) -> Vec<u8> {
        self.inner.scan(prefix.as_ref(), false).map_ok(|entry| entry.key.to_vec())
    }

    /// As [`keys`](Self::keys), with a value that each key had at some moment of the scan.
    stream fn entries(&self, prefix: impl AsRef<[u8]>) -> Entry {
        self.inner.scan(prefix.as_ref(), true).map_ok(|command::Entry { key, value_bytes, value }| {
            Entry { key: key.to_vec(), value: value.map(|(head, data)| Value::new(head, data)), value_bytes }
        })
    }

    /// The bytes of a backup of every pool of one server, which goes on serving. It is a scan, and
    /// no snapshot. Any error ends it. [`Error::Damaged`] comes after the last byte, and the backup then
    /// has every key but the damaged ones.
    stream fn backup(&self) -> Bytes {
        let open = |stream| Request { pool: Bytes::new(), command: Command::OpenBackup { stream } };
        let steps = stream::iter([self.inner.only_link("a backup").cloned()]).map_ok(move |link| steps(link, open));
        until_error(steps.try_flatten().try_filter_map(|reply| {
            ready(match reply {
                Reply::Data(data) => Ok((!data.is_empty()).then_some(data)),
                _ => Err(Error::unexpected()),
            })
        }))
    }
}
