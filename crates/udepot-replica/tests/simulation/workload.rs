//! Clients, and what they may find.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::TryStreamExt;
use tokio::time::{sleep, timeout};
use udepot_core::{Batch, Error, Expiry, LocalStore, PoolOptions, PutOptions, Result, Version};
use udepot_replica::Route;

use crate::node::{Node, World};

const PATIENCE: Duration = Duration::from_secs(5);
const WRITERS: usize = 4;
/// A lifetime that no run outlasts, and that the skew between clocks would.
const LONG_LIFE: Duration = Duration::from_secs(600);

/// A key that one client writes, with ever higher numbers.
#[derive(Default)]
struct Register {
    acknowledged: Cell<u64>,
    /// The highest number that was acknowledged or read, and its version.
    seen: Cell<(u64, u64)>,
    sent: Cell<u64>,
}

/// The pool, the key, the value and the version of everything in a store that does not expire soon.
pub(crate) type Content = BTreeMap<(String, Vec<u8>), (Vec<u8>, Version)>;

pub(crate) struct Workload {
    world: Rc<World>,
    pub(crate) nodes: RefCell<Vec<Rc<Node>>>,
    registers: [Register; WRITERS],
    /// How many increments were acknowledged, and how many more may have happened.
    counted: Cell<(i64, i64)>,
    reads_stale: bool,
    pub(crate) is_over: Cell<bool>,
}

/// The value says its number in every word, and is long enough to be in chunks now and then.
fn value(number: u64) -> Vec<u8> {
    number.to_le_bytes().repeat(1 + (number * 37 % 100) as usize)
}

impl Workload {
    pub(crate) fn new(world: &Rc<World>, nodes: Vec<Rc<Node>>, reads_stale: bool) -> Self {
        let (registers, counted, is_over) = Default::default();
        Self { world: world.clone(), nodes: nodes.into(), registers, counted, reads_stale, is_over }
    }

    pub(crate) async fn run(&self) {
        let writers = futures_util::future::join_all(
            (0..WRITERS).map(|key| self.repeat(move || self.write(key))),
        );
        let others = futures_util::future::join_all((0..2).map(|_| self.repeat(|| self.churn())));
        tokio::join!(biased; writers, others, self.repeat(|| self.count()), self.repeat(|| self.read()));
    }

    async fn repeat<F: Future<Output = ()>>(&self, step: impl Fn() -> F) {
        while !self.is_over.get() {
            step().await;
            sleep(Duration::from_millis(self.world.roll(60))).await;
        }
    }

    /// Any store that believes that it leads.
    fn leader(&self) -> Option<LocalStore> {
        let serving =
            self.nodes.borrow().iter().filter_map(|node| node.serving()).collect::<Vec<_>>();
        let leaders: Vec<_> =
            serving.into_iter().filter(|(member, _)| member.route() == Route::Local).collect();
        leaders
            .get(self.world.roll(2) as usize % leaders.len().max(1))
            .map(|(_, store)| store.clone())
    }

    /// `Ok(None)` is a write that is in doubt.
    async fn attempt<T>(&self, write: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        let outcome = match timeout(PATIENCE, write).await {
            Ok(Ok(done)) => Some(done),
            Ok(Err(Error::InDoubt | Error::Io { .. } | Error::Closed)) | Err(_) => None,
            Ok(Err(refusal)) => return Err(refusal),
        };
        self.world.count(if outcome.is_some() { "acknowledged" } else { "in doubt" });
        Ok(outcome)
    }

    async fn write(&self, key: usize) {
        let (Some(store), register) = (self.leader(), &self.registers[key]) else { return };
        let number = register.sent.get() + 1;
        register.sent.set(number);
        let options = PutOptions::new().expiry(Expiry::After(LONG_LIFE));
        if let Ok(Some(version)) =
            self.attempt(store.put_with([key as u8], value(number), options)).await
        {
            register.acknowledged.set(number);
            self.observe(key, number, version);
        }
    }

    fn observe(&self, key: usize, number: u64, version: Version) {
        let (seen, new) = (&self.registers[key].seen, (number, u64::from(version)));
        if new.0.cmp(&seen.get().0) != new.1.cmp(&seen.get().1) {
            self.world.fail(format!(
                "the versions of key {key} do not follow its writes: {seen:?}, {new:?}"
            ));
        }
        seen.set(seen.get().max(new));
    }

