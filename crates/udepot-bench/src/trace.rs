//! Requests to a cache, and what exact LRU makes of them. A miss is followed by a set.

use lru::LruCache;
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use rand_distr::{Distribution, Normal, Zipf};
use udepot_core::MAX_RECORD_VALUE_BYTES;
use udepot_load::dataset::KEY_BYTES;

const ZIPF_EXPONENT: f64 = 0.9;
const ZIPF_VALUE_BYTES: u32 = 4096;
/// The generalised Pareto distribution of sizes, from DIDACache's section 5.3.
const PARETO_SCALE: f64 = 214.4766;
const PARETO_SHAPE: f64 = 0.348238;
/// The paper gives neither the deviation of its normal popularity nor how fast the mean moves. With
/// these, exact LRU comes near both of its hit ratios: see the test.
const DEVIATION_SHARE: f64 = 0.017;
const REQUESTS_PER_STEP: f64 = 22.0;

pub(crate) struct Trace {
    /// Each key's.
    pub(crate) value_bytes: Vec<u32>,
    pub(crate) requests: Vec<u32>,
    /// How many of those only warm the cache.
    pub(crate) warming: usize,
}

impl Trace {
    /// Keys and values of `data_bytes`. A cache of a tenth of that turns over three times in each half.
    pub(crate) fn zipf(data_bytes: u64) -> Self {
        let keys = data_bytes as usize / (KEY_BYTES + ZIPF_VALUE_BYTES as usize);
        let ranks = Zipf::new(keys as f64, ZIPF_EXPONENT)
            .expect("it is valid")
            .sample_iter(SmallRng::seed_from_u64(1));
        let requests = ranks.map(|rank| rank as u32 - 1).take(2 * keys).collect();
        Self { value_bytes: vec![ZIPF_VALUE_BYTES; keys], requests, warming: keys }
    }

    /// The same for DIDACache's. It starts with one request for each key that the mean has passed, which
    /// fills such a cache, and then goes on for `length` times the keys.
    pub(crate) fn didacache(data_bytes: u64, length: f64) -> Self {
        let keys = data_bytes as f64 / (KEY_BYTES as f64 + PARETO_SCALE / (1.0 - PARETO_SHAPE));
        let mut random = SmallRng::seed_from_u64(2);
        let size =
            |share: f64| PARETO_SCALE / PARETO_SHAPE * ((1.0 - share).powf(-PARETO_SHAPE) - 1.0);
        let value_bytes = (0..keys as usize)
            .map(|_| (size(random.random()) as u32).clamp(1, MAX_RECORD_VALUE_BYTES as u32))
            .collect();
        let (start, steps) = (keys / 8.0, (length * keys) as usize);
        let spread =
            Normal::new(start, DEVIATION_SHARE * keys).expect("it is valid").sample_iter(random);
        let moving =
            spread.zip(0..steps).map(|(key, step)| (key + step as f64 / REQUESTS_PER_STEP) as u32);
        let requests = (0..start as u32).chain(moving).collect();
        Self { value_bytes, requests, warming: start as usize + steps / 3 }
    }

    /// The share of counted requests that hit, if an item takes only its key and its value.
    pub(crate) fn exact_lru(&self, capacity_bytes: u64) -> f64 {
        let (mut held, mut held_bytes, mut hits) = (LruCache::unbounded(), 0, 0);
        for (place, &key) in self.requests.iter().enumerate() {
            let bytes = KEY_BYTES as u64 + u64::from(self.value_bytes[key as usize]);
            match held.put(key, bytes) {
                Some(_) => hits += usize::from(place >= self.warming),
                None => held_bytes += bytes,
            }
            while held_bytes > capacity_bytes {
                held_bytes -= held.pop_lru().expect("it holds bytes").1;
            }
        }
        hits as f64 / (self.requests.len() - self.warming) as f64
    }
}

#[test]
fn exact_lru_comes_near_the_hit_ratios_of_didacache() {
    let trace = Trace::didacache(50 << 20, 2.0);
    for (percent, papers) in [(5, 0.765), (12, 0.948)] {
        let hits = trace.exact_lru((50 << 20) * percent / 100);
        assert!((hits - papers).abs() < 0.03, "{hits} at {percent}%");
    }
}
