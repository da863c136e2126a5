//! Writes a snapshot of an open store as a backup. Damaged keys are recorded and skipped, so that one
//! bad record does not prevent a backup of the others.

use std::sync::Arc;

use bytes::Bytes;
use futures_lite::future::yield_now;
use futures_util::StreamExt;
use udepot_io::Buffer;
use udepot_log::catalog_record::PoolSettings;
use udepot_log::superblock::NEVER_SERVED_MS;

use super::encode::Encoder;
use super::frames::Chain;
use super::helpers::{EVERYTHING, Helpers, Share};
use crate::engine::{Engine, IoContext, Item, Opened, Snapshot};
use crate::fill::{Dimensions, Name, Origin, Times};
use crate::generate::{Outlet, generate};
use crate::snapshot::Purpose;
use crate::{Error, Result, Value};

const LACKS_KEYS: &str =
    "the backup is complete but for the damaged keys, which `udepot verify` lists";

/// Encodes a backup's items, and sends the finished frames to the backup's stream.
struct Writer {
    encoder: Encoder,
    chain: Chain,
    /// The bytes that start the stream, until they are sent.
    start: Option<Bytes>,
    outlet: Outlet<Bytes>,
    /// The first damage that the scan found. The stream reports it after the last frame.
    damage: Option<Error>,
}

impl Engine {
    pub(crate) async fn back_up(
        self: &Arc<Self>,
        io: &impl IoContext,
        outlet: Outlet<Bytes>,
    ) -> Result<()> {
        let mut writer = Writer::new(outlet);
        let permit = Some(self.scan_permit()?);
        let snapshot = self.snapshot(io, None, (Purpose::Backup, self.stage()), permit).await?;
        let (clock, taken_ms) = (&self.volume.clock, snapshot.now.store_ms);
        let served_ms = match (self.log().check_health(), self.unserved_since_ms) {
            // A cache that refuses writes has missed deletes. The earliest possible time makes its
            // restored copy exceed any `max_downtime`.
            (Err(Error::ReadOnly { .. }), _) => NEVER_SERVED_MS,
            (_, 0) => taken_ms,
            (_, since_ms) => since_ms,
        };
        let times = Times { clock: clock.state(), taken_ms, served_ms };
        let (capacity_bytes, usage) =
            self.log().peek(|log| (log.accounts().capacity_bytes(), log.usage_table().usage()));
        let dimensions = Dimensions::of(&self.volume.geometry, capacity_bytes);
        writer.encoder.put_origin(Origin {
            dimensions,
            mode: self.volume.budget.allowance.mode,
            times,
        });
        for settings in snapshot.pools.settings() {
            // The scan omits the keys of a pool whose deadline has passed, so that deadline is spent.
            let clear_at_ms = if snapshot.is_overdue(settings) { 0 } else { settings.clear_at_ms };
            writer.encoder.put_pool(&PoolSettings { clear_at_ms, ..settings.clone() });
            writer.send().await;
        }

        // Only a lone scan gets helpers, so that many backups do not multiply the threads.
        if self.open_scans() == 1 {
            let mut helpers = Helpers::start(&snapshot, usage.live_bytes);
            while let Some(share) = helpers.next().await {
                let Share { run, rest } = share?;
                writer.encoder.put_run(run);
                writer.put_items(&snapshot, io, rest).await?;
                // For a slow consumer a share is always ready, and the thread's other tasks must run too.
                yield_now().await;
            }
        }
        // This takes what the helpers have left: nothing, or all if none has started.
        let mut found = generate(|outlet| snapshot.scan(io, None, &EVERYTHING, outlet));
        while let Some(items) = found.next().await {
            writer.put_items(&snapshot, io, items?).await?;
        }
        // A consumer that is slow to take the last frames should hold nothing back.
        drop(found);
        drop(snapshot);
        writer.finish().await
    }
}

impl Writer {
    fn new(outlet: Outlet<Bytes>) -> Self {
        let (chain, start) = Chain::start();
        Self { encoder: Encoder::new(), chain, start: Some(start), outlet, damage: None }
    }

    async fn put_items(
        &mut self,
        snapshot: &Arc<Snapshot>,
        io: &impl IoContext,
        items: Vec<Result<Item>>,
    ) -> Result<()> {
        for item in items {
            match item {
                Ok(item) if self.encoder.put_plain(&item) => {}
                Ok(item) => self.put_large_or_damaged(snapshot, io, item).await?,
                Err(Error::Damaged { path, offset, .. }) => {
                    self.put_loss(None, Error::Damaged { path, offset, what: LACKS_KEYS });
                }
                Err(error) => return Err(error),
            }
        }
        self.send().await;
        Ok(())
    }

    async fn put_large_or_damaged(
        &mut self,
        snapshot: &Arc<Snapshot>,
        io: &impl IoContext,
        item @ Item { stored, expiry_ms, .. }: Item,
    ) -> Result<()> {
        let (engine, header) = (&*snapshot.engine, &stored.header);
        let name = Name::of(header, item.key());
        let at = engine.volume.geometry.location(stored.place.address);
        if header.large.is_some() {
            let head = Value::of(header, Buffer::new(0), expiry_ms);
            match self.put_large(io, name, &Opened::in_snapshot(snapshot, (head, stored))).await {
                Err(Error::Damaged { .. }) => {}
                Err(error) if engine.is_bad_sector(io, at, &error).await => {}
                other => return other,
            }
        }
        self.put_loss(Some(name), engine.volume.damaged(at, LACKS_KEYS));
        Ok(())
    }

    async fn put_large(
        &mut self,
        io: &impl IoContext,
        name: Name<'_>,
        opened: &Opened,
    ) -> Result<()> {
        self.encoder.begin_parted(name, opened.bytes());
        let mut parts = std::pin::pin!(opened.parts(io, 0..opened.bytes()));
        while let Some(part) = parts.next().await {
            self.encoder.put_part(part.as_deref().unwrap_or_default());
            part?;
            self.send().await;
        }
        self.encoder.end_parted();
        Ok(())
    }

    fn put_loss(&mut self, name: Option<Name<'_>>, damage: Error) {
        self.damage.get_or_insert(damage);
        self.encoder.put_loss(name);
    }

    async fn send(&mut self) {
        let frames = self.encoder.take_frames().map(|frame| self.chain.link(frame));
        for bytes in self.start.take().into_iter().chain(frames) {
            self.outlet.send(bytes).await;
        }
    }

    /// Sends the end of the backup, and then returns the first damage as an error.
    async fn finish(mut self) -> Result<()> {
        self.encoder.put_end();
        self.send().await;
        self.damage.map_or(Ok(()), Err)
    }
}
