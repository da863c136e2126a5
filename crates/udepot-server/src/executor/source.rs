//! What a read is made of: a pool as it is now, or as a snapshot or a transaction has it.

use std::rc::Rc;

use bytes::Bytes;
use futures_util::stream::{LocalBoxStream, StreamExt, TryStreamExt};
use udepot_core::{Error, KeyRange, LocalStore, Part, Reader, Snapshot, Transaction};
use udepot_proto::command::{Code, Entry, Fault, Reply};

use super::budget::Budget;
use super::data::{Data, head_of};
use super::faults::{Attempt, Stop};
use super::keys::{afford, read_whole};

pub(super) type Entries = LocalBoxStream<'static, udepot_core::Result<Entry<Data>>>;

#[derive(Clone)]
pub(super) enum Source {
    Live(Rc<LocalStore>),
    Snapshot(Snapshot<LocalStore>),
    Transaction(Transaction<LocalStore>),
}

/// Evaluates `$body` with `$pool` bound to whichever type the source holds.
macro_rules! each {
    ($source:expr, $pool:ident => $body:expr) => {
        match $source {
            Source::Live($pool) => $body,
            Source::Snapshot($pool) => $body,
            Source::Transaction($pool) => $body,
        }
    };
}

fn bare_key(key: Vec<u8>) -> Entry<Data> {
    Entry { pool: Bytes::new(), key: key.into(), value_bytes: 0, value: None }
}

fn with_value(
    udepot_core::Entry { key, value, value_bytes, .. }: udepot_core::Entry,
) -> Entry<Data> {
    let value = value.map(|value| (head_of(&value), Data::Read(value)));
    Entry { pool: Bytes::new(), key: key.into(), value_bytes, value }
}

impl Source {
    /// Gets a value of up to `limit` bytes. The first try reads nothing, and learns the length.
    pub(super) async fn get(&self, key: &[u8], limit: usize, budget: &Budget) -> Attempt {
        let mut allowed = 0;
        loop {
            match each!(self, pool => pool.get_within(key, allowed).await) {
                Ok(Some(value)) => return Ok(Reply::Value(head_of(&value), Data::Read(value))),
                Ok(None) => return Ok(Reply::Absent),
                Err(Error::TooLarge { part: Part::Value, bytes, .. }) if bytes > allowed => {
                    afford(bytes, limit, budget)?;
                    allowed = bytes;
                }
                // The store has its own limit on a get, but none on a reader.
                Err(Error::TooLarge { part: Part::Value, .. })
                    if matches!(self, Self::Snapshot(_)) =>
                {
                    return Box::pin(async {
                        read_whole(self.reader(key).await?, limit, budget).await
                    })
                    .await;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    pub(super) async fn reader(&self, key: &[u8]) -> Result<Option<Reader<LocalStore>>, Stop> {
        match self {
            Self::Live(pool) => Ok(pool.reader(key).await?),
            Self::Snapshot(pool) => Ok(pool.reader(key).await?),
            Self::Transaction(_) => {
                let message = "a transaction cannot read a value as a stream: use a snapshot";
                Err(Fault::new(Code::Invalid, message).into())
            }
        }
    }

    pub(super) fn scan(&self, prefix: &[u8], has_values: bool) -> Result<Entries, Fault> {
        Ok(match self {
            _ if !has_values => {
                each!(self, pool => pool.keys(prefix).map_ok(bare_key).boxed_local())
            }
            Self::Live(pool) => pool.entries(prefix).map_ok(with_value).boxed_local(),
            Self::Snapshot(pool) => pool.entries(prefix).map_ok(with_value).boxed_local(),
            Self::Transaction(_) => {
                return Err(Fault::new(
                    Code::Invalid,
                    "a transaction scans keys alone: use a range",
                ));
            }
        })
    }

    pub(super) fn scan_all(&self, prefix: &[u8]) -> Result<Entries, Fault> {
        let Self::Snapshot(snapshot) = self else {
            return Err(Fault::new(Code::Invalid, "a scan of every pool is made in a snapshot"));
        };
        let entries = snapshot.all_entries(prefix).map_ok(|(pool, entry)| Entry {
            pool: Bytes::copy_from_slice(pool.as_bytes()),
            ..with_value(entry)
        });
        Ok(entries.boxed_local())
    }

    pub(super) fn range(&self, range: KeyRange, has_values: bool) -> Entries {
        if has_values {
            each!(self, pool => pool.range_entries(range).map_ok(with_value).boxed_local())
        } else {
            each!(self, pool => pool.range_keys(range).map_ok(bare_key).boxed_local())
        }
    }
}
