//! The rate and the latency of one kind of request, from the counts in a server's histogram.

use serde::Serialize;

/// The server's buckets end at 2⁴ to 2²⁴ µs, and one more takes what is longer.
const POWERS: std::ops::RangeInclusive<u32> = 4..=24;

pub(super) const OPERATIONS: [&str; 10] =
    ["get", "put", "delete", "update", "batch", "range", "commit", "stream", "invoke", "other"];

/// A latency is the upper end of its bucket. It is `None` beyond the last bucket's end.
#[derive(Serialize)]
pub(super) struct Requests {
    pub(super) operation: &'static str,
    pub(super) per_second: f64,
    pub(super) p50_us: Option<u64>,
    pub(super) p99_us: Option<u64>,
    pub(super) max_us: Option<u64>,
}

impl Requests {
    /// `rise` gives how much one of the server's counts has risen in `seconds`. Returns `None` if there
    /// was no such request.
    pub(super) fn of(
        operation: &'static str,
        rise: impl Fn(&str) -> u64,
        seconds: f64,
    ) -> Option<Self> {
        let bucket = |limit: Option<u64>| {
            let name = limit.map_or("longer".into(), |us| format!("{us}us"));
            (limit, rise(&format!("latency_{operation}_{name}")))
        };
        let buckets: Vec<_> =
            POWERS.map(|power| Some(1 << power)).chain([None]).map(bucket).collect();
        let total: f64 = buckets.iter().map(|&(_, count)| count as f64).sum();
        let quantile = |share: f64| {
            let mut left = total * share;
            buckets
                .iter()
                .find(|&&(_, count)| {
                    left -= count as f64;
                    left <= 0.0
                })?
                .0
        };
        let [p50_us, p99_us, max_us] = [0.5, 0.99, 1.0].map(quantile);
        (total > 0.0).then_some(Self {
            operation,
            per_second: total / seconds,
            p50_us,
            p99_us,
            max_us,
        })
    }
}

#[test]
fn a_quantile_is_the_end_of_the_bucket_that_holds_it() {
    let rise = |name: &str| match name {
        "latency_get_16us" => 50,
        "latency_get_64us" => 48,
        "latency_get_1024us" | "latency_get_longer" => 1,
        _ => 0,
    };
    let gets = Requests::of("get", rise, 2.0).unwrap();
    assert_eq!(
        (gets.per_second, gets.p50_us, gets.p99_us, gets.max_us),
        (50.0, Some(16), Some(1024), None)
    );
    assert!(Requests::of("put", rise, 2.0).is_none());
}
