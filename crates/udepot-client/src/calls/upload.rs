//! A value that the client sends in parts.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use udepot_proto::command::{Command, Reply};

use super::route::{Access, Route};
use super::target::{Target, checked_key};
use crate::error::check_length;
use crate::link::{OpenStream, Promise};
use crate::{Error, MAX_VALUE_BYTES, PutOptions, Result, Version};

const PART_BYTES: usize = 1 << 20;
const PARTS_IN_FLIGHT: usize = 4;

/// The version in the reply to a put.
pub(crate) fn stored(reply: Reply) -> Result<Version> {
    if let Reply::Stored(version) = reply { Ok(version) } else { Err(Error::unexpected()) }
}

pub(crate) struct Upload {
    target: Target,
    pub(crate) key: Bytes,
    options: PutOptions,
    /// The stream on the server. A value of one part needs no stream.
    stream: Option<OpenStream>,
    part: Vec<u8>,
    sent_bytes: u64,
    unanswered: VecDeque<Promise>,
    /// Whether an append failed or was cancelled.
    is_broken: bool,
}

impl Upload {
    pub(crate) fn new(target: &Target, key: &[u8], options: PutOptions) -> Result<Self> {
        let (target, key) = (target.clone(), checked_key(key)?);
        let (stream, part, sent_bytes, unanswered, is_broken) = Default::default();
        Ok(Self { target, key, options, stream, part, sent_bytes, unanswered, is_broken })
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

    /// Sends the part that has been gathered, and waits until at most `in_flight` parts are unanswered.
    async fn send_part(&mut self, in_flight: usize) -> Result<()> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            none => none.insert(open_writer(&self.target, &self.key, self.options).await?),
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
        if self.stream.is_some() {
            self.send_part(0).await?;
        }
        stored(match &self.stream {
            Some(stream) => {
                let command = Command::Finish { stream: stream.id, bytes: self.sent_bytes };
                stream.link.call(self.target.request(command)).await?
            }
            None => {
                let (options, value) = (self.options, self.part.into());
                self.target.call_on(&self.key, |key| Command::Put { key, options, value }).await?
            }
        })
    }
}

async fn open_writer(target: &Target, key: &Bytes, options: PutOptions) -> Result<OpenStream> {
    let mut route = Route::new(target, Access::Write(key))?;
    loop {
        let stream = OpenStream::new(Arc::clone(route.link()));
        let command = Command::OpenWriter { stream: stream.id, key: key.clone(), options };
        match route.link().call(target.request(command)).await {
            Ok(_) => return Ok(stream),
            Err(error) => route.recover(error).await?,
        }
    }
}
