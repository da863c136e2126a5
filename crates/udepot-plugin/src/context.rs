//! All that a plugin can do.

use std::time::{Duration, SystemTime};

use crate::call::{Reply, encode_list, split_list};
#[cfg(target_family = "wasm")]
use crate::guest::Link;
#[cfg(not(target_family = "wasm"))]
use crate::mailbox::Link;

/// A run's view of its pool, with its own writes in it.
///
/// No method fails. If the store does, or a limit is passed, the run ends there and changes nothing.
/// A value that is written has at most 1 MiB, and all writes together at most 2 MiB.
pub struct Context {
    pub(crate) link: Link,
}

/// The state of a pool, without the writes of this run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolInfo {
    /// Its name. The default pool's is empty.
    pub name: String,
    /// Its keys. An expired one counts until it is swept.
    pub keys: u64,
    /// What they count towards its quota.
    pub bytes: u64,
    /// The most that `bytes` may reach.
    pub quota_bytes: Option<u64>,
}

impl Reply {
    fn found(self) -> Option<Vec<u8>> {
        (self.number >= 0).then_some(self.bytes)
    }
}

fn milliseconds(span: Duration) -> u64 {
    span.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

impl Context {
    /// Sets what the client gets, unless a later layer sets it again.
    pub async fn respond(&mut self, response: &[u8]) {
        self.link.respond(response).await;
    }

    /// The response so far: that of the layers before this one.
    pub async fn response(&mut self) -> Vec<u8> {
        self.link.response().await.bytes
    }

    /// The key's value, if it is present.
    pub async fn get(&mut self, key: &[u8]) -> Option<Vec<u8>> {
        self.read(key, 0, u64::MAX).await
    }

    /// Up to `bytes` of the value from `offset` on. This is the way into a value of any length, at
    /// up to 4,000,000 bytes a call.
    pub async fn read(&mut self, key: &[u8], offset: u64, bytes: u64) -> Option<Vec<u8>> {
        self.link.read(key, offset, bytes).await.found()
    }

    /// The same into a buffer, which saves a module an allocation. Gives how many bytes it has read.
    pub async fn read_into(&mut self, key: &[u8], offset: u64, buffer: &mut [u8]) -> Option<usize> {
        self.link.read_into(key, offset, buffer).await
    }

    /// The value's length, if the key is present.
    pub async fn len(&mut self, key: &[u8]) -> Option<u64> {
        self.link.length(key).await.number.try_into().ok()
    }

    /// Reads many keys from the device at once, so that later calls on them do not wait for it.
    pub async fn open(&mut self, keys: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        let mut list = Vec::new();
        keys.into_iter().for_each(|key| encode_list(&mut list, key.as_ref()));
        self.link.open(&list).await;
    }

    /// Stores a value, with no flags and no expiry.
    pub async fn put(&mut self, key: &[u8], value: &[u8]) {
        self.link.put(key, value).await;
    }

    /// Stores `bytes` zeros if the key is absent, and returns whether it was.
    pub async fn create(&mut self, key: &[u8], bytes: u64) -> bool {
        self.link.create(key, bytes).await.number == 1
    }

    /// Overwrites part of a value, which is created or lengthened with zeros as needed. Its flags
    /// and expiry stay.
    pub async fn write(&mut self, key: &[u8], offset: u64, data: &[u8]) {
        self.link.write(key, data, offset).await;
    }

    /// Cuts a value or lengthens it with zeros, and returns whether the key is present.
    pub async fn resize(&mut self, key: &[u8], bytes: u64) -> bool {
        self.link.resize(key, bytes).await.number == 1
    }

    /// Has a key disappear this long after the commit, and returns whether it is present.
    pub async fn expire(&mut self, key: &[u8], after: Duration) -> bool {
        self.link.expire(key, milliseconds(after)).await.number == 1
    }

    /// Deletes a key, and returns whether it was present.
    pub async fn erase(&mut self, key: &[u8]) -> bool {
        self.link.erase(key).await.number == 1
    }

    /// Forgets that a key was read, so that others may change it without this run starting over,
    /// and frees its memory. A key that the run has written, or an earlier layer has read, is not
    /// released.
    pub async fn release(&mut self, key: &[u8]) {
        self.link.release(key).await;
    }

    /// The first `limit` keys that have the prefix and are not below `start`, in order. A limit is
    /// at most 4,096. The pool needs an ordered index.
    ///
    /// The list is of one moment, and others may add or delete keys before the commit.
    pub async fn find(&mut self, prefix: &[u8], start: &[u8], limit: u32) -> Vec<Vec<u8>> {
        let list = self.link.find(prefix, start, limit.into()).await.bytes;
        let list = &mut &list[..];
        std::iter::from_fn(|| split_list(list).map(<[u8]>::to_vec)).collect()
    }

    /// The next of all the pool's keys, in no order, or `None` at the end, after which they start
    /// again. It scans the device and needs no index. A key that is present all along comes once.
    pub async fn next_key(&mut self) -> Option<Vec<u8>> {
        self.link.next_key().await.found()
    }

    /// The state of the pool.
    pub async fn pool_info(&mut self) -> PoolInfo {
        let info = self.link.pool_info().await.bytes;
        let (numbers, name) = info.split_at(24);
        let [keys, bytes, quota] = [0, 1, 2].map(|n| u64::from_le_bytes(numbers.as_chunks().0[n]));
        let name = String::from_utf8_lossy(name).into_owned();
        PoolInfo { name, keys, bytes, quota_bytes: (quota != u64::MAX).then_some(quota) }
    }

    /// The system's time. A module has no other clock.
    pub async fn now(&mut self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_nanos(self.link.now().await.number as u64)
    }

    /// Has this plugin's [`work`](crate::Plugin::work) called with these, once the run has committed
    /// and `delay` has passed. If the same is scheduled already, the earlier time counts.
    pub async fn schedule(&mut self, key: &[u8], request: &[u8], delay: Duration) {
        self.link.schedule(key, request, milliseconds(delay)).await;
    }

    /// Writes to the host's log, at the debug level.
    pub async fn trace(&mut self, message: &str) {
        self.link.trace(message.as_bytes()).await;
    }
}

impl std::fmt::Debug for Context {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Context").finish_non_exhaustive()
    }
}
