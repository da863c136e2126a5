//! Writing a value as a stream.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::sync::Arc;
use std::{io, mem};

use bytes::Bytes;
use udepot_proto::command::{Command, Request};

use crate::error::check_length;
use crate::handle::Inner;
use crate::link::{Link, OpenStream, Promise};
use crate::operations::stored;
use crate::{BlockingClient, Error, MAX_VALUE_BYTES, PutOptions, Result, Version};

const PART_BYTES: usize = 1 << 20;
const PARTS_IN_FLIGHT: usize = 4;

/// Takes a value of up to [`MAX_VALUE_BYTES`] piece by piece, in a few megabytes of memory.
/// [`Client::writer`](crate::Client::writer) makes one.
///
/// The key keeps its old value until `finish` succeeds. If the writer is dropped first, or its
/// connection breaks, what was sent is freed. On a [`BlockingClient`] it is an [`io::Write`].
#[must_use = "nothing is stored until the writer is finished"]
pub struct Writer<C> {
    upload: Upload,
    handle: PhantomData<C>,
}

pub(crate) struct Upload {
    link: Arc<Link>,
    pool: Bytes,
    key: Bytes,
    options: PutOptions,
    /// A value of one part needs none.
    stream: Option<OpenStream>,
    part: Vec<u8>,
    sent_bytes: u64,
    unanswered: VecDeque<Promise>,
    /// Whether an append failed or was cancelled.
    is_broken: bool,
}

impl Upload {
    pub(crate) fn new(inner: &Inner, key: &[u8], options: PutOptions) -> Result<Self> {
        let ((link, key), pool) = (inner.route(key)?, inner.pool.clone());
        let (stream, part, sent_bytes, unanswered, is_broken) = Default::default();
        Ok(Self {
            link: Arc::clone(link),
            pool,
            key,
            options,
            stream,
            part,
            sent_bytes,
            unanswered,
            is_broken,
        })
    }

    fn begin(&mut self) -> Result<()> {
        if mem::replace(&mut self.is_broken, true) {
            Err(Error::interrupted("part of the value was not written"))
        } else {
            Ok(())
        }
    }

    pub(crate) async fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        self.begin()?;
        check_length(
            "value",
            self.sent_bytes + (self.part.len() + bytes.len()) as u64,
            MAX_VALUE_BYTES,
        )?;
        while let Some((filling, rest @ [_, ..])) =
            bytes.split_at_checked(PART_BYTES - self.part.len())
        {
            self.part.extend_from_slice(filling);
            self.send_part(PARTS_IN_FLIGHT).await?;
            bytes = rest;
        }
        self.part.extend_from_slice(bytes);
        self.is_broken = false;
        Ok(())
    }

    /// Then waits until only so many are unanswered.
    async fn send_part(&mut self, in_flight: usize) -> Result<()> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            none => {
                let stream = none.insert(OpenStream::new(Arc::clone(&self.link)));
                let command = Command::OpenWriter {
                    stream: stream.id,
                    key: self.key.clone(),
                    options: self.options,
                };
                self.link.call(Request { pool: self.pool.clone(), command }).await?;
                stream
            }
        };
        let (offset, data) = (self.sent_bytes, Bytes::from(mem::take(&mut self.part)));
        self.sent_bytes += data.len() as u64;
        self.unanswered.push_back(stream.call(Command::Append { stream: stream.id, offset, data }));
        while self.unanswered.len() > in_flight
            && let Some(oldest) = self.unanswered.pop_front()
        {
            oldest.await?;
        }
        Ok(())
    }

    pub(crate) async fn finish(mut self) -> Result<Version> {
        self.begin()?;
        let command = match self.stream.as_ref().map(|stream| stream.id) {
            None => Command::Put { key: self.key, options: self.options, value: self.part.into() },
            Some(stream) => {
                self.send_part(0).await?;
                Command::Finish { stream, bytes: self.sent_bytes }
            }
        };
        stored(self.link.call(Request { pool: self.pool, command }).await?)
    }
}

methods! {
    /// A writer for the key's next value. The options apply when it is finished.
    plain fn writer(&self, key: impl AsRef<[u8]>, options: PutOptions) -> Result<Writer<Self>> {
        Ok(Writer { upload: Upload::new(&self.inner, key.as_ref(), options)?, handle: PhantomData })
    }
}

methods! {
    [Writer]

    /// Adds bytes to the value. If this fails, or its future is dropped, so does all that follows.
    async fn append(&mut self, bytes: impl AsRef<[u8]>) -> () {
        self.upload.append(bytes.as_ref()).await
    }

    /// Makes what was appended the key's value, and returns its version.
    async fn finish(self) -> Version {
        self.upload.finish().await
    }
}

impl io::Write for Writer<BlockingClient> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes)?;
        Ok(bytes.len())
    }

    /// Does nothing: only `finish` stores the value.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<C> std::fmt::Debug for Writer<C> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Writer").field("key", &self.upload.key).finish_non_exhaustive()
    }
}
