//! What a placement allows: which keys the store serves, and which commands a move forbids.

use udepot_proto::command::{Code, Command, Fault, MoveStep};
use udepot_proto::placement::{Phase, Placement, Ring, Shard};

/// One list, and the store's place in it.
struct Share {
    ring: Ring,
    own_place: Option<usize>,
}

impl Share {
    fn new(placement: &Placement, list: &[Shard]) -> Self {
        let own_place = list.iter().position(|server| server.name == placement.name);
        Self { ring: Ring::new(list, placement.hash_tag), own_place }
    }

    fn has(&self, key: &[u8]) -> bool {
        self.own_place.is_some_and(|place| place == self.ring.place_of(key))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Course {
    Staying,
    Leaving,
    Arriving,
    Foreign,
}

pub(super) struct Rules {
    placement: Placement,
    share: Share,
    /// Only during a move.
    previous: Option<Share>,
}

impl Rules {
    /// The first list gives no rules. Clients check that list themselves, and a program may have
    /// put keys on a server of its own choice.
    pub(super) fn of(placement: Placement) -> Option<Self> {
        (placement.epoch > 1).then(|| Self {
            share: Share::new(&placement, &placement.servers),
            previous: placement
                .phase
                .is_move()
                .then(|| Share::new(&placement, &placement.previous)),
            placement,
        })
    }

    pub(super) fn placement(&self) -> &Placement {
        &self.placement
    }

    fn course(&self, key: &[u8]) -> Course {
        let has = self.share.has(key);
        match (self.previous.as_ref().map_or(has, |previous| previous.has(key)), has) {
            (true, true) => Course::Staying,
            (true, false) => Course::Leaving,
            (false, true) => Course::Arriving,
            (false, false) => Course::Foreign,
        }
    }

    /// Whether the store serves the key, adopted or not.
    pub(super) fn serves(&self, key: &[u8]) -> bool {
        self.serves_course(self.course(key))
    }

    fn serves_course(&self, course: Course) -> bool {
        match course {
            Course::Staying => true,
            Course::Leaving => self.placement.phase == Phase::Preparing,
            Course::Arriving => self.placement.phase >= Phase::Copied,
            Course::Foreign => false,
        }
    }

    /// Refuses a command that the placement forbids. Otherwise returns the command's keys that must
    /// have been adopted.
    pub(super) fn check<'a>(&self, command: &'a Command) -> Result<Vec<&'a [u8]>, Fault> {
        let (view, command) = command.split_view();
        // A snapshot may be older than an adoption, and a plugin reads keys that no request names.
        let may_arrive = view.is_none() && !matches!(command, Command::Invoke { .. });
        let mut arriving = Vec::new();
        let mut check_key = |key: &'a [u8]| match self.course(key) {
            course if self.serves_course(course) => Ok(()),
            Course::Arriving if may_arrive => {
                arriving.push(key);
                Ok(())
            }
            Course::Arriving => Err(during_move(
                "a snapshot, a transaction or a plugin cannot use a key that is moving",
            )),
            _ => Err(self.foreign(key)),
        };
        let is_move = self.placement.phase.is_move();
        let is_joining = self.placement.phase == Phase::Preparing
            && self.previous.as_ref().is_some_and(|previous| previous.own_place.is_none());
        match command {
            Command::Get { key }
            | Command::Put { key, .. }
            | Command::Delete { key, .. }
            | Command::Touch { key, .. }
            | Command::PutRange { key, .. }
            | Command::Increment { key, .. }
            | Command::Fetch { key, .. }
            | Command::Edit { key, .. }
            | Command::OpenReader { key, .. }
            | Command::OpenWriter { key, .. }
            | Command::Invoke { key, .. } => check_key(key)?,
            Command::Apply(batch) => {
                batch.operations().iter().try_for_each(|one| check_key(&one.key))?
            }
            Command::Range { .. } | Command::OpenScan { .. } | Command::OpenStoreScan { .. }
                if is_move =>
            {
                return Err(during_move("keys cannot be scanned"));
            }
            // The rebalance gives a joining store the pools of the others.
            Command::CreatePool { .. }
            | Command::SetOrdered(_)
            | Command::Attach { .. }
            | Command::Detach { .. }
            | Command::DropPool
            | Command::Clear
            | Command::ClearAt(_)
                if is_move && !is_joining =>
            {
                return Err(during_move("pools and plugins cannot be changed"));
            }
            _ => {}
        }
        Ok(arriving)
    }

    /// Refuses a step of a move that does not fit the key or the phase.
    pub(super) fn check_step(&self, epoch: u64, key: &[u8], step: &MoveStep) -> Result<(), Fault> {
        let (course, phases) = match step {
            MoveStep::Peek | MoveStep::OpenPeek { .. } => {
                (Course::Leaving, Phase::Moving..=Phase::Copied)
            }
            // The key's old store may be one phase ahead of this store.
            MoveStep::Adopt(_)
            | MoveStep::OpenAdoption { .. }
            | MoveStep::FinishAdoption { .. } => {
                (Course::Arriving, Phase::Preparing..=Phase::Moving)
            }
            MoveStep::Discard => (Course::Leaving, Phase::Cleaning..=Phase::Cleaning),
        };
        let fits = epoch == self.placement.epoch
            && phases.contains(&self.placement.phase)
            && self.course(key) == course;
        if fits { Ok(()) } else { Err(wrong_step()) }
    }

    #[cold]
    fn foreign(&self, key: &[u8]) -> Fault {
        let Placement { name, epoch, servers, .. } = &self.placement;
        let owner = &servers[self.share.ring.place_of(key)].name;
        let message = format!(
            "this is the server {name:?}, and list {epoch} gives the key to {owner:?}: use the new list of servers"
        );
        Fault::new(Code::Misplaced, message)
    }
}

pub(super) fn wrong_step() -> Fault {
    Fault::new(Code::Misplaced, "the store is not at this step of the key's move")
}

fn during_move(what: &str) -> Fault {
    Fault::new(
        Code::Misplaced,
        format!("{what} during a rebalance: try again when that has finished"),
    )
}
