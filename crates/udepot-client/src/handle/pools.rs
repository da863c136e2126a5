//! Pools. A handle works on one, and gives handles for the others.

use udepot_proto::command::Command;

#[cfg(doc)]
use crate::*;
use crate::{Error, Expiry, PoolInfo, PoolOptions, Result};

methods! {
    /// Returns a handle for the pool of this name. The default pool's name is empty.
    ///
    /// This does not ask the server. The handle works on whichever pool has the name at the time of
    /// each call.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] for a name beyond [`MAX_POOL_NAME_BYTES`].
    ///
    /// # Examples
    ///
    /// ```
    /// client.create_pool("users", PoolOptions::new()).await?;
    /// client.pool("users")?.put("k", "v").await?;
    /// assert!(client.get("k").await?.is_none());
    /// ```
    plain fn pool(&self, name: &str) -> Result<Self> {
        Ok(Self { target: self.target.pool(name)? })
    }

    /// Returns the state of every pool that the token may read, sorted by name. The figures of several
    /// servers are added up.
    ///
    /// # Errors
    ///
    /// The errors of [any read](Error#reads).
    ///
    /// # Examples
    ///
    /// ```
    /// client.create_pool("users", PoolOptions::new()).await?;
    /// assert!(client.pools().await?.iter().map(|pool| &pool.name).eq(["", "users"]));
    /// ```
    async fn pools(&self) -> Result<Vec<PoolInfo>> {
        self.target.pools().await
    }

    /// Returns the state of this handle's pool. The figures of several servers are added up.
    ///
    /// # Errors
    ///
    /// The errors of [any read](Error#reads).
    ///
    /// # Examples
    ///
    /// ```
    /// client.put("k", "v").await?;
    /// assert_eq!(client.pool_info().await?.keys, 1);
    /// ```
    async fn pool_info(&self) -> Result<PoolInfo> {
        self.target.pool_info().await
    }

    /// Creates a pool, which is a separate key space, on each server that lacks it. Returns a handle
    /// for the pool. A quota applies to each server by itself.
    ///
    /// # Errors
    ///
    /// [`Error::PoolExists`] if every server has the pool, [`Error::InvalidArgument`] unless the name
    /// has 1 to 255 bytes and no control character, and the errors of [any write](Error#writes).
    ///
    /// # Examples
    ///
    /// ```
    /// let small = client.create_pool("small", PoolOptions::new().quota(1000)).await?;
    /// assert!(matches!(small.put("k", [0; 1000]).await, Err(Error::Full { .. })));
    /// ```
    async fn create_pool(&self, name: &str, options: PoolOptions) -> Result<Self> {
        Ok(Self { target: self.target.create_pool(name, options).await? })
    }

    /// Returns a handle for the pool of this name, and first creates the pool on each server that lacks
    /// it.
    ///
    /// `options` apply only to a new pool. If every server has the pool, the token needs only the right
    /// to read it.
    ///
    /// # Errors
    ///
    /// The errors of [`pool_info`](Self::pool_info) and [`create_pool`](Self::create_pool), other than
    /// that the pool is missing or exists.
    ///
    /// # Examples
    ///
    /// ```
    /// client.pool_or_create("users", PoolOptions::new()).await?.put("k", "v").await?;
    /// let again = client.pool_or_create("users", PoolOptions::new()).await?;
    /// assert!(again.get("k").await?.is_some());
    /// ```
    async fn pool_or_create(&self, name: &str, options: PoolOptions) -> Result<Self> {
        Ok(Self { target: self.target.pool_or_create(name, options).await? })
    }

    /// Removes a pool and its keys from each server that has it.
    ///
    /// # Errors
    ///
    /// [`Error::NoSuchPool`] if no pool has this name, [`Error::InvalidArgument`] for the default pool,
    /// and the errors of [any write](Error#writes). With several servers the change is not atomic, so
    /// repeat the call after a failure.
    ///
    /// # Examples
    ///
    /// ```
    /// let old = client.create_pool("old", PoolOptions::new()).await?;
    /// client.drop_pool("old").await?;
    /// assert!(matches!(old.get("k").await, Err(Error::NoSuchPool { .. })));
    /// ```
    async fn drop_pool(&self, name: &str) -> Result<()> {
        self.target.pool(name)?.bring_about(Command::DropPool, |error| matches!(error, Error::NoSuchPool { .. })).await
    }

    /// Removes every key of this handle's pool, with one small write, and cancels the pool's
    /// [deadline](Self::clear_at). This works in a full store too.
    ///
    /// # Errors
    ///
    /// The errors of [any write](Error#writes). With several servers the change is not atomic, so
    /// repeat the call after a failure.
    ///
    /// # Examples
    ///
    /// ```
    /// client.put("k", "v").await?;
    /// client.clear().await?;
    /// assert!(client.get("k").await?.is_none());
    /// ```
    async fn clear(&self) -> Result<()> {
        self.target.call_all(Command::Clear).await
    }

    /// Has this handle's pool cleared at a deadline, which outlasts restarts. The clear also removes
    /// the keys that are written until then.
    ///
    /// The deadline replaces any earlier one, and [`Expiry::Never`] cancels it.
    ///
    /// # Errors
    ///
    /// The errors of [any write](Error#writes). With several servers the change is not atomic, so
    /// repeat the call after a failure.
    ///
    /// # Examples
    ///
    /// ```
    /// client.clear_at(Expiry::After(std::time::Duration::from_secs(60))).await?;
    /// assert!(client.pool_info().await?.clear_at.is_some());
    /// ```
    async fn clear_at(&self, deadline: Expiry) -> Result<()> {
        self.target.call_all(Command::ClearAt(deadline)).await
    }

    /// Gives this handle's pool an order on each server, or takes the order away.
    /// [`range`](Self::range) needs an order.
    ///
    /// The servers go on serving while they build the order. A build that outlasts the time-out goes
    /// on: call again to wait for it.
    ///
    /// # Errors
    ///
    /// [`Error::Full`] if the order does not fit, and the errors of [any write](Error#writes). With
    /// several servers the change is not atomic, so repeat the call after a failure.
    ///
    /// # Examples
    ///
    /// ```
    /// client.put("k", "v").await?;
    /// client.set_ordered(true).await?;
    /// assert_eq!(client.range_keys(..).try_collect::<Vec<_>>().await?, [b"k"]);
    /// ```
    async fn set_ordered(&self, is_ordered: bool) -> Result<()> {
        self.target.call_all(Command::SetOrdered(is_ordered)).await
    }

    /// Sets the quota of this handle's pool on each server, or lifts it with `None`.
    ///
    /// A pool that is above its quota keeps its keys, and takes only writes that do not make it larger.
    ///
    /// # Errors
    ///
    /// The errors of [any write](Error#writes). With several servers the change is not atomic, so
    /// repeat the call after a failure.
    ///
    /// # Examples
    ///
    /// ```
    /// client.set_quota(Some(1 << 20)).await?;
    /// assert_eq!(client.pool_info().await?.quota_bytes, Some(1 << 20));
    /// ```
    async fn set_quota(&self, bytes: Option<u64>) -> Result<()> {
        self.target.call_all(Command::SetQuota { quota_bytes: bytes }).await
    }
}