    async fn count(&self) {
        let Some(store) = self.leader() else { return };
        let (sure, doubtful) = self.counted.get();
        match self.attempt(store.increment("counter", 1)).await {
            Ok(Some(sum)) if (sure + 1..=sure + 1 + doubtful).contains(&sum) => {
                self.counted.set((sum, doubtful - (sum - sure - 1)))
            }
            Ok(Some(sum)) => self
                .world
                .fail(format!("the counter is {sum} after {sure}, with {doubtful} in doubt")),
            Ok(None) => self.counted.set((sure, doubtful + 1)),
            Err(_) => {}
        }
    }

    async fn read(&self) {
        let node =
            self.nodes.borrow()[self.world.roll(self.nodes.borrow().len() as u64) as usize].clone();
        let key = self.world.roll(WRITERS as u64) as usize;
        let (Some((member, store)), least) = (node.serving(), self.registers[key].seen.get().0)
        else {
            return;
        };
        if !self.reads_stale && !matches!(timeout(PATIENCE, member.catch_up()).await, Ok(Ok(()))) {
            return;
        }
        let found = match timeout(PATIENCE, store.get([key as u8])).await {
            Ok(Ok(found)) => found,
            Ok(Err(error @ Error::Damaged { .. })) => return self.world.fail(error.to_string()),
            _ => return,
        };
        self.world.count("read");
        let number =
            found.as_ref().map_or(0, |found| u64::from_le_bytes(found[..8].try_into().unwrap()));
        if number < least {
            self.world.fail(format!(
                "node {} gives a stale {number} for key {key}, after {least}",
                node.number
            ));
        }
        if let Some(found) = found {
            if *found != value(number) {
                self.world.fail(format!("node {} gives a mixed value for key {key}", node.number));
            }
            self.observe(key, number, found.version());
        }
    }

    /// Every other kind of write. Only the stores' likeness at the end checks these.
    async fn churn(&self) {
        let Some(store) = self.leader() else { return };
        let roll = |end| self.world.roll(end);
        let (name, key, number) =
            (["a", "b"][roll(2) as usize], format!("key{}", roll(30)), roll(1000));
        let write = async {
            let pool = store.pool_or_create(name, PoolOptions::new().ordered(name == "a")).await?;
            match roll(40) {
                0 => pool.clear().await,
                1 => store.drop_pool(name).await,
                2 => pool.clear_at(Expiry::After(Duration::from_millis(roll(500)))).await,
                3..6 => pool.touch(key, Expiry::After(LONG_LIFE)).await.map(drop),
                6..10 => pool
                    .put_range(key, roll(400), [7; 8], udepot_core::Condition::Always)
                    .await
                    .map(drop),
                10..16 => pool.delete(key).await.map(drop),
                16..22 => pool
                    .put_with(
                        key,
                        value(number),
                        PutOptions::new().expiry(Expiry::After(Duration::from_millis(roll(2000)))),
                    )
                    .await
                    .map(drop),
                22..28 => {
                    let mut batch = Batch::new();
                    batch
                        .put(&key, "first")
                        .put(format!("key{}", roll(30)), "second")
                        .delete(format!("key{}", roll(30)));
                    pool.apply(&batch).await.map(drop)
                }
                _ => pool.put(key, value(number)).await.map(drop),
            }
        };
        _ = self.attempt(write).await;
    }

    /// Keeps a change to pools in flight, which every later write has to wait for. It never ends.
    pub(crate) async fn change_pools(&self) {
        loop {
            sleep(Duration::from_millis(5)).await;
            if let Some(store) = self.leader() {
                let clear =
                    async { store.pool_or_create("c", PoolOptions::new()).await?.clear().await };
                _ = self.attempt(clear).await;
            }
        }
    }

    /// Fails unless the content has every write that was acknowledged.
    pub(crate) fn check(&self, content: &Content) -> Result<(), String> {
        for (key, register) in self.registers.iter().enumerate() {
            let found = content.get(&(String::new(), vec![key as u8]));
            let number =
                found.map_or(0, |(value, _)| u64::from_le_bytes(value[..8].try_into().unwrap()));
            if !(register.seen.get().0..=register.sent.get()).contains(&number)
                || register.acknowledged.get() == 0
            {
                return Err(format!("key {key} ends with {number}, after {:?}", register.seen));
            }
        }
        Ok(())
    }
}

pub(crate) async fn content(store: &LocalStore) -> Result<Content> {
    let mut content = Content::new();
    for info in store.pools() {
        let pool = store.pool(&info.name)?;
        for key in pool.keys("").try_collect::<Vec<_>>().await? {
            let found = pool.get(&key).await?;
            content.extend(
                found.map(|value| ((info.name.clone(), key), (value.to_vec(), value.version()))),
            );
        }
    }
    Ok(content)
}
