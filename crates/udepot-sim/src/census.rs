//! What a scan, a backup or a repair has found, as a read of every key.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use udepot_core::Result;
use udepot_core::simulation::Fill;

use crate::catalog::Catalog;
use crate::client::Claim;
use crate::features::{Features, POOL_NAMES};
use crate::history::{Effect, Sight, Step};

pub(crate) struct Census {
    features: Features,
    catalog: Rc<RefCell<Catalog>>,
    /// By key and side.
    pub(crate) found: BTreeMap<(usize, usize), Sight>,
    /// By id. One whose name was lost is not here.
    pools: BTreeMap<u32, usize>,
    /// The pool's id, the key, the flags and the value so far.
    partial: (u32, Vec<u8>, u32, Vec<u8>),
}

impl Census {
    pub(crate) fn new(features: Features, catalog: Rc<RefCell<Catalog>>) -> Self {
        let (found, pools, partial) = Default::default();
        Self { features, catalog, found, pools, partial }
    }

    /// A scan does not give a large value.
    pub(crate) fn count(&mut self, pool: usize, key: &[u8], value: Option<(&[u8], u32)>) {
        let (key, side) = self.features.key_of(pool, key);
        let identify =
            |(value, flags)| Sight::Write(self.catalog.borrow().identify(key, value, flags));
        let sight = value.map_or(Sight::Present, identify);
        assert!(self.found.insert((key, side), sight).is_none(), "a scan gave key {key} twice");
    }

    pub(crate) fn take(&mut self, fill: Fill<'_>) -> Result<()> {
        match fill {
            Fill::Pool(settings) => {
                let pool = POOL_NAMES.iter().position(|name| **name == *settings.name);
                self.pools.extend(pool.map(|pool| (settings.id, pool)));
            }
            Fill::Whole(name, value) => {
                return [Fill::Begin(name), Fill::More(value), Fill::End]
                    .into_iter()
                    .try_for_each(|fill| self.take(fill));
            }
            Fill::Begin(name) => {
                self.partial = (name.pool, name.key.to_vec(), name.flags, Vec::new())
            }
            Fill::More(part) => self.partial.3.extend(part),
            Fill::End => {
                let (id, key, flags, value) = std::mem::take(&mut self.partial);
                if let Some(&pool) = self.pools.get(&id) {
                    self.count(pool, &key, Some((&value, flags)));
                }
            }
        }
        Ok(())
    }

    /// As [`claims`](Self::claims), for a read that is of one moment.
    pub(crate) fn claims_of_one_moment(&self, keys: &[usize]) -> Vec<Claim> {
        let claims = self.claims(keys);
        for pair in claims.windows(2).filter(|pair| pair[0].0 == pair[1].0) {
            assert_eq!(
                pair[0].1, pair[1].1,
                "P2: one moment has twins of key {} that differ",
                pair[0].0
            );
        }
        claims
    }

    /// Each of `keys` was as it was found, or absent, at some moment.
    pub(crate) fn claims(&self, keys: &[usize]) -> Vec<Claim> {
        let twins_may_differ = self.catalog.borrow().twins_may_differ;
        let count = |key| if twins_may_differ { 1 } else { self.features.sides(key) };
        let sides = keys.iter().flat_map(|&key| (0..count(key)).map(move |side| (key, side)));
        let sight = |place| self.found.get(&place).copied().unwrap_or(Sight::Absent);
        sides.map(|place| (place.0, Step(sight(place), Effect::None), None)).collect()
    }
}
