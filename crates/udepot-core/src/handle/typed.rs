//! Lets a [`TypedPool`](crate::TypedPool) wrap each handle, and its snapshots and transactions.

use udepot_types::impl_typed;

use crate::{
    BlockingStore, Change, Error, LocalStore, PutOptions, Result, Snapshot, Store, Transaction,
    Value, Version,
};

impl_typed!(std::convert::identity, awaits: Store);
impl_typed!(std::convert::identity, awaits: LocalStore);
impl_typed!(futures_util::stream::iter, blocks: BlockingStore);
