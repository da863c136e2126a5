//! `stats`: memcached's names where they apply, then ours.

use std::fmt::Display;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use nix::sys::resource::{UsageWho, getrusage};
use udepot_core::{Mode, Stats};
use udepot_proto::memcached::Topic;

use super::VERSION;
use super::record::{Recorder, Shared};
use crate::counters::{Counter, Counters};
use crate::opening::max_downtime;
use crate::{Endpoint, Service};

type Sink<'a> = dyn FnMut(&str, &dyn Display) + 'a;

/// Gives `send` each name and value. There are no slab classes to tell of.
pub(super) fn carry_out(recorder: &Recorder, topic: Topic, send: &mut dyn FnMut(&str, &str)) {
    let (Recorder { executor, shared }, counters) = (recorder, recorder.executor.counters());
    let stat: &mut Sink<'_> = &mut |name, value| send(name, &value.to_string());
    match topic {
        Topic::General => general(shared, counters, &executor.stats(), stat),
        Topic::Settings => settings(shared, counters, &executor.stats(), stat),
        Topic::Slabs => {
            ["active_slabs", "total_malloced"].into_iter().for_each(|name| stat(name, &0))
        }
        Topic::Sizes => stat("sizes_status", &"disabled"),
        Topic::Reset => {
            counters.reset();
            shared.prefixes.reset();
            shared.evictions_before.store(executor.stats().evicted, Relaxed);
        }
        Topic::Detail(is_on) => shared.prefixes.is_on.store(is_on, Relaxed),
        Topic::DetailDump => stat("detailed", &shared.prefixes.dump()),
        _ => {}
    }
}

fn settings(shared: &Shared, counters: &Counters, store: &Stats, stat: &mut Sink<'_>) {
    let endpoints = || {
        shared
            .config
            .listeners
            .iter()
            .filter(|one| one.service == Service::Memcached)
            .map(|one| &one.endpoint)
    };
    let tcp = endpoints()
        .find_map(|one| if let Endpoint::Tcp(address) = one { Some(address) } else { None });
    let unix = endpoints().find(|one| matches!(one, Endpoint::Unix { .. }));
    stat("maxbytes", &store.usable_bytes);
    let (limits, rules) = (&shared.config.limits, &shared.config.memcached);
    stat("maxconns", &limits.connections);
    stat("tcp_backlog", &limits.backlog);
    stat("tcpport", &tcp.map_or(0, |address| address.port()));
    stat("udpport", &0);
    stat("inter", &tcp.map_or("NULL".into(), |address| address.ip().to_string()));
    stat("evictions", &if store.mode == Mode::Cache { "on" } else { "off" });
    stat("domain_socket", &unix.map_or("NULL".into(), Endpoint::to_string));
    stat("num_threads", &counters.workers());
    stat("stat_key_prefix", &":");
    stat("detail_enabled", &if shared.prefixes.is_on.load(Relaxed) { "yes" } else { "no" });
    let protocol = match (rules.text, rules.binary) {
        (true, false) => "ascii",
        (false, true) => "binary",
        _ => "auto-negotiate",
    };
    stat("binding_protocol", &protocol);
    stat("item_size_max", &limits.value_bytes);
    stat("idle_timeout", &limits.idle.unwrap_or_default().as_secs());
    stat("udepot_max_downtime", &max_downtime(&shared.config).unwrap_or_default().as_secs_f64());
    for (name, is_on) in [
        ("cas_enabled", rules.cas),
        ("flush_enabled", rules.flush),
        ("shutdown_command", rules.shutdown),
        ("auth_enabled_sasl", rules.sasl_users.is_some() || shared.config.tokens.is_some()),
        ("auth_enabled_ascii", rules.text_users.is_some() || shared.config.tokens.is_some()),
        ("ssl_enabled", shared.config.tls.is_some()),
        ("lru_crawler", false),
    ] {
        stat(name, &if is_on { "yes" } else { "no" });
    }
}

fn general(shared: &Shared, counters: &Counters, store: &Stats, stat: &mut Sink<'_>) {
    stat("pid", &std::process::id());
    stat("uptime", &counters.uptime().as_secs());
    stat("time", &SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
    stat("version", &VERSION);
    stat("pointer_size", &usize::BITS);
    if let Ok(usage) = getrusage(UsageWho::RUSAGE_SELF) {
        for (name, time) in
            [("rusage_user", usage.user_time()), ("rusage_system", usage.system_time())]
        {
            stat(name, &format_args!("{}.{:06}", time.tv_sec(), time.tv_usec()));
        }
    }
    stat("threads", &counters.workers());
    stat("max_connections", &shared.config.limits.connections);
    for (name, counter) in [
        ("curr_connections", Counter::OpenConnections),
        ("total_connections", Counter::TotalConnections),
        ("rejected_connections", Counter::RejectedConnections),
        ("idle_kicks", Counter::IdleKicks),
        ("auth_cmds", Counter::Logins),
        ("auth_errors", Counter::FailedLogins),
        ("cmd_set", Counter::Puts),
        ("cmd_flush", Counter::Flushes),
        ("cmd_meta", Counter::Metas),
        ("get_hits", Counter::GetHits),
        ("get_misses", Counter::GetMisses),
        ("delete_hits", Counter::DeleteHits),
        ("delete_misses", Counter::DeleteMisses),
        ("incr_hits", Counter::IncrHits),
        ("incr_misses", Counter::IncrMisses),
        ("decr_hits", Counter::DecrHits),
        ("decr_misses", Counter::DecrMisses),
        ("touch_hits", Counter::TouchHits),
        ("touch_misses", Counter::TouchMisses),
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
    for (name, parts) in [
        ("cmd_get", [Counter::GetHits, Counter::GetMisses]),
        ("cmd_touch", [Counter::TouchHits, Counter::TouchMisses]),
        ("total_items", [Counter::Stored, Counter::CasHits]),
    ] {
        stat(name, &parts.map(|part| counters.total(part)).iter().sum::<u64>());
    }
    stat("accepting_conns", &1);
    stat("limit_maxbytes", &store.usable_bytes);
    stat("bytes", &store.used_bytes);
    stat("curr_items", &store.keys);
    stat("hash_bytes", &store.index_bytes);
    stat("evictions", &store.evicted.saturating_sub(shared.evictions_before.load(Relaxed)));

    let spread = (0..counters.workers())
        .map(|worker| counters.of(worker).get(Counter::OpenConnections).to_string());
    stat("udepot_version", &env!("CARGO_PKG_VERSION"));
    stat("udepot_backend", &store.backend);
    stat("udepot_direct_io", &u8::from(store.direct_io));
    stat("udepot_durability", &store.durability);
    stat("udepot_mode", &store.mode);
    stat("udepot_evicted_for_memory", &store.evicted_for_memory);
    stat("udepot_slow_kicks", &counters.total(Counter::SlowKicks));
    stat("udepot_read_cache_bytes", &store.cache_bytes);
    stat("udepot_read_cache_hits", &store.cache_hits);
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
