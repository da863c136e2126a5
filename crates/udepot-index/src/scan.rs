//! Compares the first slots of a neighbourhood at once.

use crate::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// How many slots a scan reads.
pub(crate) const GLANCE: usize = 8;

pub(crate) type Glance = [AtomicU64; GLANCE];

/// The instructions that scan a neighbourhood.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scanner {
    avx2: bool,
}

impl Scanner {
    /// The fastest scan that this processor has.
    pub fn detect() -> Self {
        #[cfg(all(target_arch = "x86_64", not(shuttle)))]
        let avx2 = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2");
        #[cfg(not(all(target_arch = "x86_64", not(shuttle))))]
        let avx2 = false;
        Self { avx2 }
    }

    /// The scan that runs on any processor.
    #[inline]
    pub fn portable() -> Self {
        Self { avx2: false }
    }

    /// Runs `body`, which is to be inlined, compiled for the instructions that go with this scan.
    #[inline(always)]
    pub(crate) fn run<T>(self, body: impl FnOnce(Self) -> T) -> T {
        #[cfg(all(target_arch = "x86_64", not(shuttle)))]
        if self.avx2 {
            #[target_feature(enable = "avx2,bmi1,bmi2")]
            fn wide<T>(body: impl FnOnce(Scanner) -> T) -> T {
                body(Scanner { avx2: true })
            }
            // SAFETY: only `detect` sets the flag, and only where the processor has all three.
            return unsafe { wide(body) };
        }
        #[inline(never)]
        fn plain<T>(body: impl FnOnce(Scanner) -> T) -> T {
            body(Scanner::portable())
        }
        plain(body)
    }

    /// Sets bit `i` where `slots[i] & mask == first + i * step`.
    #[inline(always)]
    pub(crate) fn matches(self, slots: &Glance, mask: u64, first: u64, step: u64) -> u32 {
        #[cfg(all(target_arch = "x86_64", not(shuttle)))]
        if self.avx2 {
            // SAFETY: only `detect` sets the flag, and only where the processor has AVX2.
            return unsafe { avx2(slots, mask, first, step) };
        }
        slots.iter().enumerate().fold(0, |found, (i, slot)| {
            found | u32::from(slot.load(Relaxed) & mask == first + i as u64 * step) << i
        })
    }
}

#[cfg(all(target_arch = "x86_64", not(shuttle)))]
#[target_feature(enable = "avx2")]
#[inline]
fn avx2(slots: &Glance, mask: u64, first: u64, step: u64) -> u32 {
    use std::arch::x86_64::*;

    let lane = |i: u64| (first + i * step) as i64;
    let mut wanted = _mm256_set_epi64x(lane(3), lane(2), lane(1), lane(0));
    let stride = _mm256_set1_epi64x((4 * step) as i64);
    let mask = _mm256_set1_epi64x(mask as i64);
    let mut found = 0;
    for (i, four) in slots.chunks_exact(4).enumerate() {
        let entries: __m256i;
        // SAFETY: `four` is 32 readable bytes. A writer may race with the load, which the load
        // intrinsic forbids; the instruction itself acts as relaxed loads, and the reader discards
        // the result if the table's version has moved.
        unsafe {
            std::arch::asm!(
                "vmovdqu {entries}, [{address}]",
                entries = out(ymm_reg) entries,
                address = in(reg) four.as_ptr(),
                options(nostack, readonly, preserves_flags),
            );
        }
        let equal = _mm256_cmpeq_epi64(_mm256_and_si256(entries, mask), wanted);
        found |= (_mm256_movemask_pd(_mm256_castsi256_pd(equal)) as u32) << (4 * i);
        wanted = _mm256_add_epi64(wanted, stride);
    }
    found
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use super::*;

    #[test]
    fn each_scan_finds_exactly_the_planted_slots() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let step = 1 << random.u32(1..52);
            let first = random.u64(..) & !(32 * step - 1);
            let planted = random.u32(..1 << GLANCE);
            let slots = std::array::from_fn(|i| {
                let entry = first + i as u64 * step + random.u64(..step);
                let wrong_bit = 1 << random.u32(step.ilog2()..64);
                AtomicU64::new(if planted >> i & 1 == 1 { entry } else { entry ^ wrong_bit })
            });
            for scanner in [Scanner::detect(), Scanner::portable()] {
                assert_eq!(scanner.matches(&slots, !(step - 1), first, step), planted);
            }
        }
    }
}
