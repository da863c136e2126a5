//! Reports a store's statistics through the `metrics` crate.

use std::cell::Cell;

use metrics::{Counter, Gauge};

use crate::Stats;
use crate::metric::{METRICS, Metric, MetricKind};

/// The recorder's handles for one store's metrics.
///
/// They are registered on the thread that opens the store. The maintenance thread then only sets
/// them, so a recorder's locks cannot hold up maintenance.
pub(super) struct Exporter(Vec<(&'static Metric, Series)>);

enum Series {
    Gauge(Gauge),
    /// With the count that was last reported. A store counts from zero at each opening, so the
    /// counter is given differences.
    Counter(Counter, Cell<u64>),
}

impl Exporter {
    pub(super) fn new(store: &str) -> Self {
        let labels = [("store", store.to_owned())];
        let register = |&Metric { name, help, kind, .. }: &Metric| match kind {
            MetricKind::Gauge => {
                let name = format!("udepot_{name}");
                metrics::describe_gauge!(name.clone(), help);
                Series::Gauge(metrics::gauge!(name, &labels))
            }
            MetricKind::Counter => {
                let name = format!("udepot_{name}_total");
                metrics::describe_counter!(name.clone(), help);
                Series::Counter(metrics::counter!(name, &labels), Cell::new(0))
            }
        };
        Self(METRICS.iter().map(|metric| (metric, register(metric))).collect())
    }

    pub(super) fn report(&self, stats: &Stats) {
        for (metric, series) in &self.0 {
            let value = (metric.read)(stats);
            match series {
                Series::Gauge(gauge) => gauge.set(value as f64),
                Series::Counter(counter, reported) => {
                    counter.increment(value.saturating_sub(reported.replace(value)));
                }
            }
        }
    }
}
