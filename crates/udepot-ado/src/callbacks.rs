//! Carrying out a plugin's calls.

use std::time::{Duration, Instant, SystemTime};

use futures_util::TryStreamExt;
use udepot_core::extension::{Transact, Write, start_order};
use udepot_core::{Expiry, KeyRange, MAX_TRANSACTION_KEYS};
use udepot_plugin::host::{Call, Reply, encode_list, split_list};

use crate::error::{Halt, as_text};
use crate::queue::Job;
use crate::session::{Deadline, Iteration, Session};
use crate::transaction::{check_key, fresh};
use crate::{Error, MAX_PLUGIN_BYTES};

const MAX_FOUND: usize = 4096;
/// Visiting a key of the order takes about as long as copying so much.
const VISIT_BYTES: u64 = 256;
const MAX_JOBS: usize = 1024;
const MAX_JOB_REQUEST_BYTES: usize = 4096;
const MAX_DELAY: Duration = Duration::from_secs(10 * 365 * 86_400);

fn number(number: impl TryInto<i64>) -> Reply {
    Reply { number: number.try_into().unwrap_or(i64::MAX), bytes: Vec::new() }
}

fn found(bytes: Option<Vec<u8>>) -> Reply {
    bytes.map_or(number(-1), |bytes| Reply { number: bytes.len() as i64, bytes })
}

