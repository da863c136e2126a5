//! The token for compare-and-swap.

/// Names one write of one key, as a token for compare-and-swap. It is never zero, survives a
/// touch and a restart, and is never given to another write, unless a
/// caller [chooses](crate::PutOptions::version()) it. The default is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Version(u64);

impl From<u64> for Version {
    #[inline]
    fn from(number: u64) -> Self {
        Self(number)
    }
}

impl From<Version> for u64 {
    #[inline]
    fn from(version: Version) -> Self {
        version.0
    }
}

impl std::fmt::Display for Version {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}
