//! Zoned devices. A zone is written in sequence, and reset as a whole.

/// How a zoned device is divided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Zones {
    /// From the start of one zone to that of the next.
    pub size_bytes: u64,
    /// How much of a zone can be written.
    pub capacity_bytes: u64,
    /// How many may be written in part at once: the lower of the limits on open and active zones.
    pub max_open: u32,
}

/// One zone, at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Zone {
    /// What may be done with it.
    pub state: ZoneState,
    /// Where in it the next write must start. The capacity, if it takes none.
    pub written_bytes: u64,
}

/// What may be done with a zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ZoneState {
    /// It holds nothing.
    Empty,
    /// It is written in part, and counts against [`Zones::max_open`].
    Open,
    /// It takes no writes until it is reset. What was not written reads as zeros.
    Full,
    /// It is worn out, and can only be read.
    ReadOnly,
    /// It is worn out, and what it held is gone.
    Offline,
}

impl ZoneState {
    /// Whether it will never be written again.
    pub fn is_worn_out(self) -> bool {
        matches!(self, Self::ReadOnly | Self::Offline)
    }
}
