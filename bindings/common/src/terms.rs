//! Conditions, expiry and batches, from the plain numbers that cross a language's boundary.

use std::time::Duration;

use udepot_core::{Batch, Condition, Expiry, MAX_BATCH_BYTES, PutOptions};

use crate::{Error, Kind, Result};

/// The terms of a write. All zero is none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    /// 0 is always, 1 if the key is absent, 2 if it is present, and 3 if it has `version`.
    pub condition: u32,
    /// For condition 3.
    pub version: u64,
    /// How long the value stays. Zero is for ever.
    pub ttl_ms: u64,
    /// Kept with the value.
    pub flags: u32,
}

impl Terms {
    pub(crate) fn condition(self) -> Result<Condition> {
        match (self.condition, self.version) {
            (0, 0) => Ok(Condition::Always),
            (1, 0) => Ok(Condition::Absent),
            (2, 0) => Ok(Condition::Present),
            (3, version) => Ok(Condition::Version(version.into())),
            (0..3, _) => Err(Error::invalid("a version is given, but the condition is not on it")),
            (other, _) => Err(Error::invalid(format!("{other} is not a condition"))),
        }
    }

    pub(crate) fn options(self) -> Result<PutOptions> {
        let options = PutOptions::new().condition(self.condition()?);
        Ok(options.expiry(expiry(self.ttl_ms)).flags(self.flags))
    }
}

pub(crate) fn expiry(ttl_ms: u64) -> Expiry {
    if ttl_ms == 0 { Expiry::Never } else { Expiry::After(Duration::from_millis(ttl_ms)) }
}

/// A batch, while a binding copies it in.
#[derive(Default)]
pub struct Writes(pub(crate) Batch);

impl Writes {
    /// Adds a put (action 0), a delete (1) or only a condition (2). It stops at the batch's limit.
    pub fn push(&mut self, action: u32, key: &[u8], value: &[u8], terms: Terms) -> Result<()> {
        if self.0.bytes().saturating_add(key.len()).saturating_add(value.len()) > MAX_BATCH_BYTES {
            let message = format!("the batch has more than {MAX_BATCH_BYTES} bytes: split it");
            return Err(Error::new(Kind::TooLarge, message));
        }
        match action {
            0 => self.0.put_with(key, value, terms.options()?),
            1 => self.0.delete_if(key, terms.condition()?),
            2 => self.0.require(key, terms.condition()?),
            other => return Err(Error::invalid(format!("{other} is not an action"))),
        };
        Ok(())
    }
}
