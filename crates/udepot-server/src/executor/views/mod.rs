//! Views: the snapshots and transactions that clients open, use and close.
//!
//! The calls on one view take effect in the order of their arrival, so a client need not wait for
//! the reply to its opening. Reads overlap each other, and a read that has to wait for memory
//! loses its place. Each call takes its place by queueing for the view's lock. It does so
//! `unconstrained`, since Tokio may otherwise yield for fairness before the call is in the queue.
//!
//! Views and streams share their numbers, so `Close` is handled with [the streams](super::streams).

mod table;

use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;
use std::sync::LazyLock;

use futures_util::StreamExt;
use tokio::task::unconstrained;
use udepot_core::{Condition, KeyRange, LocalStore, PoolInfo, Transaction, Version};
use udepot_proto::command::{Code, Command, Fault, Reply, Request};

use self::table::gone;
pub(super) use self::table::{View, ViewTable};
use super::class::Keys;
use super::faults::{Attempt, Stop};
use super::source::Source;
use super::{Context, pools, ranges};
use crate::auth::{Need, Right};

/// What a transaction keeps for a key or a range, beside its bytes.
const ITEM_BYTES: usize = 256;

static KEY_HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// One client's views, which are closed when this is dropped.
pub(super) struct ClientViews {
    pub(super) table: Rc<ViewTable>,
    pub(super) client: u64,
}

impl Drop for ClientViews {
    fn drop(&mut self) {
        self.table.remove_client(self.client);
    }
}

/// The view's source, for the pool that has `name`.
fn pool_of(source: Option<&Source>, name: &[u8]) -> Result<Source, Stop> {
    Ok(match source.ok_or_else(gone)? {
        source if name.is_empty() => source.clone(),
        Source::Snapshot(snapshot) => Source::Snapshot(snapshot.pool(pools::text(name)?)?),
        Source::Transaction(transaction) => {
            Source::Transaction(transaction.pool(pools::text(name)?)?)
        }
        Source::Live(_) => unreachable!("a view is a snapshot or a transaction"),
    })
}

fn transaction_of(source: Source) -> Result<Transaction<LocalStore>, Fault> {
    let Source::Transaction(transaction) = source else {
        return Err(Fault::new(Code::Invalid, "a snapshot can only be read"));
    };
    Ok(transaction)
}

/// The most that a transaction keeps of a command, and a hash that is the same for calls on one key.
fn kept_of(pool: &[u8], command: &Command) -> (u64, usize) {
    let (key, more): (&[u8], &[u8]) = match command {
        Command::Put { key, value, .. } => (key, value),
        Command::Get { key } | Command::Delete { key, .. } | Command::Increment { key, .. } => {
            (key, &[])
        }
        Command::OpenScan { prefix, .. } => (prefix, prefix),
        Command::Range { range, .. } => (&range.start, range.end.as_deref().unwrap_or_default()),
        _ => (&[], &[]),
    };
    // The store keeps each range, even one that was read before.
    let is_range = matches!(command, Command::OpenScan { .. } | Command::Range { .. });
    let hash =
        if is_range { RandomState::new().hash_one(()) } else { KEY_HASHER.hash_one((pool, key)) };
    (hash, ITEM_BYTES + key.len() + more.len())
}

impl ClientViews {
    pub(super) fn close(&self, view: u64) {
        self.table.remove((self.client, view));
    }

    /// The source for a stream that `command` opens in a view. The stream must keep the view, so
    /// that what it holds still counts and the view does not pass for unused.
    pub(super) async fn source(
        &self,
        view: u64,
        pool: &[u8],
        command: &Command,
    ) -> Result<(Source, Rc<View>), Stop> {
        let view = self.table.find((self.client, view))?;
        let source =
            self.enter(&view, unconstrained(view.source.read()).await.as_ref(), pool, command)?;
        view.has_ranges.set(true);
        Ok((source, view))
    }

    /// Finds the pool in a view, and counts what a transaction will keep of `command`.
    fn enter(
        &self,
        view: &View,
        source: Option<&Source>,
        pool: &[u8],
        command: &Command,
    ) -> Result<Source, Stop> {
        let source = pool_of(source, pool)?;
        if matches!(source, Source::Transaction(_)) {
            let (hash, bytes) = kept_of(pool, command);
            self.table.charge(view, hash, bytes)?;
        }
        Ok(source)
    }

