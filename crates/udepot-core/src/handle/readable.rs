//! [`Readable`](crate::Readable) for each handle, and for its snapshots and transactions.

use udepot_types::impl_readable;

use crate::{BlockingStore, Error, LocalStore, Result, Snapshot, Store, Transaction, Value};

impl_readable!(std::convert::identity, awaits: Store, Snapshot<Store>, Transaction<Store>);
impl_readable!(std::convert::identity, awaits: LocalStore, Snapshot<LocalStore>, Transaction<LocalStore>);
impl_readable!(futures_util::stream::iter, blocks: BlockingStore, Snapshot<BlockingStore>, Transaction<BlockingStore>);
