//! The rules of a zoned drive, and what a power cut may leave of its zones.

use std::ops::Range;

use super::media::Media;
use crate::queue::Kind;
use crate::{Zone, ZoneState, Zones};

#[derive(Clone)]
pub(super) struct Table {
    pub(super) shape: Zones,
    /// Those of all the disk's devices.
    pub(super) zones: Vec<Zone>,
    per_device: usize,
}

const EMPTY: Zone = Zone { state: ZoneState::Empty, written_bytes: 0 };

impl Table {
    pub(super) fn new(shape: Zones, device_bytes: usize, devices: usize) -> Self {
        assert!(device_bytes.is_multiple_of(shape.size_bytes as usize), "a device is whole zones");
        let per_device = device_bytes / shape.size_bytes as usize;
        Self { shape, zones: vec![EMPTY; per_device * devices], per_device }
    }

    pub(super) fn number(&self, offset: usize) -> usize {
        offset / self.shape.size_bytes as usize
    }

    /// The bytes of a zone that can be written.
    pub(super) fn span(&self, number: usize) -> Range<usize> {
        let start = number * self.shape.size_bytes as usize;
        start..start + self.shape.capacity_bytes as usize
    }

    fn may_open(&self, number: usize) -> bool {
        let device = &self.zones[number - number % self.per_device..][..self.per_device];
        let open = device.iter().filter(|zone| zone.state == ZoneState::Open).count();
        open < self.shape.max_open as usize
    }

    /// The rule that an operation would break. A worn-out zone is no fault of the caller's.
    pub(super) fn broken_rule(
        &self,
        kind: Kind,
        offset: usize,
        len: usize,
    ) -> Option<&'static str> {
        let number = self.number(offset);
        let (Some(zone), span) = (self.zones.get(number), self.span(number)) else {
            return Some("there is no such zone");
        };
        match kind {
            Kind::Flush => None,
            Kind::Discard => Some("a zoned drive takes no discards"),
            Kind::Reset | Kind::Finish => (offset != span.start).then_some("no zone starts here"),
            _ if offset + len > span.end => Some("the transfer goes beyond the zone's capacity"),
            _ if kind == Kind::Read || zone.state.is_worn_out() => None,
            _ if offset != span.start + zone.written_bytes as usize => {
                Some("the write is not at the zone's write pointer")
            }
            _ if zone.state == ZoneState::Empty && !self.may_open(number) => {
                Some("too many zones are open")
            }
            _ => None,
        }
    }

    /// Whether the zone is too worn for the operation.
    pub(super) fn fails(&self, kind: Kind, offset: usize) -> bool {
        let state = self.zones[self.number(offset)].state;
        match kind {
            Kind::Flush => false,
            Kind::Read => state == ZoneState::Offline,
            _ => state.is_worn_out(),
        }
    }

    pub(super) fn wrote(&mut self, offset: usize, len: usize) {
        let number = self.number(offset);
        self.point(number, self.zones[number].written_bytes + len as u64);
    }

    fn point(&mut self, number: usize, written_bytes: u64) {
        let state = match written_bytes {
            0 => ZoneState::Empty,
            _ if written_bytes == self.shape.capacity_bytes => ZoneState::Full,
            _ => ZoneState::Open,
        };
        self.zones[number] = Zone { state, written_bytes };
    }

    pub(super) fn reset(&mut self, number: usize, media: &mut Media) {
        media.erase(self.span(number));
        self.zones[number] = EMPTY;
    }

    /// Has the zone take no more writes.
    pub(super) fn shut(&mut self, number: usize, state: ZoneState) {
        self.zones[number] = Zone { state, written_bytes: self.shape.capacity_bytes };
    }

    /// Each zone keeps a prefix of what was not flushed, and the drive may finish an open one.
    /// Returns how many sectors were lost.
    pub(super) fn cut_power(&mut self, media: &mut Media, random: &mut fastrand::Rng) -> usize {
        let mut harmed = 0;
        for number in 0..self.zones.len() {
            let (span, state) = (self.span(number), self.zones[number].state);
            let unflushed = media.unflushed(span.clone());
            if !unflushed.is_empty() && random.bool() {
                let kept = random.usize(..unflushed.len());
                harmed += unflushed.len() - kept;
                media.erase(unflushed[kept]..span.end);
                let reopens = state == ZoneState::Full && self.may_open(number) && random.bool();
                if state == ZoneState::Open || reopens {
                    self.point(number, (unflushed[kept] - span.start) as u64);
                }
            }
            media.flush(&span, u64::MAX);
            if self.zones[number].state == ZoneState::Open && random.u32(..40) == 0 {
                self.shut(number, ZoneState::Full);
            }
        }
        harmed
    }
}
