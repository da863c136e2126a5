//! Lets a [`TypedPool`](crate::TypedPool) wrap both clients, and their snapshots and transactions.

use udepot_types::impl_typed;

use crate::{
    BlockingClient, Change, Client, Error, PutOptions, Result, Snapshot, Transaction, Value,
    Version,
};

impl_typed!(std::convert::identity, awaits: Client);
impl_typed!(futures_util::stream::iter, blocks: BlockingClient);
