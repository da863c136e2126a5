//! What one key may hold, when its expiry is known only to lie between two moments.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::client::Item;
use crate::kills::model::{Value, agrees, describe};

/// The store counts whole milliseconds, on a clock that may be slewed against ours.
const SLACK: Duration = Duration::from_millis(20);

/// From before a request was sent until after its reply was read.
pub(super) type Span = Range<Instant>;

#[derive(Clone, Debug, Default)]
pub(super) struct Key {
    value: Option<Value>,
    expiry: Option<Span>,
}

impl Key {
    pub(super) fn stored(value: Value, seconds: u64, span: &Span) -> Self {
        let life = Duration::from_secs(seconds);
        let expiry = (seconds > 0).then(|| span.start + life - SLACK..span.end + life + SLACK);
        Self { value: Some(value), expiry }
    }

    /// Checks what a reply says of the key's presence. A key that was seen to be gone stays gone.
    pub(super) fn observe(&mut self, is_present: bool, span: &Span) -> Result<()> {
        let expiry = self.expiry.as_ref();
        if is_present {
            ensure!(self.value.is_some(), "it came back");
            ensure!(expiry.is_none_or(|at| span.start < at.end), "it outlived its expiry");
        } else {
            let may_have_expired = expiry.is_some_and(|at| at.start < span.end);
            ensure!(self.value.is_none() || may_have_expired, "{:?} was lost", self.value);
            *self = Self::default();
        }
        Ok(())
    }

    pub(super) fn read(&mut self, item: Option<&Item>, span: &Span) -> Result<()> {
        self.observe(item.is_some(), span)?;
        ensure!(agrees(self.value, item), "found {:?}, not {:?}", describe(item), self.value);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_may_go_only_while_it_expires() {
        let start = Instant::now();
        let second = |n| start + Duration::from_secs(n)..start + Duration::from_secs(n + 1);
        let key = |seconds| Key::stored(Value { stamp: 1, bytes: 8 }, seconds, &second(0));
        let allows =
            |seconds, is_present, at| key(seconds).observe(is_present, &second(at)).is_ok();
        assert!(allows(5, true, 3) && !allows(5, false, 3));
        assert!(allows(5, true, 5) && allows(5, false, 5));
        assert!(!allows(5, true, 7) && allows(5, false, 7));
        assert!(allows(0, true, 7) && !allows(0, false, 7));

        let mut seen_gone = key(5);
        seen_gone.observe(false, &second(5)).unwrap();
        assert!(seen_gone.observe(true, &second(5)).is_err());
    }
}
