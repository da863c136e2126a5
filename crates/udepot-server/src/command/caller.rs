//! Carrying out the calls of the native protocol and of gRPC, for one client.

use std::rc::Rc;
use std::time::Instant;

use udepot_core::{Condition, Error, LocalStore, Part, PoolOptions, Value};
use udepot_proto::command::{Code, Command, Fault, Head, Reply, Request};
use udepot_proto::native::{MAX_INLINE_BYTES, MAX_READ_BYTES};

use super::figures::figures;
use super::streams::{Owner, STEP_BYTES, head_of_reader};
use super::{Data, Executor, LEAST_READ_BYTES};
use crate::Service;
use crate::auth::{Need, Pass, Right};
use crate::latencies::Operation;

/// The most pools in one reply, and what they take at the most.
const POOLS_PER_REPLY: usize = 1024;
const POOLS_BYTES: usize = POOLS_PER_REPLY * 400;

pub(crate) type Answer = udepot_proto::command::Answer<Data>;

/// Nothing was done, because the call needs this much memory.
pub(crate) struct Needs(pub(crate) usize);

/// Why a call gave no reply.
pub(super) enum Stop {
    Store(Error),
    Plugin(udepot_ado::Error),
    Fault(Fault),
    Needs(usize),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

impl From<udepot_ado::Error> for Stop {
    fn from(error: udepot_ado::Error) -> Self {
        match error {
            udepot_ado::Error::Store(error) => Self::Store(error),
            error => Self::Plugin(error),
        }
    }
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

pub(super) type Attempt = Result<Reply<Data>, Stop>;

/// The memory to start a call with, beside that of its request.
#[inline]
pub(crate) fn least_bytes(command: &Command) -> usize {
    match *command {
        Command::Get { .. }
        | Command::Touch { .. }
        | Command::PutRange { .. }
        | Command::Invoke { .. } => LEAST_READ_BYTES,
        Command::Read { bytes, .. } => 2 * bytes.min(MAX_READ_BYTES) as usize + (512 << 10),
        Command::Next { .. } => STEP_BYTES,
        Command::ListPools => POOLS_BYTES,
        _ => 0,
    }
}

/// What a call takes, and what it counts as. One on an open stream also takes what opening did.
#[inline]
pub(super) fn classify(Request { pool, command }: &Request) -> (Need<'_>, Operation) {
    let on = |right| Need::Pool(right, pool);
    match command {
        Command::Get { .. } => (on(Right::Read), Operation::Get),
        Command::Put { .. } => (on(Right::Write), Operation::Put),
        Command::Delete { .. } => (on(Right::Write), Operation::Delete),
        Command::Touch { .. }
        | Command::PutRange { .. }
        | Command::Fetch { .. }
        | Command::Edit { .. } => (on(Right::Write), Operation::Update),
        Command::Apply(_) => (on(Right::Write), Operation::Batch),
        Command::OpenReader { .. } | Command::OpenScan { .. } => {
            (on(Right::Read), Operation::Stream)
        }
        Command::OpenWriter { .. } => (on(Right::Write), Operation::Stream),
        Command::OpenBackup { .. } => (Need::Store, Operation::Stream),
        Command::Read { .. }
        | Command::Append { .. }
        | Command::Finish { .. }
        | Command::Next { .. }
        | Command::Close { .. } => (Need::Token, Operation::Stream),
        Command::Invoke { .. } => (on(Right::Write), Operation::Invoke),
        Command::PoolInfo | Command::ListPlugins => (on(Right::Read), Operation::Other),
        Command::CreatePool { .. }
        | Command::DropPool
        | Command::Clear
        | Command::ClearAt(_)
        | Command::SetQuota { .. }
        | Command::Attach { .. }
        | Command::Detach { .. } => (on(Right::Admin), Operation::Other),
        Command::Grow { .. } => (Need::Store, Operation::Other),
        Command::Hello { .. }
        | Command::Ping
        | Command::Stats
        | Command::Flush
        | Command::ListPools => (Need::Token, Operation::Other),
    }
}

#[inline]
pub(super) fn whole(value: Value) -> (Head, Data) {
    let (bytes, version, expiry) = (value.len() as u64, value.version(), value.expiry());
    let (flags, is_stale, is_claimed) = (value.flags(), value.is_stale(), value.is_claimed());
    (Head { bytes, version, expiry, flags, is_stale, is_claimed }, Data::Read(value))
}

/// A client's rights and its streams, which are closed when this is dropped.
pub(crate) struct Caller {
    pub(crate) executor: Rc<Executor>,
    pub(crate) pass: Pass,
    pub(super) owner: Owner,
    service: Service,
}

impl Drop for Caller {
    fn drop(&mut self) {
        self.executor.streams.close_all(&self.owner);
    }
}

impl Caller {
    pub(crate) fn new(executor: Rc<Executor>, pass: Pass, service: Service) -> Self {
        Self { owner: executor.streams.new_owner(), executor, pass, service }
    }

