//! The bulk load's writes, which are split among the servers.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use udepot_types::Action;
use udepot_types::load::LoadTarget;

use super::target::Target;
use crate::placement::Layout;
use crate::{Batch, Error, PutOptions, Result};

/// One batch for each server that has any of the keys.
fn split<'a>(layout: &Layout, batches: impl IntoIterator<Item = &'a Batch>) -> Vec<Batch> {
    let mut shares = BTreeMap::<usize, Batch>::new();
    for operation in batches.into_iter().flat_map(Batch::operations) {
        let Action::Put(value) = &operation.action else { unreachable!("a load only puts") };
        shares.entry(layout.place_of(&operation.key)).or_default().put(&operation.key, value);
    }
    shares.into_values().collect()
}

impl LoadTarget for Target {
    type Error = Error;

    async fn put(&self, key: &[u8], value: &[u8]) -> Result<()> {
        Self::put(self, key, value, PutOptions::new()).await.map(drop)
    }

    async fn apply(&self, batch: &Batch) -> Result<()> {
        if !self.cluster.directory.is_list() {
            return Self::apply(self, batch).await.map(drop);
        }
        let mut layout = self.layout();
        let mut shares = split(layout, [batch]);
        while !shares.is_empty() {
            let writes: Vec<_> = shares.iter().map(|share| Self::apply(self, share)).collect();
            let mut scattered = Vec::new();
            for (written, share) in join_all(writes).await.into_iter().zip(&shares) {
                match written {
                    // The new list gives the share's keys to several servers.
                    Err(Error::InvalidArgument { .. }) if layout.is_outdated() => {
                        scattered.push(share)
                    }
                    written => drop(written?),
                }
            }
            layout = self.layout();
            shares = split(layout, scattered);
        }
        Ok(())
    }

    fn is_too_large(error: &Error) -> bool {
        matches!(error, Error::TooLarge { .. })
    }
}
