//! The reply to `Stats`: the store's state, by the names of the fields of [`udepot_core::Stats`], and
//! the server's own figures.

use std::sync::atomic::Ordering::Relaxed;

use udepot_proto::command::{Code, Stats};

use crate::counters::{Counter, Counters};
use crate::latencies::{BUCKETS, Operation, SERVICES, limit};

macro_rules! named {
    ($stats:ident, $convert:expr; $($field:ident)*) => {
        vec![$((stringify!($field).to_owned(), $convert(&$stats.$field))),*]
    };
}

fn number<T: Copy + Into<u64>>(value: &T) -> u64 {
    (*value).into()
}

pub(super) fn figures(stats: &udepot_core::Stats, counters: &Counters) -> Stats {
    let mut numbers = named! {
        stats, number;
        keys max_keys capacity_bytes max_capacity_bytes usable_bytes used_bytes index_bytes
        cache_bytes segments free_segments gets hits cache_hits puts put_bytes deletes expired evicted
        evicted_for_memory commits device_reads device_read_bytes device_writes device_write_bytes flushes
        io_errors relocated_bytes checkpoints devices retired_segments discarded_bytes direct_io writable
        order_bytes snapshots snapshot_held_bytes snapshot_memory_bytes snapshots_ended transactions conflicts
        clustered_bytes
    };
    numbers.extend(of_server(counters));
    let mut texts = named! { stats, ToString::to_string; backend durability mode };
    texts.push(("version".to_owned(), env!("CARGO_PKG_VERSION").to_owned()));
    Stats { numbers, texts }
}

fn of_server(counters: &Counters) -> Vec<(String, u64)> {
    let workers = || counters.tallies().map(|tally| &tally.latencies);
    let errors = workers().flat_map(|one| Code::ALL.iter().map(|&code| one.faults(code))).sum();
    let mut figures = vec![
        ("uptime_ms".to_owned(), counters.uptime().as_millis() as u64),
        ("open_connections".to_owned(), counters.total(Counter::OpenConnections)),
        ("request_errors".to_owned(), errors),
    ];
    for (operation, name) in Operation::ALL {
        for bucket in 0..BUCKETS {
            let histograms =
                workers().flat_map(|one| SERVICES.map(|service| one.histogram(service, operation)));
            let count = histograms.map(|histogram| histogram.buckets[bucket].load(Relaxed)).sum();
            if count > 0 {
                let limit =
                    limit(bucket).map_or("longer".into(), |time| format!("{}us", time.as_micros()));
                figures.push((format!("latency_{name}_{limit}"), count));
            }
        }
    }
    figures
}
