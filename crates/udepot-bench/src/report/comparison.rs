//! One kind of work, done by several contenders, summed up over the rounds.

use serde::Serialize;
use udepot_load::{PERCENTILES, Sample};

use crate::statistics::Spread;

/// Each contender's samples, one for each round. The last contender is the baseline.
pub(crate) struct Comparison {
    work: String,
    contenders: Vec<(String, Vec<Sample>)>,
}

#[derive(Serialize)]
pub(super) struct Summary {
    pub(super) work: String,
    pub(super) baseline: String,
    pub(super) contenders: Vec<Contender>,
}

#[derive(Serialize)]
pub(super) struct Contender {
    pub(super) name: String,
    pub(super) operations_per_second: Spread,
    pub(super) ratio_to_baseline: Spread,
    pub(super) cpu_us_per_operation: Spread,
    pub(super) user_us_per_operation: Option<Spread>,
    pub(super) latency_us: [Option<Spread>; PERCENTILES.len()],
    pub(super) io_bytes: Option<Spread>,
    pub(super) disk_reads_per_operation: Option<Spread>,
    rounds: Vec<Sample>,
}

impl Comparison {
    pub(crate) fn new(work: &str) -> Self {
        Self { work: work.to_owned(), contenders: Vec::new() }
    }

    pub(crate) fn record(&mut self, contender: &str, sample: Sample) {
        match self.contenders.iter_mut().find(|(name, _)| name == contender) {
            Some((_, samples)) => samples.push(sample),
            None => self.contenders.push((contender.to_owned(), vec![sample])),
        }
    }

    fn samples(&self, contender: &str) -> &[Sample] {
        &self.contenders.iter().find(|(name, _)| name == contender).expect("the contender ran").1
    }

    pub(crate) fn spread(&self, contender: &str, figure: impl Fn(&Sample) -> f64) -> Spread {
        Spread::of(self.samples(contender).iter().map(figure)).expect("a contender has a sample")
    }

    /// Taken within each round, so that a drift in the machine's speed cancels.
    pub(crate) fn paired(
        &self,
        [ours, theirs]: [&str; 2],
        figure: impl Fn(&Sample, &Sample) -> f64,
    ) -> Spread {
        let (ours, theirs) = (self.samples(ours), self.samples(theirs));
        assert_eq!(ours.len(), theirs.len(), "every contender runs in every round");
        let figures = ours.iter().zip(theirs).map(|(ours, theirs)| figure(ours, theirs));
        Spread::of(figures).expect("a contender has a sample")
    }

    pub(crate) fn ratio_of(&self, pair: [&str; 2], figure: impl Fn(&Sample) -> f64) -> Spread {
        self.paired(pair, |ours, theirs| figure(ours) / figure(theirs))
    }

    /// Of the rates.
    pub(crate) fn ratio(&self, ours: &str, theirs: &str) -> Spread {
        self.ratio_of([ours, theirs], Sample::rate)
    }

    /// The ratio to the fastest contender whose name starts with `family`.
    pub(crate) fn ratio_to_best(&self, ours: &str, family: &str) -> Spread {
        let names = self.contenders.iter().map(|(name, _)| name);
        let ratios =
            names.filter(|name| name.starts_with(family)).map(|name| self.ratio(ours, name));
        ratios.min_by(|one, other| one.median.total_cmp(&other.median)).expect("the family ran")
    }

    pub(super) fn summary(&self) -> Summary {
        let baseline = self.contenders.last().expect("there is a contender").0.clone();
        let contender = |(name, samples): &(String, Vec<Sample>)| Contender {
            name: name.clone(),
            operations_per_second: self.spread(name, Sample::rate),
            ratio_to_baseline: self.ratio(name, &baseline),
            cpu_us_per_operation: self.spread(name, Sample::cpu_us),
            user_us_per_operation: Spread::of(samples.iter().filter_map(Sample::user_us)),
            latency_us: std::array::from_fn(|rank| {
                Spread::of(samples.iter().filter_map(|sample| Some(sample.latency_us?[rank])))
            }),
            io_bytes: Spread::of(samples.iter().filter_map(|sample| sample.io_bytes)),
            disk_reads_per_operation: Spread::of(
                samples.iter().filter_map(Sample::disk_reads_each),
            ),
            rounds: samples.clone(),
        };
        let contenders = self.contenders.iter().map(contender).collect();
        Summary { work: self.work.clone(), baseline, contenders }
    }
}

#[test]
fn a_ratio_pairs_the_samples_of_one_round() {
    let sample =
        |operations| Sample { operations, seconds: 2.0, cpu_seconds: 1.0, ..Sample::default() };
    let mut comparison = Comparison::new("GET");
    for (ours, theirs) in [(100.0, 400.0), (200.0, 100.0), (400.0, 1000.0)] {
        comparison.record("ours", sample(ours));
        comparison.record("theirs, slowly", sample(theirs / 2.0));
        comparison.record("theirs", sample(theirs));
    }
    let ours = &comparison.summary().contenders[0];
    assert_eq!(ours.operations_per_second, Spread { median: 100.0, min: 50.0, max: 200.0 });
    assert_eq!(ours.ratio_to_baseline, Spread { median: 0.4, min: 0.25, max: 2.0 });
    assert_eq!(ours.cpu_us_per_operation.median, 5000.0);
    assert_eq!(comparison.ratio_to_best("ours", "theirs"), ours.ratio_to_baseline);
}