    /// Carries out a command that opens, uses or ends a view.
    pub(super) async fn step(&self, request: &Request, context: Context<'_>) -> Attempt {
        let find = |view| self.table.find((self.client, view));
        match request.command {
            Command::OpenSnapshot { view } => self.open(view, false, context).await,
            Command::Begin { view } => self.open(view, true, context).await,
            Command::InView { view, ref command } => match **command {
                Command::Put { .. } | Command::Delete { .. } | Command::Increment { .. } => {
                    self.write(&*find(view)?, &request.pool, command).await
                }
                _ => self.read(&*find(view)?, &request.pool, command, context).await,
            },
            Command::Commit { view } | Command::Rollback { view } | Command::Restart { view } => {
                end(&*find(view)?, &request.command, context).await
            }
            _ => unreachable!("the command is on a view"),
        }
    }

    async fn open(&self, number: u64, is_transaction: bool, context: Context<'_>) -> Attempt {
        let store = context.pools.current(b"")?;
        let view = self.table.add((self.client, number), context.is_peer)?;
        let mut source = unconstrained(view.source.write()).await;
        *source = Some(if is_transaction {
            Source::Transaction(store.begin())
        } else {
            Source::Snapshot(store.snapshot().await.inspect_err(|_| self.close(number))?)
        });
        Ok(Reply::Done)
    }

    async fn read(
        &self,
        view: &View,
        name: &[u8],
        command: &Command,
        context: Context<'_>,
    ) -> Attempt {
        let source = unconstrained(view.source.read()).await;
        let pool = || self.enter(view, source.as_ref(), name, command);
        match (command, source.as_ref().ok_or_else(gone)?) {
            (Command::Get { key }, _) if context.outdated.contains(key) => Ok(Reply::Absent),
            (Command::Get { key }, _) => {
                pool()?.get(key, context.limits.reply_bytes, context.budget).await
            }
            (Command::Range { range, has_values }, _) => {
                let pool = pool()?;
                // A try's first range may wait for its turn. It must not hold a page's memory meanwhile,
                // which the transaction that has the turn may need.
                if matches!(pool, Source::Transaction(_)) && !view.has_ranges.replace(true) {
                    pool.range(KeyRange::all().limit(0), false).next().await.transpose()?;
                }
                ranges::page(&pool, range, *has_values, context).await
            }
            (Command::ListPools, Source::Snapshot(snapshot)) => {
                let named = snapshot.pool_names().into_iter().map(|name| {
                    let mut pool = PoolInfo::default();
                    pool.name = name.to_string();
                    pool
                });
                pools::page(named, name, context.pass, context.budget)
            }
            _ => Err(Fault::new(Code::Invalid, "the call cannot be made in a transaction").into()),
        }
    }

    async fn write(&self, view: &View, name: &[u8], command: &Command) -> Attempt {
        // A write that waited for memory would lose its place in the order, so what it reads is not counted.
        let source = unconstrained(view.source.write()).await;
        let pool = transaction_of(self.enter(view, source.as_ref(), name, command)?)?;
        let reply = match command {
            Command::Put { key, options, value } => pool
                .put_with(key, value, *options)
                .await
                .map(|()| Reply::Stored(Version::default()))?,
            Command::Delete { key, condition: Condition::Always } => {
                pool.delete(key).await.map(|()| Reply::Done)?
            }
            Command::Increment { key, amount } => {
                Reply::Number(pool.increment(key, *amount).await?)
            }
            _ => Err(Fault::new(Code::Invalid, "a delete in a transaction takes no condition"))?,
        };
        if !view.written.borrow().contains(name) {
            view.written.borrow_mut().insert(name.into());
        }
        Ok(reply)
    }
}

/// Commits, rolls back or restarts a transaction. Its view stays open, for a restart.
async fn end(view: &View, command: &Command, context: Context<'_>) -> Attempt {
    let source = unconstrained(view.source.write()).await;
    let transaction = transaction_of(pool_of(source.as_ref(), b"")?)?;
    let result = match command {
        Command::Commit { .. } => {
            let may_write = |pool: &[u8]| context.pass.check(Need::Pool(Right::Write, pool));
            view.written.borrow().iter().try_for_each(|pool| may_write(pool))?;
            let written = if view.written.borrow().is_empty() { Keys::None } else { Keys::Many };
            transaction
                .commit()
                .await
                .inspect_err(|error| context.outdated.note_failure(written, error))
        }
        Command::Rollback { .. } => transaction.rollback().await,
        _ => transaction.restart().await,
    };
    view.release();
    Ok(result.map(|()| Reply::Done)?)
}
