//! Encodes a snapshot of an open store as a backup. Damaged keys are recorded and skipped, so that one
//! bad record does not prevent a backup of the others.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use udepot_io::Buffer;
use udepot_log::catalog_record::PoolSettings;
use udepot_log::checksum;
use udepot_log::superblock::NEVER_SERVED_MS;

use super::frames::Framer;
use super::{END, ENTRY, GAP, LOST, MODES, PARTED_ENTRY, POOL, STALE_ENTRY, STALE_PARTED_ENTRY};
use crate::engine::{Engine, IoContext, Item, Opened, ScanOptions, Snapshot};
use crate::fill::{Dimensions, Name, Origin, Times};
use crate::generate::{Outlet, generate};
use crate::snapshot::Purpose;
use crate::{Error, Result, Value};

const LACKS_KEYS: &str =
    "the backup is complete but for the damaged keys, which `udepot verify` lists";

/// Encodes a backup's items, and sends the finished frames to the backup's stream.
struct Encoder {
    framer: Framer,
    outlet: Outlet<Bytes>,
    entries: u64,
    /// The first damage that the scan found. The stream reports it after the last frame.
    damage: Option<Error>,
}

impl Encoder {
    fn put_origin(&mut self, Origin { dimensions, mode, times }: Origin) {
        let Dimensions { capacity_bytes, max_capacity_bytes, max_keys } = dimensions;
        self.framer.put(
            [capacity_bytes, max_capacity_bytes, max_keys].map(u64::to_le_bytes).as_flattened(),
        );
        let code = MODES.iter().position(|&one| one == mode).expect("each has a code");
        self.framer.put(&[code as u8]);
        let Times { clock, taken_ms, served_ms } = times;
        self.framer.put([taken_ms, served_ms, clock.boot_id].map(u64::to_le_bytes).as_flattened());
        self.framer.put([clock.origin_ms, clock.lead_ms].map(i64::to_le_bytes).as_flattened());
    }

    /// Encodes an entry's header and key. The caller adds the value.
    fn begin(&mut self, kind: u8, name: Name<'_>, value_bytes: u64) {
        let Name { pool, key, flags, expiry_ms, .. } = name;
        self.framer.put(&[kind]);
        self.framer.put([pool, flags, key.len() as u32].map(u32::to_le_bytes).as_flattened());
        self.framer.put([expiry_ms, value_bytes].map(u64::to_le_bytes).as_flattened());
        self.framer.put(key);
    }

    fn put_entry(&mut self, name: Name<'_>, value: &[u8]) {
        self.begin(if name.is_stale { STALE_ENTRY } else { ENTRY }, name, value.len() as u64);
        self.framer.put(value);
        self.entries += 1;
    }

    fn put_part(&mut self, part: &[u8]) {
        self.framer.put(&(part.len() as u32).to_le_bytes());
        self.framer.put(part);
    }

    /// Records that `damage` has cost the named key, or without a name an unknown number of keys.
    fn put_loss(&mut self, name: Option<Name<'_>>, damage: Error) {
        self.damage.get_or_insert(damage);
        let Some(Name { pool, key, .. }) = name else { return self.framer.put(&[GAP]) };
        self.framer.put(&[LOST]);
        self.framer.put([pool, key.len() as u32].map(u32::to_le_bytes).as_flattened());
        self.framer.put(key);
    }

    async fn send(&mut self) {
        for frame in self.framer.ready.drain(..) {
            self.outlet.send(frame).await;
        }
    }

    /// Sends the end of the backup, and then returns the first damage as an error.
    async fn finish(mut self) -> Result<()> {
        self.framer.put(&[&[END][..], &self.entries.to_le_bytes()].concat());
        self.framer.end_frame();
        self.send().await;
        self.damage.map_or(Ok(()), Err)
    }
}

impl Engine {
    pub(crate) async fn back_up(
        self: &Arc<Self>,
        io: &impl IoContext,
        outlet: Outlet<Bytes>,
    ) -> Result<()> {
        let mut encoder = Encoder { framer: Framer::new(), outlet, entries: 0, damage: None };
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
        let capacity_bytes = self.log().peek(|log| log.accounts().capacity_bytes());
        let dimensions = Dimensions::of(&self.volume.geometry, capacity_bytes);
        encoder.put_origin(Origin { dimensions, mode: self.volume.budget.allowance.mode, times });
        for settings in snapshot.pools.settings() {
            // The scan omits the keys of a pool whose deadline has passed, so that deadline is spent.
            let clear_at_ms = if snapshot.is_overdue(settings) { 0 } else { settings.clear_at_ms };
            let mut item = vec![POOL];
            PoolSettings { clear_at_ms, ..settings.clone() }.encode(&mut item);
            encoder.framer.put(&item);
            encoder.send().await;
        }

        // `back_up_item` checks the values, since a scan's own report of damage does not name the key.
        let options = &ScanOptions { prefix: Vec::new(), checks_values: false };
        let mut found = generate(|outlet| snapshot.scan(io, None, options, outlet));
        while let Some(items) = found.next().await {
            for item in items? {
                match item {
                    Ok(item) => back_up_item(&snapshot, io, item, &mut encoder).await?,
                    Err(Error::Damaged { path, offset, .. }) => {
                        encoder.put_loss(None, Error::Damaged { path, offset, what: LACKS_KEYS });
                    }
                    Err(error) => return Err(error),
                }
                encoder.send().await;
            }
        }
        // A consumer that is slow to take the last frames should hold nothing back.
        drop(found);
        drop(snapshot);
        encoder.finish().await
    }
}

async fn back_up_item(
    snapshot: &Arc<Snapshot>,
    io: &impl IoContext,
    item @ Item { stored, expiry_ms, .. }: Item,
    encoder: &mut Encoder,
) -> Result<()> {
    let (key, value) = item.parts();
    let (engine, header) = (&*snapshot.engine, &stored.header);
    let (name, at) = (Name::of(header, key), engine.volume.geometry.location(stored.place.address));
    if header.large.is_some() {
        let opened =
            Opened::in_snapshot(snapshot, (Value::of(header, Buffer::new(0), expiry_ms), stored));
        match back_up_large(io, name, &opened, encoder).await {
            Err(Error::Damaged { .. }) => {}
            Err(error) if engine.is_bad_sector(io, at, &error).await => {}
            other => return other,
        }
    } else if !header.is_damaged && checksum(value) == header.value_checksum {
        encoder.put_entry(name, value);
        return Ok(());
    }
    encoder.put_loss(Some(name), engine.volume.damaged(at, LACKS_KEYS));
    Ok(())
}

async fn back_up_large(
    io: &impl IoContext,
    name: Name<'_>,
    opened: &Opened,
    encoder: &mut Encoder,
) -> Result<()> {
    encoder.begin(
        if name.is_stale { STALE_PARTED_ENTRY } else { PARTED_ENTRY },
        name,
        opened.bytes(),
    );
    let mut parts = std::pin::pin!(opened.parts(io, 0..opened.bytes()));
    while let Some(part) = parts.next().await {
        encoder.put_part(part.as_deref().unwrap_or_default());
        part?;
        encoder.send().await;
    }
    encoder.entries += 1;
    Ok(())
}
