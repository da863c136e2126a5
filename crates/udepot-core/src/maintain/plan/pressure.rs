//! How many free segments a cache needs, by the queueing model of *DIDACache* (Shen, Chen, Jia and
//! Shao, FAST 2017). Writers take segments at a rate λ, and the cleaner frees them at a rate μ. So
//! the cleaner is λ / (μ - λ) segments behind on average, and with that many in reserve writers
//! seldom wait.

/// The write rate is a mean over about this long.
const WINDOW_MS: f64 = 1000.0;
/// The time to free a segment is a mean over about this many passes.
const WINDOW_PASSES: f64 = 16.0;
/// Copying may keep the cleaner busy for this share of the time.
const COPYING_UTILISATION: f64 = 0.25;
/// Bounds on the live share of a segment that is copied. Below the first bound copying always pays,
/// and adds at most a fifth to the writes. Above the second bound it never pays.
pub(super) const LIVE_SHARES: [f64; 2] = [1.0 / 6.0, 0.75];
/// One segment's share of padding differs from the mean share by about this much.
const PADDING_SPREAD: f64 = 0.1;

/// The thresholds of a cache's cleaner, counted in free segments beyond the reserve.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Watermarks {
    /// With fewer free segments than this, the cleaner spends no time on saving records.
    pub(super) low: i64,
    /// With fewer free segments than this, the cleaner works.
    pub(super) high: i64,
}

#[derive(Default)]
pub(super) struct Gauge {
    /// The rate λ at which writers take segments.
    segments_per_ms: f64,
    /// The part of that rate which is padding.
    padding_per_ms: f64,
    /// `busy_ms / passes` is the time to free one segment, which is 1 / μ.
    busy_ms: f64,
    passes: f64,
}

impl Gauge {
    pub(super) fn note_writes(&mut self, [segments, padding]: [f64; 2], elapsed_ms: f64) {
        let mean = |before: f64, more: f64| (before * WINDOW_MS + more) / (WINDOW_MS + elapsed_ms);
        self.segments_per_ms = mean(self.segments_per_ms, segments);
        self.padding_per_ms = mean(self.padding_per_ms, padding);
    }

    /// Records the time of a pass over a segment, or of other work that freeing a segment takes.
    pub(super) fn note_work(&mut self, elapsed_ms: f64, is_pass: bool) {
        let kept = if is_pass { 1.0 - 1.0 / WINDOW_PASSES } else { 1.0 };
        self.busy_ms = self.busy_ms * kept + elapsed_ms;
        self.passes = self.passes * kept + f64::from(is_pass);
    }

    fn utilisation(&self) -> f64 {
        self.segments_per_ms * self.busy_ms / self.passes.max(1.0)
    }

    /// The largest live share at which a segment is still copied. Copying frees only the rest of
    /// the segment, and so lowers μ. Packing away the padding of lone writes is worth more time,
    /// since it is done once and can multiply what the cache holds.
    pub(super) fn live_share(&self) -> f64 {
        let packed = 1.0 - self.padding_per_ms / self.segments_per_ms;
        let repacks = packed <= LIVE_SHARES[1] && self.utilisation() < 1.0 - packed;
        let affordable = 1.0 - self.utilisation() / COPYING_UTILISATION;
        affordable
            .max(if repacks { packed + PADDING_SPREAD } else { 0.0 })
            .clamp(LIVE_SHARES[0], LIVE_SHARES[1])
    }

    /// The watermarks for a cache of so many `segments`. They are bounded, since a cleaner that
    /// cannot keep up gains nothing from a large reserve.
    pub(super) fn watermarks(&self, segments: u32) -> Watermarks {
        let utilisation = self.utilisation();
        let owed = utilisation / (1.0 - utilisation).max(0.0);
        let low = (owed as i64).min((segments / 32).clamp(1, 64).into());
        Watermarks { low, high: low + 1 + i64::from(segments / 256).min(8) }
    }
}

#[test]
fn the_watermarks_rise_with_the_write_rate_and_fall_again() {
    let mut gauge = Gauge::default();
    for _ in 0..100 {
        gauge.note_work(8.0, true);
        gauge.note_work(2.0, false);
    }
    let mut low_at = |segments_per_second: f64| {
        (0..1000).for_each(|_| gauge.note_writes([segments_per_second / 10.0, 0.0], 100.0));
        gauge.watermarks(1024).low
    };
    assert_eq!(
        [0.0, 40.0, 60.0, 82.0, 91.0, 200.0, 10.0].map(&mut low_at),
        [0, 0, 1, 4, 10, 32, 0]
    );
}

#[test]
fn less_is_copied_as_writes_quicken_except_for_padding() {
    let percent = |segments_per_second: f64, padding: f64| {
        let mut gauge = Gauge::default();
        gauge.note_work(10.0, true);
        (0..100).for_each(|_| {
            gauge.note_writes([segments_per_second, segments_per_second * padding], 1000.0)
        });
        (100.0 * gauge.live_share()).round()
    };
    assert_eq!([0.0, 5.0, 15.0, 30.0].map(|rate| percent(rate, 0.02)), [75.0, 75.0, 40.0, 17.0]);
    assert_eq!([30.0, 60.0].map(|rate| percent(rate, 0.5)), [60.0, 17.0]);
}
