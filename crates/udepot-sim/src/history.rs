//! What clients asked and were told, in the settings of one key's register.

use udepot_core::Version;

use crate::catalog::WriteId;

/// What the key must have been, for the request to end as it did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sight {
    Anything,
    Absent,
    Present,
    Write(WriteId),
    Version(Version),
}

impl Sight {
    /// Whether two reads can have seen the same. A read without the value says only that it is present.
    pub(crate) fn agrees(self, other: Self) -> bool {
        self == other
            || matches!(
                (self, other),
                (Self::Present, Self::Write(_)) | (Self::Write(_), Self::Present)
            )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    None,
    /// With this expiry, or with the one that the key has. Zero is never.
    Put(WriteId, Option<u64>),
    Touch(u64),
    Delete,
    /// The pool is cleared by its deadline, no sooner than this. It lasts as an expiry does.
    Lapse(u64),
}

/// One atomic step of the register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Step(pub(crate) Sight, pub(crate) Effect);

/// A point in a life: its order among all others, and the store's time.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Moment {
    pub(crate) order: u64,
    pub(crate) time_ms: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) key: usize,
    pub(crate) step: Step,
    pub(crate) start: Moment,
    /// When it was answered, dropped or cut off.
    pub(crate) end: Moment,
    /// If not, it may take effect at any time until a later write does, or never.
    pub(crate) is_certain: bool,
    /// Puts and deletes take effect in the order in which they start.
    pub(crate) is_ordered: bool,
}

impl Request {
    /// Whether this can no longer happen once `later` has.
    pub(crate) fn must_precede(&self, later: &Self) -> bool {
        let in_line = self.is_ordered && later.is_ordered && self.start.order < later.start.order;
        in_line || later.step.1 != Effect::None && self.end.order < later.start.order
    }
}

impl std::fmt::Display for Request {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { key, step: Step(sight, effect), start, end, is_certain, .. } = self;
        let doubt = if *is_certain { "" } else { ", perhaps" };
        write!(
            formatter,
            "key {key}, {}..{} ({}..{} ms): ",
            start.order, end.order, start.time_ms, end.time_ms
        )?;
        write!(formatter, "saw {sight:?}, did {effect:?}{doubt}")
    }
}
