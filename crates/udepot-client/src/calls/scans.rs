//! Going through a pool, or a whole store.

use std::future::ready;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};
use udepot_proto::command::{self, Command, Reply, Request};

use super::target::Target;
use super::until_error::until_error;
use crate::error::check_length;
use crate::link::{Link, OpenStream};
use crate::{Error, MAX_KEY_BYTES, Result};

/// The server works on one step while another is on its way.
const STEPS_AHEAD: usize = 2;

/// The replies to `Next`, until the end.
pub(crate) fn steps(
    link: Arc<Link>,
    open: impl FnOnce(u64) -> Request,
) -> impl Stream<Item = Result<Reply>> {
    let opening = async move {
        let stream = OpenStream::new(link);
        stream.link.call(open(stream.id)).await?;
        let steps = stream::repeat_with(move || stream.call(Command::Next { stream: stream.id }))
            .buffered(STEPS_AHEAD);
        Ok(steps.try_take_while(|reply| ready(Ok(*reply != Reply::Done))))
    };
    stream::once(opening).try_flatten()
}

impl Target {
    pub(crate) fn scan(
        &self,
        prefix: &[u8],
        has_values: bool,
    ) -> impl Stream<Item = Result<command::Entry>> + use<> {
        self.scan_by(
            prefix,
            match has_values {
                true => |stream, prefix| Command::OpenScan { stream, has_values: true, prefix },
                false => |stream, prefix| Command::OpenScan { stream, has_values: false, prefix },
            },
        )
    }

    /// `opening` makes a command of the stream's number and the prefix.
    pub(crate) fn scan_by(
        &self,
        prefix: &[u8],
        opening: fn(u64, Bytes) -> Command,
    ) -> impl Stream<Item = Result<command::Entry>> + use<> {
        let checked = check_length("prefix", prefix.len() as u64, MAX_KEY_BYTES as u64);
        let (target, prefix) = (self.clone(), Bytes::copy_from_slice(prefix));
        let start = async move {
            checked?;
            target.has_changed(target.layout()).await;
            let layout = target.layout();
            let (epoch, links) = (layout.epoch, layout.links().cloned().collect::<Vec<_>>());
            Ok::<_, Error>(stream::iter(links).flat_map(move |link| {
                let (end, target, prefix) = (
                    target.clone().confirm_scan(epoch, Arc::clone(&link)),
                    target.clone(),
                    prefix.clone(),
                );
                steps(link, move |stream| target.request(opening(stream, prefix)))
                    .chain(stream::once(end))
            }))
        };
        let steps = stream::once(start).try_flatten();
        let entries = steps.and_then(|reply| {
            ready(match reply {
                Reply::Entries(entries) => Ok(stream::iter(entries).map_err(Error::of)),
                _ => Err(Error::unexpected()),
            })
        });
        until_error(entries).try_flatten()
    }

    /// The last step of one server's scan. It has no entries, and fails if keys may have left that server
    /// since the list of `epoch`.
    async fn confirm_scan(self, epoch: u64, link: Arc<Link>) -> Result<Reply> {
        self.cluster.directory.confirm(epoch, &link).await.map(|()| Reply::Entries(Vec::new()))
    }

    pub(crate) fn backup(&self) -> impl Stream<Item = Result<Bytes>> + use<> {
        let open = |stream| Request { pool: Bytes::new(), command: Command::OpenBackup { stream } };
        let steps = stream::iter([self.only_link("a backup").cloned()])
            .map_ok(move |link| steps(link, open));
        until_error(steps.try_flatten().try_filter_map(|reply| {
            ready(match reply {
                Reply::Data(data) => Ok((!data.is_empty()).then_some(data)),
                _ => Err(Error::unexpected()),
            })
        }))
    }
}
