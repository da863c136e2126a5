//! Copies keep lifetimes, wherever the store's time stands to the system's clock.

use std::time::{Duration, SystemTime};

use udepot_log::superblock::{BYTES, OFFSETS, Superblock};

use crate::Site;

const DAY_MS: i64 = 24 * 3600 * 1000;

/// Leaves the store as if the system's clock had stepped back by `ms` while it was open.
fn lead_by(site: &Site, ms: i64) {
    site.edit(|image| {
        for offset in OFFSETS {
            let copy = &mut image[offset as usize..][..BYTES];
            let mut superblock = Superblock::decode(copy).unwrap();
            superblock.clock.origin_ms += ms;
            superblock.clock.lead_ms += ms;
            superblock.seal.time_ms = superblock.seal.time_ms.saturating_add_signed(ms);
            superblock.encode(copy);
        }
    });
}

#[test]
fn an_hour_stays_an_hour_in_every_copy_of_a_store_whose_time_leads_or_lags() {
    for lead_ms in [DAY_MS, -DAY_MS] {
        let site = Site::of_size("32M");
        lead_by(&site, lead_ms);
        let earliest = SystemTime::now() + Duration::from_secs(3599);
        site.ok("put s small v --ttl 1h");
        site.feed("put s large --ttl 1h", &vec![1; 2 << 20]).ends(0, "");
        site.ok("pool clear s '' --after 1h");
        let expected = earliest..SystemTime::now() + Duration::from_secs(3601);
        site.ok("backup s file");
        site.ok("restore file restored");
        site.ok("repair s repaired");
        site.ok("format imported --size 32M");
        let export = site.ok("export s").output;
        for name in ["imported", "s"] {
            site.feed(&format!("import {name}"), &export).ends(0, "");
        }
        for name in ["s", "restored", "repaired", "imported"] {
            let store = site.open(name);
            let expiries = ["small", "large"].map(|key| store.get(key).unwrap().unwrap().expiry());
            let deadline = (name != "imported").then(|| store.pool_info().unwrap().clear_at);
            for time in expiries.into_iter().chain(deadline) {
                assert!(expected.contains(&time.unwrap()), "{name}, {lead_ms}: {time:?}");
            }
        }
    }
}
