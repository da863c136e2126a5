//! The commands that read and set the placement, and the steps of a key's move.

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use udepot_core::{Condition, Durability, Error, PutOptions, Version, extension};
use udepot_proto::command::{Code, Command, Fault, MoveStep, Placed, Reply, Request, ShardCommand};
use udepot_proto::placement::Placement;

use super::record::{self, Mark, is_reserved_pool};
use super::rules::{Rules, wrong_step};
use crate::executor::faults::{Attempt, Stop};
use crate::executor::{Budget, Client, Data, Executor};

impl Executor {
    pub(in crate::executor) async fn run_shard_command(
        &self,
        client: &Client,
        pool: &Bytes,
        command: &ShardCommand,
        budget: &Budget,
    ) -> Attempt {
        // The ordinary command that does the work. It does not pass the gate again.
        let run = async |command| {
            let request = Request { pool: pool.clone(), command };
            Box::pin(self.dispatch(client, &request, budget)).await
        };
        let (epoch, key, step) = match command {
            ShardCommand::Placement => return self.describe_placement().await,
            ShardCommand::Place { expected, placement } => {
                return self.place(*expected, placement).await;
            }
            ShardCommand::Forget => return self.forget_placement().await,
            ShardCommand::Module { name } => {
                budget.require(udepot_ado::MAX_PLUGIN_BYTES)?;
                let module = self.plugins.module(&*self.pools.current(pool)?, name)?;
                return Ok(Reply::Data(Data::Made(module.unwrap_or_default().into())));
            }
            &ShardCommand::OpenKeys { stream } => {
                return run(Command::OpenScan { stream, has_values: false, prefix: Bytes::new() })
                    .await;
            }
            ShardCommand::Move { epoch, key, step } => (*epoch, key, step),
        };
        let rules = self.gate.rules().ok_or_else(wrong_step)?;
        rules.check_step(epoch, key, step)?;
        if let MoveStep::Adopt(Some((options, _))) | MoveStep::OpenAdoption { options, .. } = step {
            // A condition on a version from the old store must never match by chance.
            extension::pass_version(&self.store, options.version).await?;
        }
        // A value that is there already is from an adoption that was cut short before its mark.
        let if_absent =
            |options: PutOptions| options.condition(Condition::Absent).version(Version::default());
        let (adopt, key) = (|write| self.adopt(&rules, (pool, key), write), key.clone());
        match *step {
            MoveStep::Peek | MoveStep::OpenPeek { .. } if !self.gate.shards().is_fenced() => {
                Err(wrong_step().into())
            }
            MoveStep::Peek => run(Command::Get { key }).await,
            MoveStep::OpenPeek { stream } => run(Command::OpenReader { stream, key }).await,
            MoveStep::Adopt(None) => adopt(None).await,
            MoveStep::Adopt(Some((options, ref value))) => {
                adopt(Some(run(Command::Put {
                    key,
                    options: if_absent(options),
                    value: value.clone(),
                })))
                .await
            }
            MoveStep::OpenAdoption { stream, options } => {
                run(Command::OpenWriter { stream, key, options: if_absent(options) }).await
            }
            MoveStep::FinishAdoption { stream, bytes } => {
                adopt(Some(run(Command::Finish { stream, bytes }))).await
            }
            MoveStep::Discard => run(Command::Delete { key, condition: Condition::Always }).await,
        }
    }

    /// Runs `write` and marks the key, unless the key has a mark.
    async fn adopt(
        &self,
        rules: &Rules,
        (pool, key): (&[u8], &[u8]),
        write: Option<impl Future<Output = Attempt>>,
    ) -> Attempt {
        let mark = Mark::new(rules.placement(), pool, key);
        let _turn = self.gate.shards().begin_adoption(mark.stripe()).await;
        let generation = self.gate.shards().generation();
        if mark.is_set(&self.store).await? {
            return Ok(Reply::Done);
        }
        // Another member of a group may have led meanwhile, and have set the mark.
        if generation != self.gate.shards().generation() {
            return Err(wrong_step().into());
        }
        if let Some(write) = write {
            match write.await {
                Ok(_) | Err(Stop::Store(Error::ConditionFailed { .. })) => {}
                Err(stop) => return Err(stop),
            }
            // A mark that outlived its value in a crash would lose the key.
            if self.durability != Durability::Sync {
                self.store.flush().await?;
            }
        }
        mark.set(&self.store).await?;
        Ok(Reply::Done)
    }

    async fn describe_placement(&self) -> Attempt {
        let is_cache = self.gate.is_cache();
        let record = if is_cache { None } else { record::read(&self.store).await? };
        let pools = self.store.pools();
        let is_empty =
            pools.iter().all(|pool| pool.keys == 0 || is_reserved_pool(pool.name.as_bytes()));
        Ok(Reply::Placed(Box::new(Placed { record, is_cache, is_empty })))
    }

    async fn place(&self, expected: Option<Version>, placement: &Placement) -> Attempt {
        if self.gate.is_cache() {
            return Err(Fault::new(Code::Invalid, "a cache keeps no placement").into());
        }
        let _turn = self.gate.shards().begin_change().await;
        let old = record::read(&self.store).await?;
        let is_due = old.as_ref().map(|(version, _)| *version) == expected
            && old.is_none_or(|(_, old)| old != *placement);
        let written =
            if is_due { record::write(&self.store, expected, placement).await } else { Ok(()) };
        // A write that has failed may still have changed the record.
        self.put_in_force().await.and(written)?;
        self.describe_placement().await
    }

    async fn forget_placement(&self) -> Attempt {
        let _turn = self.gate.shards().begin_change().await;
        let removed = record::remove(&self.store).await;
        self.put_in_force().await.and(removed)?;
        Ok(Reply::Done)
    }

    /// Makes the record durable, and returns once every request obeys it.
    async fn put_in_force(&self) -> Result<(), Stop> {
        let shards = self.gate.shards();
        self.store.flush().await.inspect_err(|_| shards.invalidate())?;
        let has_marks = record::has_marks(&self.store);
        let jobs = OptionFuture::from(has_marks.then(|| self.plugins.finish_jobs()));
        shards.fence(jobs.map(drop)).await?;
        // A client that follows the new list no longer flushes a store that has been removed.
        self.store.flush().await?;
        let is_over = record::read(&self.store)
            .await?
            .is_none_or(|(_, placement)| !placement.phase.is_move());
        if is_over && has_marks {
            // The queued jobs may be for keys that have left, and the keys that have arrived have none.
            self.plugins.restart_work();
            record::remove_marks(&self.store).await?;
        }
        Ok(())
    }
}
