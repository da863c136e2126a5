//! The page for Prometheus. A pool's name is the only text of users in a label.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use udepot_core::Stats;
use udepot_core::metric::{METRICS, Metric, MetricKind};
use udepot_proto::command::Code;

use super::cluster::ClusterMetrics;
use super::pools::PoolMetrics;
use crate::counters::{Counter, Counters};
use crate::latencies::{BUCKETS, Operation, SERVICES, limit};

pub(super) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// `served` is `None` unless the store is being served.
pub(super) fn page(
    counters: Arc<Counters>,
    served: Option<(Stats, PoolMetrics)>,
    cluster: Option<ClusterMetrics>,
) -> String {
    let (stats, pools) = served.unzip();
    let (mut registry, mut page) = (Registry::with_prefix("udepot"), String::new());
    let is_ready = stats.as_ref().is_some_and(|stats| stats.writable)
        && cluster.as_ref().is_none_or(ClusterMetrics::is_ready);
    registry.register_collector(Box::new(Snapshot { counters, stats, is_ready }));
    cluster.into_iter().for_each(|cluster| registry.register_collector(Box::new(cluster)));
    pools.into_iter().for_each(|pools| registry.register_collector(Box::new(pools)));
    prometheus_client::encoding::text::encode(&mut page, &registry).expect("a string takes all");
    page
}

struct Snapshot {
    counters: Arc<Counters>,
    stats: Option<Stats>,
    is_ready: bool,
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stats.fmt(formatter)
    }
}

pub(super) fn single(
    encoder: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    metric: impl EncodeMetric,
) -> fmt::Result {
    metric.encode(encoder.encode_descriptor(name, help, None, metric.metric_type())?)
}

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let (encoder, counters) = (&mut encoder, &self.counters);
        for (name, help, value) in [
            ("ready", "Whether the store is served and takes writes.", self.is_ready.into()),
            ("uptime_seconds", "The time since the server started.", counters.uptime().as_secs()),
            (
                "open_connections",
                "Clients that are connected.",
                counters.total(Counter::OpenConnections),
            ),
        ] {
            single(encoder, name, help, ConstGauge::new(value as i64))?;
        }
        for (name, help, counter) in [
            ("accepted_connections", "Clients that have connected.", Counter::TotalConnections),
            ("rejected_connections", "Clients over the limit.", Counter::RejectedConnections),
            ("idle_disconnections", "Clients cut off as silent.", Counter::IdleKicks),
            (
                "slow_disconnections",
                "Clients cut off for the memory they held.",
                Counter::SlowKicks,
            ),
            ("failed_logins", "Tokens and passwords that were refused.", Counter::FailedLogins),
            ("received_bytes", "Bytes of requests.", Counter::BytesRead),
            ("sent_bytes", "Bytes of replies.", Counter::BytesWritten),
        ] {
            single(encoder, name, help, ConstCounter::new(counters.total(counter)))?;
        }
        requests(encoder, counters)?;
        self.stats.iter().try_for_each(|stats| store(encoder, stats))
    }
}

fn requests(encoder: &mut DescriptorEncoder<'_>, counters: &Counters) -> fmt::Result {
    let workers = || counters.tallies().map(|tally| &tally.latencies);
    let help = "The time from a command's start to its outcome.";
    let mut family =
        encoder.encode_descriptor("request_duration_seconds", help, None, MetricType::Histogram)?;
    for service in SERVICES {
        for (operation, name) in Operation::ALL {
            let histograms = || workers().map(|latencies| latencies.histogram(service, operation));
            let buckets: [_; BUCKETS] = std::array::from_fn(|bucket| {
                let count = histograms().map(|one| one.buckets[bucket].load(Relaxed)).sum::<u64>();
                (limit(bucket).map_or(f64::INFINITY, |limit| limit.as_secs_f64()), count)
            });
            let count = buckets.iter().map(|(_, count)| count).sum();
            let seconds = histograms().map(|one| one.nanoseconds.load(Relaxed) as f64 / 1e9).sum();
            let labels = [("protocol", service.name()), ("operation", name)];
            family
                .encode_family(&labels)?
                .encode_histogram::<NoLabelSet>(seconds, count, &buckets, None)?;
        }
    }
    let help = "Requests that were refused or failed.";
    let mut family =
        encoder.encode_descriptor("request_errors", help, None, MetricType::Counter)?;
    Code::ALL.iter().try_for_each(|&code| {
        let count = workers().map(|latencies| latencies.faults(code)).sum::<u64>();
        ConstCounter::new(count).encode(family.encode_family(&[("code", code.name())])?)
    })
}

fn store(encoder: &mut DescriptorEncoder<'_>, stats: &Stats) -> fmt::Result {
    let words = [stats.backend.to_string(), stats.durability.to_string(), stats.mode.to_string()];
    let [backend, durability, mode] = words.each_ref().map(String::as_str);
    let labels = [
        ("version", env!("CARGO_PKG_VERSION")),
        ("backend", backend),
        ("durability", durability),
        ("mode", mode),
    ];
    encoder
        .encode_descriptor("server", "How the server runs.", None, MetricType::Info)?
        .encode_info(&labels)?;
    for &Metric { name, help, kind, read } in METRICS {
        match kind {
            MetricKind::Gauge => single(encoder, name, help, ConstGauge::new(read(stats) as i64))?,
            MetricKind::Counter => single(encoder, name, help, ConstCounter::new(read(stats)))?,
        }
    }
    let ratio = if stats.put_bytes > 0 {
        stats.device_write_bytes as f64 / stats.put_bytes as f64
    } else {
        0.0
    };
    single(
        encoder,
        "write_amplification",
        "Bytes written to the device for each byte put, since the start.",
        ConstGauge::new(ratio),
    )
}
