//! A store's part in a sharded set: its placement, and the moves of keys to a new list.
//!
//! The placement is a [record] in the store, so a replicated group replicates it like any key. Each
//! worker's [`Gate`] keeps the [rules] that follow from the record, and checks every request against
//! them. A store that has never been rebalanced has no rules.
//!
//! A key moves in three steps, which [clients ask for](commands). The placement *freezes* the key on
//! its old store. Any client may then have the new store *adopt* the frozen value, which leaves a
//! *mark* there. From the mark on, the new store serves the key and ignores further adoptions. The
//! frozen value never changes, so it does not matter who adopts it, or how late.
//!
//! Plugins' background jobs name no keys in advance, so they wait until the move has ended.

mod commands;
mod gate;
mod record;
mod rules;
mod shared;

pub(super) use self::gate::Gate;
pub(super) use self::record::{PLACEMENT_KEY, users_stats};
pub(crate) use self::record::{PLACEMENT_POOL, is_moving, is_reserved_pool};
pub(crate) use self::shared::Shards;
