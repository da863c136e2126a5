//! The bulk load's writes, which are split among the servers.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use udepot_types::Action;
use udepot_types::load::LoadTarget;

use super::target::Target;
use crate::{Batch, Error, PutOptions, Result};

impl LoadTarget for Target {
    type Error = Error;

    async fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Self::put(self, key, value, PutOptions::new()).await.map(drop)
    }

    async fn apply(&self, batch: &Batch) -> Result<()> {
        if self.cluster.servers.len() == 1 {
            return Self::apply(self, batch).await.map(drop);
        }
        let mut shares = BTreeMap::<usize, Batch>::new();
        for operation in batch.operations() {
            let Action::Put(value) = &operation.action else { unreachable!("a load only puts") };
            let share = shares.entry(self.cluster.ring.place_of(&operation.key)).or_default();
            share.put(&operation.key, value);
        }
        let writes: Vec<_> = shares.values().map(|share| Self::apply(self, share)).collect();
        join_all(writes).await.into_iter().try_for_each(|written| written.map(drop))
    }

    fn is_too_large(error: &Error) -> bool {
        matches!(error, Error::TooLarge { .. })
    }
}
