//! The servers behind a handle.

use std::sync::Arc;

use crate::calls::{Cluster, Target};
use crate::placement::{Directory, Named};
#[cfg(doc)]
use crate::*;

methods! {
    /// Returns the name of the server that this key belongs to. This does no I/O.
    ///
    /// # Examples
    ///
    /// ```
    /// assert_eq!(client.server_of("k"), client.servers()[0].0);
    /// ```
    plain fn server_of(&self, key: impl AsRef<[u8]>) -> &str {
        &self.target.layout().server_of(key.as_ref()).0
    }

    /// Returns each server's name, with a handle for that server alone. The handles share this handle's
    /// connections and pool. Such a handle does not follow its keys to another server in a rebalance.
    ///
    /// # Examples
    ///
    /// ```
    /// for (name, server) in client.servers() {
    ///     println!("{name} has {} keys", server.pool_info().await?.keys);
    /// }
    /// ```
    plain fn servers(&self) -> Vec<(String, Self)> {
        let Target { cluster, pool, .. } = &self.target;
        let alone = |server: &Named| {
            let (directory, max_get_bytes) = (Directory::alone(server), cluster.max_get_bytes);
            let cluster = Arc::new(Cluster { directory, max_get_bytes, _thread_end: None });
            (server.0.clone(), Self { target: Target { cluster, pool: pool.clone(), view: None, pinned: None } })
        };
        self.target.layout().servers.iter().map(alone).collect()
    }
}
