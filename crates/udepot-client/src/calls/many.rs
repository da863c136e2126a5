//! Many gets in one call. Those of one server are made in one snapshot.

use std::sync::Arc;

use futures_util::future::join_all;
use futures_util::stream::{self, StreamExt};
use udepot_proto::command::Command;

use super::target::Target;
use crate::link::Link;
use crate::placement::Layout;
use crate::{Error, MAX_KEYS_PER_CALL, Result, Value};

/// How many gets one call has in flight, for each server.
const DEPTH: usize = 512;
/// How often a server's keys are read, if no try gives them as of one moment.
const MAX_TRIES: usize = 4;

type Values = Vec<Result<Option<Value>>>;

impl Target {
    pub(crate) async fn get_many(&self, keys: &[impl AsRef<[u8]>]) -> Result<Values> {
        if keys.len() > MAX_KEYS_PER_CALL {
            let message = format!(
                "the call has {} keys, and the limit is {MAX_KEYS_PER_CALL}: split it",
                keys.len()
            );
            return Err(Error::TooLarge { message });
        }
        let keys: Vec<&[u8]> = keys.iter().map(AsRef::as_ref).collect();
        if self.view.is_some() {
            let values = self.get_each(&keys).await;
            return lost_view(&values).map_or(Ok(values), Err);
        }
        let layout = self.layout();
        let places: Vec<_> = keys.iter().map(|key| layout.place_of(key)).collect();
        let mut shares = vec![Vec::new(); layout.servers.len()];
        places.iter().zip(keys).for_each(|(&place, key)| shares[place].push(key));
        let reads: Vec<_> = layout
            .links()
            .zip(&shares)
            .map(|(link, keys)| self.get_share(layout, link, keys))
            .collect();
        let mut shares: Vec<_> = join_all(reads).await.into_iter().map(Vec::into_iter).collect();
        Ok(places.into_iter().filter_map(|place| shares[place].next()).collect())
    }

    /// Reads the keys that `layout` gives one server. If some have moved, each key finds its own way.
    async fn get_share(&self, layout: &Layout, link: &Arc<Link>, keys: &[&[u8]]) -> Values {
        let (values, directory) = (self.get_at_once(link, keys).await, &self.cluster.directory);
        if keys.len() < 2 || directory.follower().is_none() {
            return values;
        }
        let has = |is_kind: fn(&Error) -> bool| {
            values.iter().any(|value| value.as_ref().is_err_and(is_kind))
        };
        let has_moved = has(|error| matches!(error, Error::Misplaced { .. }));
        if has(Error::is_outage) {
            directory.learn_beside(link).await;
        }
        if has_moved || (has(|_| true) && layout.is_outdated()) {
            self.get_each(keys).await
        } else {
            values
        }
    }

    async fn get_each(&self, keys: &[&[u8]]) -> Values {
        stream::iter(0..keys.len())
            .map(|place| self.get(keys[place]))
            .buffered(DEPTH)
            .collect()
            .await
    }

    /// Reads keys of one server as of one moment.
    async fn get_at_once(&self, link: &Arc<Link>, keys: &[&[u8]]) -> Values {
        if keys.len() < 2 {
            return self.get_each(keys).await;
        }
        let (_turn, mut tries) = (link.turn_for_view().await, 0);
        loop {
            let snapshot = self.open_view(link, |view| Command::OpenSnapshot { view });
            let values = snapshot.get_each(keys).await;
            tries += 1;
            match snapshot.view().opened().await {
                Err(error @ (Error::ReadOnly { .. } | Error::Io { .. })) => {
                    let values = self.get_from_failed_store(keys).await;
                    return values.unwrap_or_else(|| vec![Err(error); keys.len()]);
                }
                // A plain get waits for the group's next leader.
                Err(Error::Unavailable { .. }) if tries < MAX_TRIES => {
                    if let Some(error) = self.get(keys[0]).await.err().filter(Error::is_outage) {
                        return vec![Err(error); keys.len()];
                    }
                }
                Err(error) => return vec![Err(error); keys.len()],
                Ok(()) if lost_view(&values).is_some() && tries < MAX_TRIES => {}
                Ok(()) => return values,
            }
        }
    }

    /// A store whose device has failed may make no snapshot. Its keys change only by expiring, so two
    /// passes that find the same keys are of the moment between them. `None` if keys keep expiring.
    async fn get_from_failed_store(&self, keys: &[&[u8]]) -> Option<Values> {
        let mut were_absent = Vec::new();
        for _ in 0..MAX_TRIES {
            let values = self.get_each(keys).await;
            let are_absent: Vec<_> = values.iter().map(|one| matches!(one, Ok(None))).collect();
            if are_absent == were_absent {
                return Some(values);
            }
            were_absent = are_absent;
        }
        None
    }
}

/// The failure among `values` that concerns their view, and not one key.
fn lost_view(values: &Values) -> Option<Error> {
    let mut errors = values.iter().filter_map(|value| value.as_ref().err());
    errors.find(|error| matches!(error, Error::Interrupted { .. } | Error::Conflict)).cloned()
}
