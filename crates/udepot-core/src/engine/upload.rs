//! Writing a value piece by piece. Its chunks go into the log as they fill, and the head that makes
//! them the key's value goes last.

use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::sync::Arc;

use futures_util::future::join_all;
use udepot_log::CHUNK_POOL;
use udepot_log::large::{Chunk, Large};
use udepot_log::record::{Header, Kind};

use super::write::Label;
use super::{Engine, IoContext, check_length, outcome};
use crate::log::{Answer, Caller, Guard, Intent, Outcome};
use crate::volume::PoolCell;
use crate::{Error, Interruption, Part, Result};

/// The most chunks that are on their way to the device.
const WINDOW: usize = 16;

pub(crate) struct Upload {
    engine: Arc<Engine>,
    pool: Arc<PoolCell>,
    key: Vec<u8>,
    /// What is in no chunk yet: everything, while the value may still fit one record.
    held: Vec<u8>,
    bytes: u64,
    id: Option<NonZeroU64>,
    chunks: u32,
    answers: VecDeque<Answer>,
    failure: Option<Error>,
}

impl Upload {
    pub(crate) fn new(engine: &Arc<Engine>, pool: &Arc<PoolCell>, key: &[u8]) -> Result<Self> {
        engine.check_key(key)?;
        let (engine, pool, key) = (engine.clone(), pool.clone(), key.to_vec());
        let (held, answers) = Default::default();
        Ok(Self { engine, pool, key, held, bytes: 0, id: None, chunks: 0, answers, failure: None })
    }

    pub(crate) async fn write(&mut self, io: &impl IoContext, bytes: &[u8]) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        // It stays if this future is dropped, since the caller cannot know how much was taken.
        self.failure = Some(Error::Interrupted { cause: Interruption::Write });
        let result = self.take(io, bytes).await;
        if result.is_err() {
            self.wait_for_all().await.ok();
        }
        self.failure = result.clone().err();
        result
    }

    async fn take(&mut self, io: &impl IoContext, mut bytes: &[u8]) -> Result<()> {
        self.bytes += bytes.len() as u64;
        let budget = &self.engine.volume.budget;
        if self.bytes <= budget.record_bytes as u64 {
            self.held.extend(bytes);
            return Ok(());
        }
        let limit = self.engine.with_log(|log| budget.max_value_bytes(log.usage_table.geometry()));
        check_length(Part::Value, self.bytes, limit)?;
        let (each, mut held) = (budget.chunk_bytes as usize, std::mem::take(&mut self.held));
        let missing = held.len().next_multiple_of(each) - held.len();
        held.extend(bytes.split_off(..missing.min(bytes.len())).expect("measured"));
        for chunk in held.chunks_exact(each).chain(bytes.chunks_exact(each)) {
            self.send(io, chunk).await?;
        }
        held.drain(..held.len() / each * each);
        held.extend(&bytes[bytes.len() / each * each..]);
        self.held = held;
        Ok(())
    }

    async fn send(&mut self, io: &impl IoContext, bytes: &[u8]) -> Result<()> {
        if self.answers.len() == WINDOW {
            outcome(self.answers.pop_front().expect("counted")).await?;
        }
        let engine = &self.engine;
        let id = *self.id.get_or_insert_with(|| engine.with_log(|log| log.begin_upload()));
        let chunk = Chunk { id, number: self.chunks };
        let intent = Intent {
            header: Header::new(Kind::Value, bytes),
            guard: Guard::Chunk(chunk),
            is_kept: false,
        };
        let (key, caller) = (chunk.key(), Caller { pool: &self.pool, bell: io.bell() });
        let key = engine.volume.key(CHUNK_POOL, &key);
        self.answers.push_back(engine.with_log(|log| log.admit(caller, key, bytes, &intent))?);
        self.chunks += 1;
        Ok(())
    }

    /// Even after a failure, since this thread may be writing the chunks that follow it.
    async fn wait_for_all(&mut self) -> Result<()> {
        let answers = join_all(self.answers.drain(..).map(outcome)).await;
        answers.into_iter().try_for_each(|answer| answer.map(drop))
    }

    pub(crate) async fn finish(mut self, io: &impl IoContext, label: Label) -> Result<Outcome> {
        self.failure.take().map_or(Ok(()), Err)?;
        let held = std::mem::take(&mut self.held);
        if self.bytes <= self.engine.volume.budget.record_bytes as u64 {
            return self.engine.write(io, &self.pool, &self.key, &held, &label.intent(&held)).await;
        }
        let sent = if held.is_empty() { Ok(()) } else { self.send(io, &held).await };
        sent.and(self.wait_for_all().await)?;
        // A reader knows a chunk that has changed by a version above the head's.
        if label.version.is_some() {
            return Err(Error::invalid("a large value cannot be given a version"));
        }
        let (last_byte, chunk_bytes) =
            ((self.bytes - 1) as u32, self.engine.volume.budget.chunk_bytes);
        let mut intent = label.intent(&[]);
        intent.header.large = self.id.map(|id| Large { id, last_byte, chunk_bytes });
        self.engine.write(io, &self.pool, &self.key, &[], &intent).await
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.id.inspect(|&id| self.engine.with_log(|log| log.end_upload(id)));
    }
}
