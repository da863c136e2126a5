//! The faults that strike while a member needs an image.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::faults::Run;
use crate::node::Node;

/// Less than a member waits for the next part of an image.
const PATIENCE: Duration = Duration::from_secs(20);

/// Waits until `find` gives something.
async fn until<T>(what: &str, find: impl Fn() -> Option<T>) -> Result<T, String> {
    let wait = async {
        loop {
            match find() {
                Some(found) => return found,
                None => sleep(Duration::from_millis(1)).await,
            }
        }
    };
    timeout(PATIENCE, wait).await.map_err(|_| format!("waited in vain for {what}"))
}

/// Whether the node empties its store within so many seconds.
async fn is_emptied(node: &Node, seconds: u64) -> bool {
    timeout(Duration::from_secs(seconds), node.emptied.notified()).await.is_ok()
}

async fn await_image(node: &Node) -> Result<(), String> {
    until("an image", || node.serving()?.0.standing().role).await.map(drop)
}

impl Run {
    async fn await_leader(&self) -> Result<Rc<Node>, String> {
        Ok(until("a leader", || self.leader()).await?.0)
    }

    /// Stops a follower until it needs an image. Gives the leader, that follower and the rest.
    async fn leave_behind(&self) -> Result<(Rc<Node>, Rc<Node>, Vec<Rc<Node>>), String> {
        let (_, followers) = self.roles().await?;
        let behind = followers[0].clone();
        behind.cut_power().await;
        sleep(Duration::from_secs(3)).await;
        let leader = self.await_leader().await?;
        let is_other = |node: &Rc<Node>| ![leader.number, behind.number].contains(&node.number);
        let rest = self.nodes().into_iter().filter(is_other).collect();
        Ok((leader, behind, rest))
    }

    fn stall_image(&self, receiver: &Node, pause: Duration) {
        self.world.network.conditions.borrow_mut().stall = Some((receiver.number, pause));
    }

    /// Has a leader write a key that it cannot commit, by cutting the leader off.
    async fn write_in_vain(&self, leader: &Rc<Node>) {
        self.cut_off(std::slice::from_ref(leader));
        if let Some((_, store)) = leader.serving() {
            let key = format!("in vain {}", self.world.roll(u64::MAX));
            _ = timeout(Duration::from_millis(200), store.put(key, "")).await;
        }
    }

    /// The leader's store is lost when a follower has emptied its own, or with `is_loading` a little later.
    pub(crate) async fn lose_leader_during_image(&self, is_loading: bool) -> Result<(), String> {
        let (leader, behind, _) = self.leave_behind().await?;
        behind.start();
        if is_emptied(&behind, 3).await {
            self.world.count("left without an image");
            if is_loading {
                self.stall_image(&behind, 3 * PATIENCE);
                sleep(Duration::from_millis(500)).await;
            }
            leader.cut_power().await;
            leader.replace_disk(None);
            self.await_leader().await?;
        }
        self.heal().await
    }

    /// More entries are written during an image than a leader usually keeps.
    pub(crate) async fn send_image_slowly(&self) -> Result<(), String> {
        let (_, behind, _) = self.leave_behind().await?;
        behind.start();
        if is_emptied(&behind, 3).await {
            self.stall_image(&behind, Duration::from_secs(2));
            let is_repeated = is_emptied(&behind, 4).await;
            self.world.count(if is_repeated { "a second image" } else { "one slow image" });
        }
        self.heal().await
    }

    /// The leader loses its majority with writes in flight. Gives the leader, a follower that would make
    /// a majority again and needs an image, and the members that have stopped.
    async fn lose_majority(&self) -> Result<(Rc<Node>, Rc<Node>, Vec<Rc<Node>>), String> {
        let (leader, behind, mut rest) = self.leave_behind().await?;
        self.write_in_vain(&leader).await;
        rest.truncate(rest.len().div_ceil(2));
        for node in &rest {
            node.cut_power().await;
        }
        if self.world.roll(2) == 0 {
            leader.cut_power().await;
            leader.start();
        }
        sleep(Duration::from_secs(3)).await;
        self.cut_off(&[]);
        Ok((leader, behind, rest))
    }

    pub(crate) async fn need_image_for_majority(&self) -> Result<(), String> {
        let (_, behind, _) = self.lose_majority().await?;
        behind.start();
        self.await_leader().await?;
        self.heal().await
    }

    /// The sender of an unconfirmed image stops for good, and the members that return lack its entries.
    pub(crate) async fn lose_leader_after_image(&self) -> Result<(), String> {
        let (leader, behind, stopped) = self.lose_majority().await?;
        behind.start();
        if is_emptied(&behind, 10).await {
            await_image(&behind).await?;
            leader.cut_power().await;
            stopped.iter().for_each(Node::start);
            if self.await_leader().await?.number == behind.number {
                self.world.count("led from an unconfirmed image");
            }
        }
        self.heal().await
    }

    /// A follower loads an unconfirmed image, and the next leader lacks its entries. If the sender `returns`
    /// first, it has the follower empty its store once more.
    pub(crate) async fn overrule_image(&self, returns: bool) -> Result<(), String> {
        let (first, behind, rest) = self.leave_behind().await?;
        let [second] = &rest[..] else { return self.heal().await };
        self.write_in_vain(&first).await;
        first.cut_power().await;
        self.cut_off(&[]);
        behind.start();
        // The second leader starts its term with an entry that nobody else gets.
        if is_emptied(&behind, 10).await {
            second.cut_power().await;
            first.start();
            await_image(&behind).await?;
            first.cut_power().await;
            if returns {
                first.start();
                is_emptied(&behind, 10).await;
                first.cut_power().await;
            }
            second.start();
            if self.await_leader().await?.number == second.number {
                self.world.count("overruled an image");
            }
        }
        self.heal().await
    }
}
