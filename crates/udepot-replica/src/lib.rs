//! Replication and failover for uDepot's server. [`openraft`] elects the leader, commits entries and
//! changes the membership. This crate gives it a log, a state machine and a network.
//!
//! ```text
//!  leader's store ── proposal ──> openraft ── entry ──> follower's store
//!        ▲                           │                        ▲
//!        └──── stamp, release ───────┴───── append, release ──┘
//! ```
//!
//! The leader's store decides conditions, versions, times and refusals as a single store does. Each of
//! its commits becomes one Raft entry, which every member writes once, into its store's own log.
//!
//! A store cannot take back an entry while it is open. So [`run`] lasts for one opening of the store,
//! and may end by asking for another. It runs on one thread, and others reach it through a [`Member`].
//!
//! | Module | Its job |
//! |---|---|
//! | `storage` | openraft's log and state machine, on the store |
//! | `peers` | The protocol between members, and openraft's network |
//! | `joining` | A store that is no member yet: founding a group, or loading an image |
//! | `node` | A running member: leading, reads, repair and changes to the membership |
//!
//! This crate is a part of `udepot-server`, and has no stable interface.

#![forbid(unsafe_code)]

mod error;
mod joining;
mod member;
mod node;
mod peers;
mod settings;
mod state;
mod storage;
mod tenure;
mod types;

use std::rc::Rc;

use udepot_core::replica::{Replica, Resume};

pub use error::Error;
pub use member::{Inbox, Member, Route, Standing, unavailable};
pub use peers::{Connection, Transport, decode_request};
pub use settings::{MAX_ADDRESS_BYTES, MAX_MEMBERS, MAX_NODE, Settings, Watch};
use storage::Storage;
pub use tenure::Moment;

/// Makes `store` a member of its group until `stop` finishes. It needs a Tokio runtime with timers.
///
/// Returns how the store must be opened again, or `None` after `stop`. Either way the caller closes
/// the store.
pub async fn run(
    store: Replica,
    settings: Settings,
    (transport, inbox): (Rc<dyn Transport>, &mut Inbox),
    stop: impl Future<Output = ()>,
) -> Result<Option<Resume>, Error> {
    let storage = Storage::open(store, &settings, inbox.tenure.clone()).await?;
    let peers = Rc::new(peers::Peers::new(transport, storage.clone(), settings));
    let life = async {
        let mut stop = std::pin::pin!(stop);
        if !storage.state().is_member() {
            tokio::select! {
                biased;
                () = &mut stop => return Ok(()),
                joined = joining::join(&peers, inbox) => joined?,
            }
        }
        node::run(&peers, inbox, stop).await
    };
    let tasks = tokio::task::LocalSet::new();
    let ending = tokio::select! {
        biased;
        ending = storage.work() => ending.map(Some),
        // openraft's tasks end when the set is dropped.
        stopped = tasks.run_until(life) => stopped.map(|()| None),
    };
    inbox.publish(Standing::default());
    storage.ending().map_or(ending, |resume| Ok(Some(resume)))
}
