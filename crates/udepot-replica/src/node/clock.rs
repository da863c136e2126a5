//! Keeping a follower's time with its leader's, so that keys expire alike whatever the hosts' clocks say.

use std::time::Duration;

use tokio::time::Instant;

/// A smaller difference is left alone, since each step is written to the superblock.
const TOLERANCE_MS: u64 = 50;
/// A message that was held up makes the follower look ahead. So the follower turns its time back only
/// if so many messages, over so long, have all said so.
const SAMPLES: u32 = 20;
const WINDOW: Duration = Duration::from_secs(10);

/// By how much the follower has been ahead, at the least, since `start`.
struct Lead {
    start: Instant,
    samples: u32,
    least_ms: u64,
}

#[derive(Default)]
pub(super) struct ClockFollower {
    is_set: bool,
    lead: Option<Lead>,
}

impl ClockFollower {
    /// The time to step to, if any, after a message that the leader has sent at `leader_ms`.
    pub(super) fn observe(&mut self, own_ms: u64, leader_ms: u64, now: Instant) -> Option<u64> {
        let is_first = !std::mem::replace(&mut self.is_set, true);
        if is_first || own_ms <= leader_ms.saturating_add(TOLERANCE_MS) {
            self.lead = None;
            return (own_ms.abs_diff(leader_ms) > TOLERANCE_MS).then_some(leader_ms);
        }
        let lead = self.lead.get_or_insert(Lead { start: now, samples: 0, least_ms: u64::MAX });
        (lead.samples, lead.least_ms) = (lead.samples + 1, lead.least_ms.min(own_ms - leader_ms));
        let lead =
            self.lead.take_if(|lead| lead.samples >= SAMPLES && now - lead.start >= WINDOW)?;
        Some(own_ms - lead.least_ms)
    }
}

#[test]
fn late_messages_do_not_turn_the_time_back_and_a_lasting_lead_does() {
    let (mut clock, start) = (ClockFollower::default(), Instant::now());
    assert_eq!(clock.observe(9_000_000, 1000, start), Some(1000));
    assert_eq!(clock.observe(1010, 1000, start), None);
    assert_eq!(clock.observe(1100, 2000, start), Some(2000));
    assert!((0..100).all(|late| clock.observe(60_000, 2000 + late, start).is_none()));
    assert_eq!(clock.observe(60_000, 59_999, start + WINDOW), None);
    let ahead =
        |second: u64| clock.observe(70_300 + second, 70_000, start + Duration::from_secs(second));
    assert_eq!((1..=20).filter_map(ahead).collect::<Vec<_>>(), [70_019]);
}
