//! What each design of the CDP index offers to the client.

use std::ops::Range;

use anyhow::Result;
use udepot_cdp::{Extent, Update};

/// How many quanta a volume keeps, as in the paper's section 4.1.
pub(super) const KEPT_QUANTA: u64 = 10;

/// One volume's index.
pub(super) trait Index {
    /// Returns once they are durable.
    async fn append(&mut self, updates: &[Update]) -> Result<()>;

    /// Waits for the summaries and the ageing out that are due.
    async fn settle(&mut self) -> Result<()>;

    async fn query(&self, time_ns: u64, blocks: Range<u64>) -> Result<Vec<Extent>>;
}
