//! Pools. A handle works on one, and gives handles for the others.

#[cfg(doc)]
use crate::*;
use crate::{Error, Expiry, PoolInfo, PoolOptions, Result};

methods! {
    /// Returns a handle for the pool of this name. The default pool's name is empty. This does no I/O.
    ///
    /// Once the pool is dropped its handles fail, even if a new pool takes the name.
    ///
    /// # Errors
    ///
    /// [`Error::NoSuchPool`] if no pool has this name.
    ///
    /// # Examples
    ///
    /// ```
    /// store.create_pool("users", PoolOptions::new()).await?;
    /// store.pool("users")?.put("k", "v").await?;
    /// assert!(store.get("k").await?.is_none());
    /// ```
    plain fn pool(&self, name: &str) -> Result<Self> {
        Ok(Self { pool: self.engine().pool(name)?, ..self.clone() })
    }

    /// Returns the state of every pool, sorted by name. This does no I/O.
    ///
    /// # Examples
    ///
    /// ```
    /// store.create_pool("users", PoolOptions::new()).await?;
    /// assert!(store.pools().iter().map(|pool| &pool.name).eq(["", "users"]));
    /// ```
    plain fn pools(&self) -> Vec<PoolInfo> {
        self.engine().pools()
    }

    /// Returns the state of this handle's pool. This does no I/O.
    ///
    /// # Errors
    ///
    /// [`Error::NoSuchPool`] if the pool was dropped.
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("k", "v").await?;
    /// assert_eq!(store.pool_info()?.keys, 1);
    /// ```
    plain fn pool_info(&self) -> Result<PoolInfo> {
        self.engine().pool_info(&self.pool)
    }

    /// Creates a pool, which is a separate key space, and returns a handle for it.
    ///
    /// # Errors
    ///
    /// [`Error::PoolExists`] if a pool has this name, [`Error::InvalidArgument`] unless the name has 1
    /// to 255 bytes and no control character, and the errors of [any write](Error#writes).
    ///
    /// # Examples
    ///
    /// ```
    /// let small = store.create_pool("small", PoolOptions::new().quota(1000)).await?;
    /// assert!(matches!(small.put("k", [0; 1000]).await, Err(Error::Full { .. })));
    /// ```
    async fn create_pool(&self, name: &str, options: PoolOptions) -> Result<Self> {
        let pool = self.engine().create_pool(&self.io()?, name, options).await?;
        Ok(Self { pool, ..self.clone() })
    }

    /// Returns a handle for the pool of this name, and first creates the pool if there is none.
    ///
    /// `options` apply only to a new pool. To change an existing one, use
    /// [`set_quota`](Self::set_quota) and [`set_ordered`](Self::set_ordered).
    ///
    /// # Errors
    ///
    /// If the pool has to be created, the errors of [`create_pool`](Self::create_pool) other than
    /// [`Error::PoolExists`].
    ///
    /// # Examples
    ///
    /// ```
    /// store.pool_or_create("users", PoolOptions::new()).await?.put("k", "v").await?;
    /// let again = store.pool_or_create("users", PoolOptions::new()).await?;
    /// assert!(again.get("k").await?.is_some());
    /// ```
    async fn pool_or_create(&self, name: &str, options: PoolOptions) -> Result<Self> {
        let pool = self.engine().pool_or_create(&self.io()?, name, options).await?;
        Ok(Self { pool, ..self.clone() })
    }

    /// Removes a pool and its keys, with one small write. Their space comes back in the background, or
    /// when a write needs it.
    ///
    /// # Errors
    ///
    /// [`Error::NoSuchPool`] if no pool has this name, [`Error::InvalidArgument`] for the default pool,
    /// and the errors of [any write](Error#writes).
    ///
    /// # Examples
    ///
    /// ```
    /// let old = store.create_pool("old", PoolOptions::new()).await?;
    /// store.drop_pool("old").await?;
    /// assert!(matches!(old.get("k").await, Err(Error::NoSuchPool { .. })));
    /// ```
    async fn drop_pool(&self, name: &str) -> Result<()> {
        self.engine().drop_pool(&self.io()?, name).await
    }

    /// Removes every key of this handle's pool, with one small write, and cancels the pool's
    /// [deadline](Self::clear_at). This works in a full store too.
    ///
    /// # Errors
    ///
    /// The errors of [any write](Error#writes).
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("k", "v").await?;
    /// store.clear().await?;
    /// assert!(store.get("k").await?.is_none());
    /// ```
    async fn clear(&self) -> Result<()> {
        self.engine().clear(&self.io()?, &self.pool).await
    }

    /// Has this handle's pool cleared at a deadline, which outlasts restarts. The clear also removes
    /// the keys that are written until then.
    ///
    /// The deadline replaces any earlier one, and [`Expiry::Never`] cancels it.
    ///
    /// # Errors
    ///
    /// The errors of [any write](Error#writes).
    ///
    /// # Examples
    ///
    /// ```
    /// store.clear_at(Expiry::After(std::time::Duration::from_secs(60))).await?;
    /// assert!(store.pool_info()?.clear_at.is_some());
    /// ```
    async fn clear_at(&self, deadline: Expiry) -> Result<()> {
        self.engine().clear_at(&self.io()?, &self.pool, deadline).await
    }

    /// Gives this handle's pool an order, which [`range`](Self::range) needs, or takes the order away.
    ///
    /// The pool goes on serving while a scan puts its keys in order. The call returns once the order is
    /// complete and durable. If the process dies first, the store finishes the order after its next
    /// opening.
    ///
    /// # Errors
    ///
    /// [`Error::Full`] if the order does not fit, [`Error::Damaged`] if a key is unreadable, and the
    /// errors of [any write](Error#writes). After those two, a pool that had no order still has none.
    ///
    /// # Examples
    ///
    /// ```
    /// store.put("k", "v").await?;
    /// store.set_ordered(true).await?;
    /// assert_eq!(store.range_keys(..).try_collect::<Vec<_>>().await?, [b"k"]);
    /// ```
    async fn set_ordered(&self, is_ordered: bool) -> Result<()> {
        let (engine, io) = (self.engine(), self.io()?);
        let was_ordered = engine.pool_info(&self.pool)?.is_ordered;
        engine.set_ordered(&io, &self.pool, is_ordered).await?;
        let built = if is_ordered { engine.wait_for_order(&self.pool).await } else { Ok(()) };
        if !was_ordered && matches!(built, Err(Error::Full { .. } | Error::Damaged { .. })) {
            engine.set_ordered(&io, &self.pool, false).await?;
        }
        built
    }

    /// Sets the quota of this handle's pool, or lifts it with `None`.
    ///
    /// A pool that is above its quota keeps its keys, and takes only writes that do not make it larger.
    ///
    /// # Errors
    ///
    /// The errors of [any write](Error#writes).
    ///
    /// # Examples
    ///
    /// ```
    /// store.set_quota(Some(1 << 20)).await?;
    /// assert_eq!(store.pool_info()?.quota_bytes, Some(1 << 20));
    /// ```
    async fn set_quota(&self, bytes: Option<u64>) -> Result<()> {
        self.engine().set_quota(&self.io()?, &self.pool, bytes).await
    }
}
