//! Transactions, made as plugins' invocations make them: read, commit, and start over on a conflict.

use udepot_core::Result;
use udepot_core::extension::{self, Seen, Transact, Write};

use crate::client::{Claim, Client};
use crate::history::{Effect, Sight, Step};

/// Each further try needs another request's write, and few are in flight.
const MAX_TRIES: usize = 1000;

/// What a transaction does with a key.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Deed {
    Read,
    /// Reads it, and lets it go, so that it may change before the commit.
    Glance,
    /// Reads it, and stores this many bytes with its flags and expiry.
    Edit(usize),
    /// Stores this many without reading.
    Put(usize),
    /// Reads it, and deletes it.
    Erase,
}

/// One of the store's keys.
struct Part {
    bytes: Vec<u8>,
    seen: Option<Seen>,
    write: Option<Write>,
}

impl Client {
    pub(crate) async fn transact(&self, deeds: &[(usize, Deed)]) -> Result<Vec<Claim>> {
        for _ in 0..MAX_TRIES {
            if self.try_transaction(deeds).await? {
                return Ok(self.attempt.take());
            }
            self.attempt.take();
        }
        panic!("P6: {deeds:?} never commits");
    }

    /// What was seen, what that is to the model, and its flags. `None` if it changed meanwhile.
    async fn look(&self, key: usize, side: usize) -> Result<Option<(Seen, Sight, u32)>> {
        let seen = self.store.see(&self.features.key_bytes(key, side)).await?;
        let Some((bytes, (flags, version))) = seen.bytes().zip(seen.label()) else {
            return Ok(Some((seen, Sight::Absent, 0)));
        };
        let value = match seen.value() {
            Some(value) => Some(value.to_vec()),
            None => self.store.gather(&seen, 0..bytes).await?.map(Vec::from),
        };
        let Some(value) = value else { return Ok(None) };
        let id = self.catalog.borrow().identify(key, &value, flags);
        // A write that a crash undoes may leave its version to another.
        if side == 0 && !seen.is_pending() {
            self.catalog.borrow_mut().bind(id, version);
        }
        Ok(Some((seen, Sight::Write(id), flags)))
    }

    async fn try_transaction(&self, deeds: &[(usize, Deed)]) -> Result<bool> {
        let (mut parts, mut claims, mut fits) = (Vec::new(), Vec::new(), true);
        let mut is_pending = false;
        for &(key, deed) in deeds {
            let (first, mut sights, mut flags) = (parts.len(), Vec::new(), 0);
            for side in 0..self.features.sides(key) {
                let (bytes, mut seen) = (self.features.key_bytes(key, side), None);
                if !matches!(deed, Deed::Put(_)) {
                    let Some(look) = self.look(key, side).await? else { return Ok(false) };
                    is_pending |= look.0.is_pending();
                    (seen, flags) = (Some(look.0), look.2);
                    sights.push(look.1);
                }
                parts.push(Part { bytes, seen, write: None });
            }
            if matches!(deed, Deed::Glance) {
                parts.truncate(first);
            } else {
                fits &= sights.first() == sights.last();
            }
            let effect = self.plan(key, deed, flags, &mut parts[first..]);
            let sight = sights.first().copied().unwrap_or(Sight::Anything);
            claims.push((key, Step(sight, effect), None));
        }
        let steps = parts.iter().map(|Part { bytes, seen, write }| extension::Step {
            key: bytes,
            seen: seen.as_ref(),
            write: write.as_ref(),
        });
        self.attempt.replace(claims);
        let commit = self.store.commit(&steps.collect::<Vec<_>>(), is_pending)?;
        if !commit.outcome().await? {
            return Ok(false);
        }
        assert!(fits, "P2: {deeds:?} committed, and had seen twins that differ");
        Ok(true)
    }

    /// Gives the key's parts their write.
    fn plan(&self, key: usize, deed: Deed, flags: u32, parts: &mut [Part]) -> Effect {
        match deed {
            Deed::Read | Deed::Glance => Effect::None,
            Deed::Erase => {
                parts.iter_mut().for_each(|part| part.write = Some(Write::Delete));
                Effect::Delete
            }
            Deed::Edit(len) | Deed::Put(len) => {
                let (id, value, _) = self.catalog.borrow_mut().mint(key, len, flags);
                let is_edit = matches!(deed, Deed::Edit(_));
                for part in parts {
                    part.write = Some(Write::Put { value: value.clone(), is_edit, expiry: None });
                }
                Effect::Put(id, (!is_edit).then_some(0))
            }
        }
    }
}
