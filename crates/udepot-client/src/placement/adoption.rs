//! Copies one frozen key to its new server. A rebalance does so for every key that moves, and a client
//! for each such key that it is about to write.

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use udepot_proto::command::{Command, Head, MoveStep, Reply, Request, ShardCommand};

use crate::calls::Opened;
use crate::link::{Link, OpenStream};
use crate::{Error, Expiry, PutOptions, Result};

pub(crate) fn move_step(epoch: u64, pool: &Bytes, key: &Bytes, step: MoveStep) -> Request {
    let command = ShardCommand::Move { epoch, key: key.clone(), step };
    Request { pool: pool.clone(), command: Command::Shard(command.into()) }
}

fn options_of(head: &Head) -> PutOptions {
    let options = PutOptions::new().expiry(head.expiry.map_or(Expiry::Never, Expiry::At));
    options.flags(head.flags).stale(head.is_stale).claimed(head.is_claimed).version(head.version)
}

/// Has `destination` adopt the key from `source`, unless it has already. Returns the value's length.
pub(crate) async fn adopt(
    [source, destination]: [&Arc<Link>; 2],
    epoch: u64,
    pool: &Bytes,
    key: &Bytes,
) -> Result<u64> {
    let step = |step| move_step(epoch, pool, key, step);
    let value = match source.call(step(MoveStep::Peek)).await {
        Ok(Reply::Value(head, data)) => Some((options_of(&head), data)),
        Ok(Reply::Absent) => None,
        Ok(_) => return Err(Error::unexpected()),
        Err(Error::TooLarge { .. }) => {
            let _turn = destination.turn_for_adoption().await;
            match Opened::open(source, |stream| step(MoveStep::OpenPeek { stream })).await? {
                Some(opened) => return Box::pin(adopt_large(&opened, destination, &step)).await,
                None => None,
            }
        }
        Err(error) => return Err(error),
    };
    let bytes = value.as_ref().map_or(0, |(_, data)| data.len() as u64);
    destination.call(step(MoveStep::Adopt(value))).await.map(|_| bytes)
}

async fn adopt_large(
    opened: &Opened,
    destination: &Arc<Link>,
    step: impl Fn(MoveStep) -> Request,
) -> Result<u64> {
    let writer = OpenStream::new(Arc::clone(destination));
    let (stream, options) = (writer.id, options_of(&opened.head));
    destination.call(step(MoveStep::OpenAdoption { stream, options })).await?;
    let (mut parts, mut bytes) = (pin!(opened.parts(0..opened.head.bytes)), 0);
    while let Some(data) = parts.next().await.transpose()? {
        let offset = bytes;
        bytes += data.len() as u64;
        writer.call(Command::Append { stream, offset, data }).await?;
    }
    destination.call(step(MoveStep::FinishAdoption { stream, bytes })).await.map(|_| bytes)
}
