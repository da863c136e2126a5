//! Pools. A handle works on one, and gives handles for the others.

use crate::{Error, Expiry, PoolInfo, PoolOptions, Result};

methods! {
    /// A handle like this one, for the pool of this name. The default pool's name is empty. It does
    /// no I/O. Once that pool is dropped the handle fails, even if another takes the name.
    ///
    #[doc = example!(
        r#"store.create_pool("users", PoolOptions::new()).await?;"#
        r#"store.pool("users")?.put("k", "v").await?;"#
        r#"assert!(store.get("k").await?.is_none());"#
    )]
    plain fn pool(&self, name: &str) -> Result<Self> {
        Ok(Self { pool: self.engine().pool(name)?, ..self.clone() })
    }

    /// Every pool, by name. It does no I/O.
    ///
    #[doc = example!(
        r#"store.create_pool("users", PoolOptions::new()).await?;"#
        r#"assert!(store.pools().iter().map(|pool| &pool.name).eq(["", "users"]));"#
    )]
    plain fn pools(&self) -> Vec<PoolInfo> {
        self.engine().pools()
    }

    /// The state of this handle's pool. It does no I/O.
    ///
    #[doc = example!(
        r#"store.put("k", "v").await?;"#
        r#"assert_eq!(store.pool_info()?.keys, 1);"#
    )]
    plain fn pool_info(&self) -> Result<PoolInfo> {
        self.engine().pool_info(&self.pool)
    }

    /// Creates a key space, and gives a handle for it. A name has from 1 to 255 bytes, and no
    /// control character.
    ///
    /// If the future is dropped, the pool may still be created.
    ///
    #[doc = example!(
        r#"let small = store.create_pool("small", PoolOptions::new().quota(1000)).await?;"#
        r#"let refused = small.put("k", [0; 1000]).await;"#
        r#"assert!(matches!(refused, Err(Error::Full { cause: Shortage::Quota, .. })));"#
    )]
    async fn create_pool(&self, name: &str, options: PoolOptions) -> Self {
        let pool = self.engine().create_pool(&self.io()?, name, options).await?;
        Ok(Self { pool, ..self.clone() })
    }

    /// Removes a pool and its keys with one small write. Their space comes back in the background,
    /// or when a write needs it.
    ///
    /// If the future is dropped, the write may still happen, but never after a later one.
    ///
    #[doc = example!(
        r#"let old = store.create_pool("old", PoolOptions::new()).await?;"#
        r#"store.drop_pool("old").await?;"#
        r#"assert!(matches!(old.get("k").await, Err(Error::NoSuchPool { .. })));"#
    )]
    async fn drop_pool(&self, name: &str) -> () {
        self.engine().drop_pool(&self.io()?, name).await
    }

    /// Removes every key of this handle's pool, as [`drop_pool`](Self::drop_pool) does, and cancels
    /// its deadline. It works in a full store too.
    ///
    /// If the future is dropped, the write may still happen, but never after a later one.
    ///
    #[doc = example!(
        r#"store.put("k", "v").await?;"#
        r#"store.clear().await?;"#
        r#"assert!(store.get("k").await?.is_none());"#
    )]
    async fn clear(&self) -> () {
        self.engine().clear(&self.io()?, &self.pool).await
    }

    /// Has this handle's pool cleared at a deadline, of all that it holds by then, across restarts
    /// too. This replaces any earlier deadline, and [`Expiry::Never`] cancels it.
    ///
    /// If the future is dropped, the write may still happen, but never after a later one.
    ///
    #[doc = example!(
        r#"store.clear_at(Expiry::After(std::time::Duration::from_secs(60))).await?;"#
        r#"assert!(store.pool_info()?.clear_at.is_some());"#
    )]
    async fn clear_at(&self, deadline: Expiry) -> () {
        self.engine().clear_at(&self.io()?, &self.pool, deadline).await
    }

    /// Has this handle's pool keep its keys in order, for [`range`](Self::range), or no longer. The pool
    /// goes on serving while a scan adds the keys that it has, and this returns once that is done and
    /// durable. If the future is dropped or the process dies, the store finishes by itself.
    ///
    /// # Errors
    ///
    /// [`Error::Full`] if the order does not fit, and [`Error::Damaged`] if a key is unreadable. A pool
    /// that had no order then still has none.
    ///
    #[doc = example!(
        r#"store.put("k", "v").await?;"#
        r#"store.set_ordered(true).await?;"#
        r#"assert_eq!(store.range_keys(..).try_collect::<Vec<_>>().await?, [b"k"]);"#
    )]
    async fn set_ordered(&self, is_ordered: bool) -> () {
        let (engine, io) = (self.engine(), self.io()?);
        let was_ordered = engine.pool_info(&self.pool)?.is_ordered;
        engine.set_ordered(&io, &self.pool, is_ordered).await?;
        let built = if is_ordered { engine.wait_for_order(&self.pool).await } else { Ok(()) };
        if !was_ordered && matches!(built, Err(Error::Full { .. } | Error::Damaged { .. })) {
            engine.set_ordered(&io, &self.pool, false).await?;
        }
        built
    }

    /// Sets or lifts the quota of this handle's pool. A pool that is above its quota keeps its keys,
    /// and takes only writes that do not make it larger.
    ///
    /// If the future is dropped, the write may still happen, but never after a later one.
    ///
    #[doc = example!(
        r#"store.set_quota(Some(1 << 20)).await?;"#
        r#"assert_eq!(store.pool_info()?.quota_bytes, Some(1 << 20));"#
    )]
    async fn set_quota(&self, bytes: Option<u64>) -> () {
        self.engine().set_quota(&self.io()?, &self.pool, bytes).await
    }
}
