//! Which operations a load makes, and on which keys.

use rand::Rng;
use rand::rngs::SmallRng;
use rand_distr::{Distribution, Zipf};
use serde::{Deserialize, Serialize};

/// YCSB's.
const ZIPF_EXPONENT: f64 = 0.99;
/// A prime above any count of keys, so that multiplying by it permutes them.
const SCATTER: u128 = (1 << 61) - 1;

/// A kind of load.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Work {
    /// GETs of keys that were never put.
    Miss,
    /// GETs of this many random keys in each call.
    Many(usize),
    /// GETs of keys that are there, and writes.
    Mix {
        /// The share of operations that are GETs.
        reads: f64,
        /// What the others are.
        write: Write,
        /// Which of the keys each takes.
        choice: Choice,
    },
}

/// A kind of write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Write {
    /// A PUT of the next new key.
    Insert,
    /// A PUT of a key that is there.
    Overwrite,
    /// A GET and then a PUT of one key.
    Modify,
}

/// A distribution of keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Choice {
    /// All alike.
    Uniform,
    /// Zipf's, with the popular keys scattered among the others.
    Zipf,
    /// Zipf's, with the newest key the most popular.
    Latest,
}

impl Work {
    /// GETs of random keys.
    pub const GET: Self = Self::Mix { reads: 1.0, write: Write::Insert, choice: Choice::Uniform };
    /// PUTs of new keys.
    pub const INSERT: Self =
        Self::Mix { reads: 0.0, write: Write::Insert, choice: Choice::Uniform };

    /// PUTs of keys that are there.
    pub const fn overwrite(choice: Choice) -> Self {
        Self::Mix { reads: 0.0, write: Write::Overwrite, choice }
    }
}

pub(crate) struct Chooser {
    choice: Choice,
    zipf: Zipf<f64>,
}

impl Chooser {
    pub(crate) fn new(choice: Choice, keys: u64) -> Self {
        Self { choice, zipf: Zipf::new(keys.max(1) as f64, ZIPF_EXPONENT).expect("it is valid") }
    }

    /// A number below `keys`, which is no less than at the start.
    #[inline]
    pub(crate) fn choose(&self, random: &mut SmallRng, keys: u64) -> u64 {
        let mut rank = || (self.zipf.sample(random) as u64).min(keys);
        match self.choice {
            Choice::Zipf => (u128::from(rank()) * SCATTER % u128::from(keys)) as u64,
            Choice::Latest => keys - rank(),
            Choice::Uniform => random.random_range(0..keys),
        }
    }
}

#[test]
fn each_choice_favours_the_keys_that_it_should() {
    use rand::SeedableRng;

    let counts = |choice| {
        let (chooser, mut random) = (Chooser::new(choice, 100), SmallRng::seed_from_u64(1));
        let mut counts = [0; 100];
        (0..100_000).for_each(|_| counts[chooser.choose(&mut random, 100) as usize] += 1);
        counts
    };
    assert!(counts(Choice::Uniform).iter().all(|count| (850..1150).contains(count)));
    // The first of 100 ranks has 18.9% of the weight, and the last 0.2%.
    assert!((18_400..19_400).contains(&counts(Choice::Latest)[99]));
    let zipf = counts(Choice::Zipf);
    assert!((18_400..19_400).contains(zipf.iter().max().unwrap()));
    assert!(zipf.iter().all(|&count| count > 100));
}