    /// Writes, and the calls on one stream, take effect in the order in which these futures are
    /// first polled. The call may take `bytes` of memory.
    #[inline]
    pub(crate) async fn call(&self, request: &Request, bytes: usize) -> Result<Answer, Needs> {
        let ((need, operation), start) = (classify(request), Instant::now());
        if let Err(fault) = self.pass.check(need) {
            return Ok(Err(self.count(fault)));
        }
        let Executor { store, pools, .. } = &*self.executor;
        let mut known = if request.pool.is_empty() {
            Some(store.clone())
        } else {
            pools.borrow().get(&*request.pool).cloned()
        };
        let attempt = loop {
            let attempt = match (&request.command, &known) {
                (Command::Get { key }, Some(pool)) => self.get(pool, key, bytes).await,
                (Command::Put { .. } | Command::Delete { .. }, Some(pool)) => {
                    self.write(pool, &request.command).await
                }
                // In a box, they add nothing to the size of every call's future.
                (command @ Command::Invoke { .. }, Some(pool)) => {
                    Box::pin(self.invoke(pool, command)).await
                }
                _ => break Box::pin(self.call_rarer(request, bytes)).await,
            };
            match attempt {
                // Another pool may have the name by now.
                Err(Stop::Store(Error::NoSuchPool { .. })) => known = None,
                other => break other,
            }
        };
        let answer = match attempt {
            Ok(reply) => Ok(reply),
            Err(Stop::Needs(bytes)) => return Err(Needs(bytes)),
            Err(Stop::Store(error)) => {
                self.note_failure(&request.command, &error);
                Err(self.count(self.executor.fault(&error)))
            }
            Err(Stop::Plugin(error)) => Err(self.count(self.executor.plugin_fault(&error))),
            Err(Stop::Fault(fault)) => Err(self.count(fault)),
        };
        self.executor.tally().latencies.note(self.service, operation, start.elapsed());
        Ok(answer)
    }

    #[cold]
    fn note_failure(&self, command: &Command, error: &Error) {
        let key = match command {
            Command::Put { key, .. }
            | Command::Delete { key, .. }
            | Command::Touch { key, .. }
            | Command::PutRange { key, .. }
            | Command::OpenWriter { key, .. } => Some(&key[..]),
            Command::Apply(_)
            | Command::Invoke { .. }
            | Command::Clear
            | Command::ClearAt(_)
            | Command::DropPool => None,
            _ => return,
        };
        self.executor.note_failed_write(key, error);
    }

    /// Notes a fault in the metrics.
    pub(crate) fn count(&self, fault: Fault) -> Fault {
        self.executor.tally().latencies.note_fault(fault.code);
        fault
    }

    #[inline]
    async fn get(&self, pool: &LocalStore, key: &[u8], allowed: usize) -> Attempt {
        if self.executor.outdated.contains(key) {
            return Ok(Reply::Absent);
        }
        let bytes = match pool.get_within(key, allowed as u64).await {
            Ok(Some(value)) if value.len() <= MAX_INLINE_BYTES => {
                let (head, data) = whole(value);
                return Ok(Reply::Value(head, data));
            }
            Ok(None) => return Ok(Reply::Absent),
            Ok(Some(value)) => value.len() as u64,
            Err(Error::TooLarge { part: Part::Value, bytes, .. }) => bytes,
            Err(error) => return Err(error.into()),
        };
        fits(bytes, allowed)?;
        Box::pin(async {
            let Some(reader) = pool.reader(key).await? else { return Ok(Reply::Absent) };
            fits(reader.len(), allowed)?;
            Ok(Reply::Value(head_of_reader(&reader), Data::Made(reader.read_range(..).await?)))
        })
        .await
    }

    #[inline]
    async fn write(&self, pool: &LocalStore, command: &Command) -> Attempt {
        Ok(match command {
            Command::Put { key, options, value } => {
                Reply::Stored(match pool.put_with(key, value, *options).await {
                    Err(error) if options.condition == Condition::Always => {
                        Box::pin(self.executor.drop_outdated(pool, key, error)).await?
                    }
                    result => result?,
                })
            }
            Command::Delete { key, condition } => found(pool.delete_if(key, *condition).await?),
            _ => unreachable!("it is no usual write"),
        })
    }

