//! [`Readable`](crate::Readable) for both clients, and for their snapshots and transactions.

use udepot_types::impl_readable;

use crate::{BlockingClient, Client, Error, Result, Snapshot, Transaction, Value};

impl_readable!(std::convert::identity, awaits: Client, Snapshot<Client>, Transaction<Client>);
impl_readable!(futures_util::stream::iter, blocks: BlockingClient, Snapshot<BlockingClient>, Transaction<BlockingClient>);
