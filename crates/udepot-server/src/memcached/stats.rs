//! The reply to `stats`: memcached's names where they apply, then ours.

use std::fmt::Display;
use std::time::SystemTime;

use bytes::BytesMut;
use udepot_core::Stats;
use udepot_proto::memcached::Reply;

use super::VERSION;
use crate::config::MAX_CONNECTIONS;
use crate::counters::{Counter, Counters};

pub(super) fn encode(counters: &Counters, store: &Stats, output: &mut BytesMut) {
    let mut stat = |name, value: &dyn Display| Reply::Stat(name, &value.to_string()).encode(output);
    stat("pid", &std::process::id());
    stat("uptime", &counters.uptime().as_secs());
    stat("time", &SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
    stat("version", &VERSION);
    stat("pointer_size", &usize::BITS);
    stat("threads", &counters.workers());
    stat("max_connections", &MAX_CONNECTIONS);
    for (name, counter) in [
        ("curr_connections", Counter::OpenConnections),
        ("total_connections", Counter::TotalConnections),
        ("rejected_connections", Counter::RejectedConnections),
        ("cmd_get", Counter::Gets),
        ("cmd_set", Counter::Puts),
        ("get_hits", Counter::GetHits),
        ("get_misses", Counter::GetMisses),
        ("delete_hits", Counter::DeleteHits),
        ("delete_misses", Counter::DeleteMisses),
        ("cas_hits", Counter::CasHits),
        ("cas_misses", Counter::CasMisses),
        ("cas_badval", Counter::CasConflicts),
        ("store_too_large", Counter::TooLarge),
        ("store_no_memory", Counter::Full),
        ("bytes_read", Counter::BytesRead),
        ("bytes_written", Counter::BytesWritten),
    ] {
        stat(name, &counters.total(counter));
    }
    stat("limit_maxbytes", &store.usable_bytes);
    stat("bytes", &store.used_bytes);
    stat("curr_items", &store.keys);
    stat("hash_bytes", &store.index_bytes);
    stat("evictions", &0);

    let spread = (0..counters.workers())
        .map(|worker| counters.of(worker).get(Counter::OpenConnections).to_string());
    stat("udepot_version", &env!("CARGO_PKG_VERSION"));
    stat("udepot_backend", &store.backend);
    stat("udepot_direct_io", &u8::from(store.direct_io));
    stat("udepot_durability", &store.durability);
    stat("udepot_writable", &u8::from(store.writable));
    stat("udepot_errors", &counters.total(Counter::Failures));
    stat("udepot_thread_connections", &spread.collect::<Vec<_>>().join(","));
    stat("udepot_capacity_bytes", &store.capacity_bytes);
    stat("udepot_max_keys", &store.max_keys);
    stat("udepot_segments", &store.segments);
    stat("udepot_free_segments", &store.free_segments);
    stat("udepot_expired", &store.expired);
    stat("udepot_device_reads", &store.device_reads);
    stat("udepot_device_read_bytes", &store.device_read_bytes);
    stat("udepot_device_writes", &store.device_writes);
    stat("udepot_device_write_bytes", &store.device_write_bytes);
    stat("udepot_commits", &store.commits);
    stat("udepot_flushes", &store.flushes);
    stat("udepot_relocated_bytes", &store.relocated_bytes);
    stat("udepot_checkpoints", &store.checkpoints);
}