    pub(super) fn pool(&self, request: &Request) -> Result<LocalStore, Stop> {
        Ok(match name(request)? {
            "" => self.executor.store.clone(),
            name => self.executor.look_up(name)?,
        })
    }

    async fn call_rarer(&self, request: &Request, bytes: usize) -> Attempt {
        let (store, pool, done) = (&self.executor.store, || self.pool(request), |()| Reply::Done);
        Ok(match &request.command {
            Command::Get { key } => self.get(&pool()?, key, bytes).await?,
            command @ (Command::Put { .. } | Command::Delete { .. }) => {
                self.write(&pool()?, command).await?
            }
            Command::Touch { key, expiry } => {
                found(afford_update(pool()?, key, 0, bytes).await?.touch(key, *expiry).await?)
            }
            Command::PutRange { key, condition, offset, data } => {
                // Of a large value it rewrites whole chunks, at either end too.
                let pool = afford_update(pool()?, key, data.len() + (512 << 10), bytes).await?;
                Reply::Stored(pool.put_range(key, *offset, data, *condition).await?)
            }
            Command::Apply(batch) => Reply::Applied(pool()?.apply(batch).await?),
            Command::Hello { .. } => {
                Err(Fault::new(Code::Invalid, "Hello must be the first call"))?
            }
            Command::Ping => Reply::Done,
            Command::Stats => Reply::Stats(figures(&store.stats())),
            Command::Flush => done(store.flush().await?),
            Command::Grow { capacity_bytes } => done(store.grow(*capacity_bytes).await?),
            Command::ListPools => {
                let mut pools = store.pools().into_iter().filter(|pool| {
                    let name = pool.name.as_bytes();
                    *name >= request.pool[..] && self.pass.allows(Need::Pool(Right::Read, name))
                });
                Reply::Pools(pools.by_ref().take(POOLS_PER_REPLY).collect(), pools.next().is_some())
            }
            Command::PoolInfo => Reply::Pools(vec![pool()?.pool_info()?], false),
            Command::CreatePool { quota_bytes } => {
                let options =
                    quota_bytes.iter().copied().fold(PoolOptions::new(), PoolOptions::quota);
                store.create_pool(name(request)?, options).await.map(|_| Reply::Done)?
            }
            Command::DropPool => done(store.drop_pool(name(request)?).await?),
            Command::Clear => done(pool()?.clear().await?),
            Command::ClearAt(deadline) => done(pool()?.clear_at(*deadline).await?),
            Command::SetQuota { quota_bytes } => done(pool()?.set_quota(*quota_bytes).await?),
            command @ Command::Invoke { .. } => Box::pin(self.invoke(&pool()?, command)).await?,
            command @ (Command::Attach { .. } | Command::Detach { .. } | Command::ListPlugins) => {
                Box::pin(self.manage_plugins(&pool()?, command)).await?
            }
            _ => self.call_stream(request).await?,
        })
    }
}

fn name(request: &Request) -> Result<&str, Fault> {
    str::from_utf8(&request.pool)
        .map_err(|_| Fault::new(Code::Invalid, "the pool's name is not UTF-8"))
}

fn found(was_present: bool) -> Reply<Data> {
    if was_present { Reply::Done } else { Reply::Absent }
}

fn fits(bytes: u64, allowed: usize) -> Result<(), Stop> {
    if bytes > MAX_INLINE_BYTES as u64 {
        let message = format!(
            "the value has {bytes} bytes, and one reply holds {MAX_INLINE_BYTES}: read it as a stream"
        );
        return Err(Fault::new(Code::TooLarge, message).into());
    }
    if bytes > allowed as u64 { Err(Stop::Needs(bytes as usize)) } else { Ok(()) }
}

/// An update holds the old record and the new. The index tells a record's size with no read.
async fn afford_update(
    pool: LocalStore,
    key: &[u8],
    more: usize,
    allowed: usize,
) -> Result<LocalStore, Stop> {
    match pool.get_within(key, 0).await {
        Err(Error::TooLarge { part: Part::Value, bytes, .. })
            if 2 * (bytes as usize + more) > allowed =>
        {
            Err(Stop::Needs(2 * (bytes as usize + more)))
        }
        _ => Ok(pool),
    }
}