impl<H: Transact> Session<'_, H> {
    pub(crate) async fn serve(&mut self, call: Call) -> Result<Reply, Halt> {
        let deadline = self.deadline;
        deadline.check()?;
        match call {
            // These can take long, and in a box add nothing to the size of every run's future.
            Call::Open { .. } | Call::Find { .. } | Call::NextKey {} => {
                Box::pin(deadline.bound(self.serve_many(call))).await?
            }
            call => self.serve_one(call).await,
        }
    }

    async fn serve_one(&mut self, call: Call) -> Result<Reply, Halt> {
        let keys = &mut self.transaction;
        match call {
            Call::Respond { response } => {
                Halt::check("the bytes of its response", response.len() as u64, MAX_PLUGIN_BYTES)?;
                keys.recount(self.response.len(), response.len())?;
                self.response = response;
            }
            Call::Response {} => return Ok(found(Some(self.response.clone()))),
            Call::Refuse { message } => return Err(Halt::Refused(as_text(&message))),
            Call::Abort { message } => return Err(Halt::trap(&message)),
            Call::Length { key } => return Ok(keys.bytes(&key).await?.map_or(number(-1), number)),
            Call::Read { key, offset, bytes } => {
                return keys.read(&key, offset, bytes).await.map(found);
            }
            Call::Put { key, value } => keys.write(&key, fresh(value))?,
            Call::Create { key, bytes } => {
                if keys.bytes(&key).await?.is_none() {
                    return keys.edit(&key, bytes, |_, _| ()).await.map(|()| number(1));
                }
            }
            Call::Write { key, data, offset } => {
                let end = offset.saturating_add(data.len() as u64);
                let bytes = keys.bytes(&key).await?.unwrap_or(0).max(end);
                let range = offset as usize..end as usize;
                keys.edit(&key, bytes, |value, _| value[range].copy_from_slice(&data)).await?;
            }
            Call::Resize { key, bytes } => {
                if keys.bytes(&key).await?.is_some() {
                    return keys.edit(&key, bytes, |_, _| ()).await.map(|()| number(1));
                }
            }
            Call::Expire { key, after_ms } => {
                if let Some(bytes) = keys.bytes(&key).await? {
                    let new = Some(Expiry::After(Duration::from_millis(after_ms)));
                    return keys
                        .edit(&key, bytes, |_, expiry| *expiry = new)
                        .await
                        .map(|()| number(1));
                }
            }
            Call::Erase { key } => {
                if keys.bytes(&key).await?.is_some() {
                    return keys.write(&key, Write::Delete).map(|()| number(1));
                }
            }
            Call::Release { key } => {
                let is_released = keys.release(&key);
                self.lock.take_if(|(locked, _)| is_released && *locked == key);
            }
            Call::PoolInfo {} => {
                let info = self.pool.site().info()?;
                let numbers = [info.keys, info.bytes, info.quota_bytes.unwrap_or(u64::MAX)];
                let numbers = numbers.map(u64::to_le_bytes);
                return Ok(found(Some([numbers.as_flattened(), info.name.as_bytes()].concat())));
            }
            Call::Now {} => {
                return Ok(number(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos()));
            }
            Call::Schedule { key, request, delay_ms } => {
                check_key(&key)?;
                Halt::check(
                    "the bytes of a job's request",
                    request.len() as u64,
                    MAX_JOB_REQUEST_BYTES,
                )?;
                Halt::check("the jobs that it schedules", self.jobs.len() as u64 + 1, MAX_JOBS)?;
                let job = Job { plugin: self.plugin.clone(), key, request };
                keys.recount(0, job.bytes())?;
                self.jobs
                    .push((Instant::now() + Duration::from_millis(delay_ms).min(MAX_DELAY), job));
            }
            Call::Trace { message } => {
                tracing::debug!(pool = ?self.pool.site().name(), text = ?as_text(&message), "a plugin says");
            }
            Call::Open { .. } | Call::Find { .. } | Call::NextKey {} => {
                unreachable!("it is of many keys")
            }
        }
        Ok(number(0))
    }

    async fn serve_many(&mut self, call: Call) -> Result<Reply, Halt> {
        match call {
            Call::Open { keys } => {
                let list = &mut &keys[..];
                let keys = std::iter::from_fn(|| split_list(list))
                    .take(MAX_TRANSACTION_KEYS + 1)
                    .collect();
                self.transaction.open(keys).await?;
                if list.is_empty() {
                    Ok(number(0))
                } else {
                    Err(Halt::call("a list of keys is cut short"))
                }
            }
            Call::Find { prefix, start, limit } => {
                let limit = Halt::check("the keys that it finds at once", limit, MAX_FOUND)?;
                self.find(&prefix, &start, limit).await.map(Some).map(found)
            }
            _ => self.next_key().await.map(found),
        }
    }

    async fn find(&mut self, prefix: &[u8], start: &[u8], limit: usize) -> Result<Vec<u8>, Halt> {
        self.wait_for_order().await?;
        let (transaction, mut keys, mut bytes) = (&mut self.transaction, Vec::new(), 0);
        let take = |key: Vec<u8>| {
            transaction.moved_bytes += VISIT_BYTES;
            if transaction.written(&key).is_none() {
                bytes += key.len();
                keys.push(key);
            }
            keys.len() < limit && bytes <= MAX_PLUGIN_BYTES
        };
        self.pool.find(KeyRange::prefix(prefix).at_least(start), take).await?;
        Halt::check("the bytes of the keys that it finds at once", bytes as u64, MAX_PLUGIN_BYTES)?;
        let own = transaction.stored(start.max(prefix)).take_while(|key| key.starts_with(prefix));
        keys.extend(own.take(limit).map(<[u8]>::to_vec));
        keys.sort();
        let mut list = Vec::new();
        keys.iter().take(limit).for_each(|key| encode_list(&mut list, key));
        Ok(list)
    }

    /// Waits until the pool's order is built. The pool gets one if a plugin was attached with one.
    async fn wait_for_order(&mut self) -> Result<(), Halt> {
        let site = self.pool.site();
        if !site.info()?.is_ordered {
            let cause = "it searches a pool that has no order: attach it with an ordered index";
            start_order(self.ordered_pool.ok_or_else(|| Halt::call(cause))?).await?;
        }
        let unbuilt = Error::Overloaded { cause: "the pool's order is still being built" };
        // This gives up just before the run would, to name the cause.
        let patience =
            Deadline { at: self.deadline.at - self.deadline.limit / 16, ..self.deadline };
        Ok(patience.bound(site.wait_for_order()).await.map_err(|_| unbuilt)??)
    }

    async fn next_key(&mut self) -> Result<Option<Vec<u8>>, Halt> {
        let (transaction, pool) = (&mut self.transaction, self.pool);
        let Iteration { own: (own, given), scan } =
            self.iteration.get_or_insert_with(|| Iteration {
                own: (transaction.stored(&[]).map(<[u8]>::to_vec).collect(), 0),
                scan: pool.scan(),
            });
        while let Some(key) = own.get(*given) {
            *given += 1;
            if transaction.written(key) == Some(true) {
                return Ok(Some(key.clone()));
            }
        }
        while let Some(key) = scan.try_next().await? {
            if transaction.written(&key) != Some(false) && own.binary_search(&key).is_err() {
                return Ok(Some(key));
            }
        }
        self.iteration = None;
        Ok(None)
    }
}
