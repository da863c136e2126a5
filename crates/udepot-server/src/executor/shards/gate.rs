//! One worker's check of each request against the store's placement.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use futures_util::future::{OptionFuture, join};
use tokio::sync::Mutex;
use tokio::task::unconstrained;
use udepot_core::{LocalStore, Mode};
use udepot_proto::command::{Code, Command, Fault, Request, ShardCommand};

use super::record::{self, Mark};
use super::rules::Rules;
use super::shared::{Admission, Running, Shards};
use crate::executor::Executor;
use crate::executor::faults::Stop;

pub(in crate::executor) struct Gate {
    shards: Arc<Shards>,
    running: Arc<Running>,
    is_cache: bool,
    /// The generation that `rules` were read in.
    generation: Cell<u64>,
    rules: RefCell<Option<Rc<Rules>>>,
    /// Requests that wait for the store leave in the order of their arrival, as writes must. While
    /// any request is in this queue, every later request joins it.
    queue: Mutex<()>,
    queued: Cell<usize>,
}

/// Counts a request in [`Gate::queued`] until it is dropped.
struct Queued<'a>(&'a Cell<usize>);

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.0.set(self.0.get() - 1);
    }
}

impl Gate {
    pub(in crate::executor) fn new(shards: &Arc<Shards>, store: &LocalStore) -> Self {
        Self {
            shards: Arc::clone(shards),
            running: shards.add_worker(),
            is_cache: store.stats().mode == Mode::Cache,
            generation: Cell::new(0),
            rules: RefCell::default(),
            queue: Mutex::default(),
            queued: Cell::new(0),
        }
    }

    pub(super) fn shards(&self) -> &Shards {
        &self.shards
    }

    pub(super) fn is_cache(&self) -> bool {
        self.is_cache
    }

    /// The rules that the latest request was admitted under.
    pub(super) fn rules(&self) -> Option<Rc<Rules>> {
        self.rules.borrow().clone()
    }

    #[inline]
    fn is_current(&self) -> bool {
        self.generation.get() == self.shards.generation()
    }

    /// Whether a get of the key may go ahead with no further check.
    #[inline]
    pub(in crate::executor) fn serves_at_once(&self, key: &[u8]) -> bool {
        self.is_current() && self.rules.borrow().as_ref().is_none_or(|rules| rules.serves(key))
    }

    #[inline]
    fn admits_at_once(&self, command: &Command) -> bool {
        let allows =
            |rules: &Rc<Rules>| rules.check(command).is_ok_and(|arriving| arriving.is_empty());
        self.is_current()
            && self.queued.get() == 0
            && self.rules.borrow().as_ref().is_none_or(allows)
    }
}

impl Executor {
    /// Refuses a request that the store's placement forbids. A change of the placement waits until the
    /// admission is dropped. The caller must start the request before it awaits anything else.
    #[inline]
    pub(in crate::executor) async fn admit(
        &self,
        request: &Request,
    ) -> Result<Option<Admission<'_>>, Fault> {
        let gate = &self.gate;
        let admission = match &request.command {
            // These must work whatever the record says, and even if it is damaged.
            Command::Ping
            | Command::Stats
            | Command::Flush
            | Command::Grow { .. }
            | Command::Cluster(_)
            | Command::LocalReads(_) => return Ok(None),
            Command::Shard(command) if !matches!(**command, ShardCommand::Move { .. }) => {
                return Ok(None);
            }
            // These may wait long, and write no key. A change closes the views instead of waiting.
            Command::InView { .. } | Command::Restart { .. } | Command::SetOrdered(_) => None,
            _ => Some(gate.shards.enter(&gate.running)),
        };
        if !gate.admits_at_once(&request.command) {
            Box::pin(self.admit_in_turn(request)).await.map_err(|stop| match stop {
                Stop::Store(error) => self.faults.of_store(&error),
                Stop::Fault(fault) => self.refuse(fault),
                Stop::Plugin(_) | Stop::Needs(_) => unreachable!("the gate only reads the store"),
            })?;
        }
        Ok(admission)
    }

    async fn admit_in_turn(&self, request: &Request) -> Result<(), Stop> {
        let gate = &self.gate;
        gate.queued.set(gate.queued.get() + 1);
        let _queued = Queued(&gate.queued);
        // The queued requests look their marks up at the same time.
        let early_rules = gate.rules();
        let early =
            OptionFuture::from(early_rules.as_ref().map(|rules| self.check(rules, request)));
        // Tokio may otherwise return for fairness before the request has a place in the queue.
        let (_turn, early) = join(unconstrained(gate.queue.lock()), early).await;
        self.refresh_rules().await?;
        match (gate.rules(), early_rules.zip(early)) {
            (None, _) => Ok(()),
            (Some(rules), Some((early_rules, verdict))) if Rc::ptr_eq(&rules, &early_rules) => {
                verdict
            }
            (Some(rules), _) => self.check(&rules, request).await,
        }
    }

    async fn check(&self, rules: &Rules, Request { pool, command }: &Request) -> Result<(), Stop> {
        for key in rules.check(command)? {
            if !Mark::new(rules.placement(), pool, key).is_set(&self.store).await? {
                let message = "the key is moving to this server, and has not arrived yet";
                return Err(Fault::new(Code::Arriving, message).into());
            }
        }
        Ok(())
    }

    async fn refresh_rules(&self) -> Result<(), Stop> {
        let (gate, generation) = (&self.gate, self.gate.shards.generation());
        if gate.generation.get() == generation {
            return Ok(());
        }
        let record = if gate.is_cache { None } else { record::read(&self.store).await? };
        let (old, new) = (gate.rules(), record.and_then(|(_, placement)| Rules::of(placement)));
        if old.as_deref().map(Rules::placement) != new.as_ref().map(Rules::placement) {
            // Their keys were checked against the old rules, and would be written under the new.
            self.views.close_all();
            self.streams.close_writers();
            gate.rules.replace(new.map(Rc::new));
        }
        gate.generation.set(generation);
        Ok(())
    }
}
