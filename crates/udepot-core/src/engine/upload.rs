//! Writing a value piece by piece. Its chunks go into the log as they fill, and the head that makes
//! them the key's value goes last.

use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::sync::Arc;

use futures_util::future::join_all;
use udepot_log::CHUNK_POOL;
use udepot_log::large::{Chunk, Large};
use udepot_log::record::{Header, Kind};

use super::{Engine, IoContext, check_length};
use crate::log::{Answer, Outcome, outcome};
use crate::trace::reached;
use crate::volume::{PoolCell, Stage};
use crate::write::{Guard, Intent, Submission, Write};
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
        // This error stays if the future is dropped, since the caller cannot know how much was taken.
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
        let limit =
            self.engine.log().with(|log| budget.max_value_bytes(log.usage_table().geometry()));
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
        let id = *self.id.get_or_insert_with(|| {
            engine.log().with(|log| {
                let id = NonZeroU64::new(log.draw().0).expect("numbers start above zero");
                log.large_values().begin_upload(id);
                id
            })
        });
        let chunk = Chunk { id, number: self.chunks };
        let (key, header) =
            (chunk.key(), Header { pool: CHUNK_POOL, ..Header::empty(Kind::Value) });
        let write = Write::new(&key[..], bytes, Intent::new(header, Guard::Chunk(chunk)));
        self.answers.push_back(engine.writes.submit(
            io.caller(),
            &self.pool,
            &Submission::Write(write),
        )?);
        self.chunks += 1;
        Ok(())
    }

    /// Waits for every chunk even after a failure, since this thread may be writing the later ones.
    async fn wait_for_all(&mut self) -> Result<()> {
        let answers = join_all(self.answers.drain(..).map(outcome)).await;
        answers.into_iter().try_for_each(|answer| answer.map(drop))
    }

    pub(crate) async fn finish(
        mut self,
        io: &impl IoContext,
        mut intent: Intent,
    ) -> Result<Outcome> {
        self.failure.take().map_or(Ok(()), Err)?;
        let held = std::mem::take(&mut self.held);
        if self.bytes <= self.engine.volume.budget.record_bytes as u64 {
            return self.engine.write(io, &self.pool, Write::new(&self.key, held, intent)).await;
        }
        let sent = if held.is_empty() { Ok(()) } else { self.send(io, &held).await };
        sent.and(self.wait_for_all().await)?;
        // A reader knows a chunk that has changed by a version above the head's.
        if intent.header.version.is_some() {
            return Err(Error::invalid("a large value cannot be given a version"));
        }
        let (last_byte, chunk_bytes) =
            ((self.bytes - 1) as u32, self.engine.volume.budget.chunk_bytes);

        intent.header.large = self.id.map(|id| Large { id, last_byte, chunk_bytes });
        self.engine.write(io, &self.pool, Write::new(&self.key, &[], intent)).await
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        let Some(id) = self.id else { return };
        self.engine.log().with(|log| {
            reached("a large value is abandoned", || {
                log.catalog(Stage::Decided).orphaned().contains_key(&id)
            });
            log.large_values().end_upload(id);
            log.call_reaper(id);
        });
    }
}
