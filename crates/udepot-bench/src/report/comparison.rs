//! One kind of work, done by several contenders, summed up over the rounds.

use serde::Serialize;

use crate::sample::{PERCENTILES, Sample};
use crate::statistics::Spread;

/// Each contender's samples, one for each round, in order.
#[derive(Default)]
pub(crate) struct Rounds(Vec<(&'static str, Vec<Sample>)>);

impl Rounds {
    pub(crate) fn record(&mut self, contender: &'static str, sample: Sample) {
        match self.0.iter_mut().find(|(name, _)| *name == contender) {
            Some((_, samples)) => samples.push(sample),
            None => self.0.push((contender, vec![sample])),
        }
    }
}

#[derive(Serialize)]
pub(crate) struct Comparison {
    pub(super) work: &'static str,
    pub(super) baseline: &'static str,
    pub(super) contenders: Vec<Contender>,
}

#[derive(Serialize)]
pub(super) struct Contender {
    pub(super) name: &'static str,
    pub(super) operations_per_second: Spread,
    /// Taken within each round, so that a drift in the machine's speed cancels.
    pub(super) ratio_to_baseline: Spread,
    pub(super) cpu_us_per_operation: Spread,
    pub(super) latency_us: [Spread; PERCENTILES.len()],
    pub(super) io_bytes: Option<Spread>,
    rounds: Vec<Sample>,
}

impl Comparison {
    pub(crate) fn new(work: &'static str, rounds: Rounds, baseline: &'static str) -> Self {
        let (_, base) =
            rounds.0.iter().find(|(name, _)| *name == baseline).expect("the baseline ran");
        let contenders =
            rounds.0.iter().map(|(name, samples)| Contender::new(name, samples, base)).collect();
        Self { work, baseline, contenders }
    }
}

impl Contender {
    fn new(name: &'static str, samples: &[Sample], baseline: &[Sample]) -> Self {
        assert_eq!(samples.len(), baseline.len(), "every contender runs in every round");
        let spread = |figure: &dyn Fn(usize) -> f64| {
            Spread::of((0..samples.len()).map(figure)).expect("a contender has a sample")
        };
        Self {
            name,
            operations_per_second: spread(&|round| samples[round].rate()),
            ratio_to_baseline: spread(&|round| samples[round].rate() / baseline[round].rate()),
            cpu_us_per_operation: spread(&|round| samples[round].cpu_us_per_operation()),
            latency_us: std::array::from_fn(|rank| {
                spread(&|round| samples[round].latency_us[rank])
            }),
            io_bytes: Spread::of(samples.iter().filter_map(|sample| sample.io_bytes)),
            rounds: samples.to_vec(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_pairs_the_samples_of_one_round() {
        let sample = |operations| Sample {
            operations,
            seconds: 2.0,
            cpu_seconds: 1.0,
            latency_us: [1.0, 2.0, 3.0],
            io_bytes: None,
            disk_reads: None,
        };
        let mut rounds = Rounds::default();
        for (ours, theirs) in [(100.0, 400.0), (200.0, 100.0), (400.0, 1000.0)] {
            rounds.record("ours", sample(ours));
            rounds.record("theirs", sample(theirs));
        }
        let ours = &Comparison::new("GET", rounds, "theirs").contenders[0];
        assert_eq!(ours.operations_per_second, Spread { median: 100.0, min: 50.0, max: 200.0 });
        assert_eq!(ours.ratio_to_baseline, Spread { median: 0.4, min: 0.25, max: 2.0 });
        assert_eq!(ours.cpu_us_per_operation.median, 5000.0);
    }
}
