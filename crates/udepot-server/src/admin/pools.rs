//! The metrics of single pools.
//!
//! A store can have 65,536 pools, and Prometheus pays for each series. So a page has the series of
//! [`MAX_LISTED`] pools: first those that are near their quota, and then the largest.

use std::cmp::Reverse;
use std::fmt;

use foldhash::HashSet;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use udepot_core::PoolInfo;

use crate::auth::{Need, Pass, Right};
use crate::counters::Counters;
use crate::pool_requests::ACCESSES;

const MAX_LISTED: usize = 100;

/// A name, its help, and the value that a pool has, if any.
type Gauge = (&'static str, &'static str, fn(&PoolInfo) -> Option<u64>);

const GAUGES: [Gauge; 3] = [
    ("pool_keys", "Keys in the pool.", |pool| Some(pool.keys)),
    ("pool_used_bytes", "What counts against the pool's quota.", |pool| Some(pool.bytes)),
    ("pool_quota_bytes", "The pool's quota.", |pool| pool.quota_bytes),
];

#[derive(Debug)]
pub(super) struct PoolMetrics {
    /// How many pools the token may read.
    visible: usize,
    /// Each listed pool, with its requests.
    listed: Vec<(PoolInfo, [u64; ACCESSES.len()])>,
}

fn is_near_quota(pool: &PoolInfo) -> bool {
    pool.quota_bytes.is_some_and(|quota| pool.bytes >= quota - quota / 5)
}

impl PoolMetrics {
    /// Chooses among all of the store's `pools`. A pool's name is not for a token that may not read it.
    pub(super) fn new(mut pools: Vec<PoolInfo>, counters: &Counters, pass: &Pass) -> Self {
        let names: HashSet<_> = pools.iter().map(|pool| pool.name.as_bytes()).collect();
        counters.tallies().for_each(|tally| tally.pools.retain(|name| names.contains(name)));
        pools.retain(|pool| pass.allows(Need::Pool(Right::Read, pool.name.as_bytes())));
        pools.sort_by_key(|pool| Reverse((is_near_quota(pool), pool.bytes)));
        let with_requests = |pool: PoolInfo| {
            let counts = counters.tallies().map(|tally| tally.pools.of(pool.name.as_bytes()));
            let requests = counts.fold([0, 0], |sum, one| [sum[0] + one[0], sum[1] + one[1]]);
            (pool, requests)
        };
        Self {
            visible: pools.len(),
            listed: pools.into_iter().take(MAX_LISTED).map(with_requests).collect(),
        }
    }
}

impl Collector for PoolMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let help = "Pools, whether or not they have series of their own.";
        ConstGauge::new(self.visible as i64).encode(encoder.encode_descriptor(
            "pools",
            help,
            None,
            MetricType::Gauge,
        )?)?;
        for (name, help, read) in GAUGES {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (pool, value) in
                self.listed.iter().filter_map(|(pool, _)| Some((pool, read(pool)?)))
            {
                ConstGauge::new(value as f64)
                    .encode(family.encode_family(&[("pool", &*pool.name)])?)?;
            }
        }
        let help = "Requests on the pool's keys.";
        let mut family =
            encoder.encode_descriptor("pool_requests", help, None, MetricType::Counter)?;
        for (pool, requests) in &self.listed {
            for (access, &count) in ACCESSES.into_iter().zip(requests) {
                let labels = [("pool", &*pool.name), ("access", access)];
                ConstCounter::new(count).encode(family.encode_family(&labels)?)?;
            }
        }
        Ok(())
    }
}
