//! The index in the server.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use udepot_cdp::{Extent, Settings, Update, Volume};
use udepot_client::Client;

use super::index::{Index, KEPT_QUANTA};
use crate::peer::pipelined::PATIENCE;

pub(super) struct Pushed {
    volume: Volume,
    quantum_updates: u64,
}

impl Pushed {
    pub(super) async fn open(client: &Client, name: String, quantum_updates: u64) -> Result<Self> {
        let mut settings = Settings::default();
        (settings.quantum_updates, settings.keep_quanta) = (quantum_updates, KEPT_QUANTA);
        Ok(Self {
            volume: Volume::open(vec![client.clone()], &name, settings).await?,
            quantum_updates,
        })
    }
}

impl Index for Pushed {
    async fn append(&mut self, updates: &[Update]) -> Result<()> {
        Ok(self.volume.append(updates).await?)
    }

    async fn settle(&mut self) -> Result<()> {
        let (full, start) = (self.volume.updates() / self.quantum_updates, Instant::now());
        loop {
            let status = self.volume.status().await?[0];
            if (status.summarised_quanta, status.dropped_quanta + KEPT_QUANTA) == (full, full) {
                return Ok(());
            }
            ensure!(start.elapsed() < PATIENCE, "the plugin's background work does not finish");
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    async fn query(&self, time_ns: u64, blocks: Range<u64>) -> Result<Vec<Extent>> {
        Ok(self.volume.query(time_ns, blocks).await?)
    }
}
