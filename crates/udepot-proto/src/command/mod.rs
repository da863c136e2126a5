//! The command model: the one [`Request`], [`Reply`] and [`Fault`] that every protocol shares.
//!
//! A protocol is only a codec. It decodes its own messages to requests, and encodes the answers.

mod cluster;
mod edit;
mod fault;
mod reply;
mod request;
mod shard;

pub use cluster::{ClusterCommand, ClusterStatus, MemberRole, MemberStatus};
pub use edit::{Action, Count, Edit, Fetch};
pub use fault::{Code, Fault};
pub use reply::{Answer, Edited, Entry, Head, Reply, Stats, Welcome, rest_of_range};
pub use request::{Command, Request};
pub use shard::{MoveStep, Placed, ShardCommand};
