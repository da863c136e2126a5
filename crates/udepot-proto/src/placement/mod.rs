//! Which server of a list has which key, and the record of that list that each store keeps.
//!
//! A list is changed by taking every store through the [`Phase`]s in order. No store enters a phase
//! before all stores have entered the one before it. So two stores are at most one step apart, and
//! a store that is further behind has been restored from an old copy.

mod ring;

pub use ring::Ring;

/// The most servers in a list.
pub const MAX_SERVERS: usize = 4096;
/// The longest name of a server.
pub const MAX_NAME_BYTES: usize = 64;

/// One server, or one replicated group, of a list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shard {
    /// Decides, with the weight, which keys the server has.
    pub name: String,
    /// Its share of the keys, relative to the others'.
    pub weight: u32,
    /// Where a client that does not know the name finds the server.
    pub address: String,
}

/// How far a store has come towards the list of its epoch.
///
/// A *leaving* key is one that the previous list gives the store and the new list does not. An
/// *arriving* key is the reverse.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// Only in the first epoch: other stores of the list may have no record yet.
    Forming = 0,
    /// Pools cannot change. Leaving keys are still served.
    Preparing = 1,
    /// Leaving keys are frozen. An arriving key is served once it has been adopted.
    Moving = 2,
    /// Every arriving key is served. A slow client may still read a frozen value.
    Copied = 3,
    /// The frozen values are being deleted.
    Cleaning = 4,
    /// The store has exactly the keys that the list gives it.
    Settled = 5,
}

impl Phase {
    /// Every phase, in order.
    pub const ALL: [Self; 6] =
        [Self::Forming, Self::Preparing, Self::Moving, Self::Copied, Self::Cleaning, Self::Settled];

    /// Whether the phase is part of a move from one list to another.
    pub fn is_move(self) -> bool {
        !matches!(self, Self::Forming | Self::Settled)
    }
}

/// A store's record of the list that it belongs to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    /// A random number that all stores of the list share, and keep through every epoch.
    pub id: u64,
    /// The store's own name. A store that has been removed keeps a name that is not in the list.
    pub name: String,
    /// The number of the list, from 1. Each move adds one.
    pub epoch: u64,
    /// How far the store has come towards the list.
    pub phase: Phase,
    /// The two bytes around the part of a key that is hashed.
    pub hash_tag: Option<[u8; 2]>,
    /// The list.
    pub servers: Vec<Shard>,
    /// During a move, the list of the epoch before. Otherwise empty.
    pub previous: Vec<Shard>,
}

impl Placement {
    /// Orders the records of one set of stores in time.
    pub fn step(&self) -> (u64, Phase) {
        (self.epoch, self.phase)
    }

    /// The earliest step that any store can be at, once one store has this record.
    pub fn earliest_step(&self) -> (u64, Phase) {
        match self.phase {
            _ if self.epoch == 1 => (1, Phase::Forming),
            Phase::Forming | Phase::Preparing => (self.epoch - 1, Phase::Settled),
            phase => (self.epoch, Phase::ALL[phase as usize - 1]),
        }
    }

    /// Says what is wrong with the record, if anything is.
    pub fn check(&self) -> Result<(), String> {
        let fits_epoch = match self.phase {
            Phase::Forming => self.epoch == 1,
            Phase::Settled => self.epoch >= 1,
            _ => self.epoch >= 2,
        };
        if !fits_epoch || self.epoch == u64::MAX || self.phase.is_move() == self.previous.is_empty()
        {
            return Err("the placement's epoch, phase and previous list do not agree".into());
        }
        check_list(&self.servers)?;
        if self.phase.is_move() { check_list(&self.previous) } else { Ok(()) }
    }
}

/// Says what is wrong with a list, if anything is.
pub fn check_list(servers: &[Shard]) -> Result<(), String> {
    if !(1..=MAX_SERVERS).contains(&servers.len()) {
        return Err(format!("a list has from 1 to {MAX_SERVERS} servers"));
    }
    let mut names = std::collections::HashSet::new();
    for Shard { name, weight, .. } in servers {
        if name.len() > MAX_NAME_BYTES || *weight == 0 || !names.insert(name) {
            return Err(format!(
                "the server {name:?} needs a name of its own, of up to {MAX_NAME_BYTES} bytes, and a weight above 0"
            ));
        }
    }
    Ok(())
}

/// Whether two lists have the same names and weights, in any order.
pub fn is_same_list(one: &[Shard], other: &[Shard]) -> bool {
    let [one, other] = [one, other].map(|servers| {
        let shares = servers.iter().map(|server| (&server.name, server.weight));
        shares.collect::<std::collections::BTreeSet<_>>()
    });
    one == other
}
