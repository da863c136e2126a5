//! Taking a backup of an open store.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use udepot_log::Pool;
use udepot_log::note::Terms;

use super::frames::Framer;
use super::{END, ENTRY, POOL, STALE_ENTRY};
use crate::engine::{Engine, Item, Port, Scope};
use crate::fill::{Dimensions, Name};
use crate::generate::{Outlet, generate};
use crate::volume::since_1970;
use crate::{Result, Value};

struct Encoder {
    framer: Framer,
    outlet: Outlet<Bytes>,
    entries: u64,
}

impl Encoder {
    /// All of an entry that comes before its value.
    fn begin(&mut self, name: Name<'_>, value_bytes: u64) {
        let Name { pool, key, flags, is_stale, expiry_ms } = name;
        self.framer.put(&[if is_stale { STALE_ENTRY } else { ENTRY }]);
        self.framer.put([pool, flags, key.len() as u32].map(u32::to_le_bytes).as_flattened());
        self.framer.put([expiry_ms, value_bytes].map(u64::to_le_bytes).as_flattened());
        self.framer.put(key);
        self.entries += 1;
    }

    async fn send(&mut self) {
        for frame in self.framer.ready.drain(..) {
            self.outlet.send(frame).await;
        }
    }
}

impl Engine {
    pub(crate) async fn back_up(
        self: &Arc<Self>,
        port: &impl Port,
        outlet: Outlet<Bytes>,
    ) -> Result<()> {
        let mut encoder = Encoder { framer: Framer::new(), outlet, entries: 0 };
        let by_system_clock = |pool: &Pool| Terms {
            clear_at_ms: self.describe(pool).clear_at.map_or(0, since_1970),
            ..pool.terms.clone()
        };
        let (dimensions, pools): (_, Vec<_>) = self.with_log(|log| {
            let pools = log.catalog_at(self.stage()).pools();
            (
                Dimensions::of(&self.volume.geometry, log.capacity_bytes),
                pools.map(by_system_clock).collect(),
            )
        });
        let Dimensions { capacity_bytes, max_capacity_bytes, max_keys } = dimensions;
        encoder.framer.put(
            [capacity_bytes, max_capacity_bytes, max_keys].map(u64::to_le_bytes).as_flattened(),
        );
        for terms in &pools {
            let mut item = vec![POOL];
            terms.encode(&mut item);
            encoder.framer.put(&item);
            encoder.send().await;
        }
        // Any other id is of a pool that was created or cleared after the start.
        let pools: BTreeSet<u32> = pools.into_iter().map(|terms| terms.id).collect();

        let scope = &Scope { pool: None, prefix: Vec::new(), checks_values: true };
        let mut found = generate(|outlet| self.scan(port, scope, outlet));
        while let Some(items) = found.next().await {
            for item in items? {
                let Item { key, value, header, expiry_ms } = item?;
                if !pools.contains(&header.pool) {
                    continue;
                }
                let (flags, is_stale) = (header.flags, header.marks.is_stale);
                let name = Name { pool: header.pool, key: &key, flags, is_stale, expiry_ms };
                if header.large.is_none() {
                    encoder.begin(name, value.len() as u64);
                    encoder.framer.put(&value);
                } else if let Some(opened) =
                    self.open_hashed(port, self.volume.key(header.pool, &key)).await?
                {
                    let Value { flags, marks, expiry_ms, .. } = opened.head;
                    encoder.begin(
                        Name { flags, is_stale: marks.is_stale, expiry_ms, ..name },
                        opened.bytes(),
                    );
                    let mut parts = std::pin::pin!(opened.parts(port, 0..opened.bytes()));
                    while let Some(part) = parts.next().await {
                        encoder.framer.put(&part?);
                        encoder.send().await;
                    }
                }
                encoder.send().await;
            }
        }
        encoder.framer.put(&[&[END][..], &encoder.entries.to_le_bytes()].concat());
        encoder.framer.end_frame();
        encoder.send().await;
        Ok(())
    }
}
