//! The source of every choice.

/// Takes its choices from a tape while that lasts, so that a fuzzer can steer, and then from a seed.
pub(crate) struct Dice {
    tape: std::vec::IntoIter<u8>,
    random: fastrand::Rng,
}

impl Dice {
    pub(crate) fn new(seed: u64, tape: Vec<u8>) -> Self {
        Self { tape: tape.into_iter(), random: fastrand::Rng::with_seed(seed) }
    }

    pub(crate) fn below(&mut self, limit: usize) -> usize {
        let fine = self.random.u32(..);
        let fraction = self.tape.next().map_or(fine, |byte| u32::from(byte) << 24 | fine >> 8);
        ((u64::from(fraction) * limit as u64) >> 32) as usize
    }

    /// True once in `odds` times, and never if that is zero.
    pub(crate) fn one_in(&mut self, odds: usize) -> bool {
        odds != 0 && self.below(odds) == odds - 1
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub(crate) fn word(&mut self) -> u64 {
        self.random.u64(..)
    }
}
