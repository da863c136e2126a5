//! The server as a member of a replicated group: its settings, its port for peers, and the thread that
//! runs `udepot-replica`. The [executor](crate::executor) decides where each request goes.

mod dial;
mod port;
mod settings;
mod thread;

pub(crate) use dial::{Purpose, dial};
pub(crate) use port::PeerPort;
pub use settings::Cluster;
pub(crate) use thread::MemberThread;
