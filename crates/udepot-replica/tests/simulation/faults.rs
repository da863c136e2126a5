//! One run: faults under load, and then a calm in which the members must end alike.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use udepot_proto::command::{ClusterCommand, MemberRole};
use udepot_replica::{Member, Route};

use crate::Tally;
use crate::network::Conditions;
use crate::node::{Node, World};
use crate::workload::{Workload, content};

pub(crate) const FAULTS: [&str; 20] = [
    "power cut",
    "blackout",
    "partition",
    "one way",
    "stall",
    "mishaps",
    "replay",
    "wipe",
    "old copy",
    "warm copy",
    "stranded",
    "bare majority",
    "overruled",
    "slow image",
    "stalled image",
    "overruled twice",
    "heir",
    "restart",
    "transfer",
    "replace",
];
const PATIENCE: Duration = Duration::from_secs(90);

pub(crate) struct Run {
    pub(crate) world: Rc<World>,
    workload: Workload,
}

/// Goes through `faults` in a random order.
pub(crate) async fn run(
    seed: u64,
    faults: &[&'static str],
    reads_stale: bool,
) -> Result<Tally, String> {
    let world = World::new(seed, if seed % 4 == 3 { 5 } else { 3 });
    let nodes: Vec<_> = (1..=world.founders).map(|number| Node::new(&world, number)).collect();
    let run = Run { workload: Workload::new(&world, nodes, reads_stale), world };
    let disturb = async {
        let result = run.disturb(faults.to_vec()).await;
        run.workload.is_over.set(true);
        result
    };
    let (mut result, ()) = tokio::join!(biased; disturb, run.workload.run());
    if result.is_ok() {
        result = run.compare().await;
    }
    for node in run.nodes() {
        node.cut_power().await;
    }
    run.world.failure.take().map_or(result, Err).map(|()| run.world.tally.take())
}

impl Run {
    pub(crate) fn nodes(&self) -> Vec<Rc<Node>> {
        self.workload.nodes.borrow().clone()
    }

    pub(crate) fn leader(&self) -> Option<(Rc<Node>, Member)> {
        let with_member = |node: Rc<Node>| node.serving().map(|(member, _)| (node, member));
        self.nodes()
            .into_iter()
            .filter_map(with_member)
            .find(|(_, member)| member.route() == Route::Local)
    }

    /// The leader half of the time.
    fn victim(&self) -> Rc<Node> {
        let any = self.nodes().swap_remove(self.world.roll(self.nodes().len() as u64) as usize);
        self.leader().filter(|_| self.world.roll(2) == 0).map_or(any, |(node, _)| node)
    }

    async fn pass_time(&self) {
        sleep(Duration::from_millis(self.world.roll(3000))).await;
    }

    /// Ends every fault, and waits until each node is a voter that follows one leader.
    pub(crate) async fn heal(&self) -> Result<(), String> {
        self.world.network.conditions.take();
        self.nodes().iter().for_each(Node::start);
        let standings = || {
            self.nodes()
                .into_iter()
                .map(|node| node.serving().map(|(member, _)| member.standing()))
                .collect::<Vec<_>>()
        };
        let is_whole = || {
            let all = standings();
            self.leader().is_some_and(|(leader, member)| {
                let members = member.standing().status.members;
                members.len() == all.len()
                    && members.iter().all(|one| {
                        one.role != MemberRole::Learner
                            && one.lag.is_some_and(|lag| lag < 20)
                            && one.silent_ms < Some(300)
                    })
                    && all.iter().all(|one| {
                        one.as_ref().is_some_and(|one| {
                            one.is_readable && one.status.leader == Some(leader.number)
                        })
                    })
            })
        };
        let wait = async {
            while !is_whole() {
                sleep(Duration::from_millis(100)).await;
            }
        };
        timeout(PATIENCE, wait)
            .await
            .map_err(|_| format!("the group does not recover: {:?}", standings()))
    }

    async fn disturb(&self, mut faults: Vec<&'static str>) -> Result<(), String> {
        self.world.dice.borrow_mut().shuffle(&mut faults);
        self.heal().await?;
        for what in faults {
            if self.world.failure.borrow().is_none() {
                timeout(10 * PATIENCE, self.fault(what))
                    .await
                    .map_err(|_| format!("the {what} never ends"))??;
                self.pass_time().await;
            }
            if self.world.roll(2) == 0 {
                self.heal().await?;
            }
        }
        self.heal().await?;
        sleep(Duration::from_secs(1)).await;
        Ok(())
    }

    async fn fault(&self, what: &'static str) -> Result<(), String> {
        let (world, victim) = (&self.world, self.victim());
        tracing::info!(target: "udepot_replica", "--- {:?}: {what}, node {}", world.start.elapsed(), victim.number);
        world.count(what);
        let others = self
            .nodes()
            .into_iter()
            .map(|node| node.number)
            .filter(|&other| other != victim.number);
        match what {
            "power cut" => victim.cut_power().await,
            "blackout" => {
                for node in self.nodes() {
                    node.cut_power().await;
                }
                self.nodes().iter().for_each(Node::start);
            }
            "partition" | "one way" => {
                let ways =
                    others.flat_map(|other| [(victim.number, other), (other, victim.number)]);
                let cut = ways.filter(|_| what == "partition" || world.roll(2) == 0).collect();
                world.network.conditions.replace(Conditions { cut, ..Conditions::default() });
            }
            // openraft's leader refuses writes after 600 ms of silence, and may still keep its lead.
            "stall" => {
                for _ in 0..3 {
                    self.cut_off(&self.nodes());
                    sleep(Duration::from_millis(600 + world.roll(800))).await;
                    self.heal().await?;
                    sleep(Duration::from_millis(300)).await;
                }
            }
            "warm copy" => self.restore_warm_copy().await?,
            "stranded" => self.lose_leader_during_image(false).await?,
            "stalled image" => self.lose_leader_during_image(true).await?,
            "overruled twice" => self.overrule_image(true).await?,
            "heir" => self.lose_leader_after_image().await?,
            "bare majority" => self.need_image_for_majority().await?,
            "overruled" => self.overrule_image(false).await?,
            "slow image" => self.send_image_slowly().await?,
            "mishaps" => world.network.conditions.borrow_mut().mishaps = 20,
            "replay" => world.network.replay(),
            "restart" => {
                victim.shut_down().await;
                self.pass_time().await;
                victim.start();
            }
            "transfer" => {
                if let Some((_, leader)) = self.leader() {
                    _ = leader
                        .change(ClusterCommand::TransferLeader { node: Some(victim.number) })
                        .await;
                }
            }
            "replace" => tokio::select! {
                biased;
                result = self.replace(victim) => result?,
                () = self.workload.change_pools() => {}
            },
            _ => self.lose_store(victim, what == "old copy").await?,
        }
        Ok(())
    }

    pub(crate) fn cut_off(&self, nodes: &[Rc<Node>]) {
        let all = self.nodes();
        let pairs = nodes.iter().flat_map(|one| all.iter().map(|other| (one.number, other.number)));
        let cut = pairs.flat_map(|(one, other)| [(one, other), (other, one)]).collect();
        self.world.network.conditions.replace(Conditions { cut, ..Conditions::default() });
    }

    /// Heals the group, and gives its leader and its followers.
    pub(crate) async fn roles(&self) -> Result<(Rc<Node>, Vec<Rc<Node>>), String> {
        self.heal().await?;
        let (leader, _) = self.leader().expect("the group is whole");
        let followers = self.nodes().into_iter().filter(|node| node.number != leader.number);
        Ok((leader.clone(), followers.collect()))
    }

    /// The leader comes back from a copy that was taken while it ran. With the followers that have
    /// missed the last writes, it would be a majority.
    async fn restore_warm_copy(&self) -> Result<(), String> {
        let (leader, followers) = self.roles().await?;
        let (copy, (behind, current)) = (leader.image(), followers.split_at(followers.len() / 2));
        sleep(Duration::from_secs(4)).await;
        self.cut_off(behind);
        sleep(Duration::from_millis(400)).await;
        leader.cut_power().await;
        leader.replace_disk(Some(copy));
        leader.start();
        self.cut_off(current);
        sleep(Duration::from_secs(3)).await;
        self.heal().await
    }

    /// A group survives the loss of one store at a time.
    async fn lose_store(&self, victim: Rc<Node>, has_copy: bool) -> Result<(), String> {
        self.heal().await?;
        victim.shut_down().await;
        let copy = has_copy.then(|| victim.image());
        self.heal().await?;
        self.pass_time().await;
        victim.cut_power().await;
        victim.replace_disk(copy);
        self.heal().await
    }

    async fn replace(&self, old: Rc<Node>) -> Result<(), String> {
        self.heal().await?;
        let number = self.nodes().iter().map(|node| node.number).max().unwrap() + 1;
        let new = Node::new(&self.world, number);
        new.start();
        self.workload.nodes.borrow_mut().push(new);
        self.change(ClusterCommand::Add { node: number, address: number.to_string() }).await?;
        self.heal().await?;
        self.change(ClusterCommand::Remove { node: old.number }).await?;
        self.workload.nodes.borrow_mut().retain(|node| node.number != old.number);
        self.pass_time().await;
        old.cut_power().await;
        Ok(())
    }

    async fn change(&self, command: ClusterCommand) -> Result<(), String> {
        for _ in 0..100 {
            if let Some((_, leader)) = self.leader()
                && leader.change(command.clone()).await.is_ok()
            {
                return Ok(());
            }
            sleep(Duration::from_millis(100)).await;
        }
        Err(format!("{command:?} keeps failing"))
    }

    async fn compare(&self) -> Result<(), String> {
        // The short lifetimes and the deadlines pass meanwhile.
        sleep(Duration::from_secs(4)).await;
        self.heal().await?;
        let mut first = None;
        for node in self.nodes() {
            let (member, store) = node.serving().unwrap();
            member.catch_up().await.map_err(|fault| fault.message)?;
            let found =
                content(&store).await.map_err(|cause| format!("node {}: {cause}", node.number))?;
            self.workload.check(&found)?;
            let first = first.get_or_insert_with(|| found.clone());
            if let Some(key) =
                found.keys().chain(first.keys()).find(|key| found.get(key) != first.get(key))
            {
                return Err(format!(
                    "node {} has {:?} for {key:?}, and the first {:?}",
                    node.number,
                    found.get(key),
                    first.get(key)
                ));
            }
        }
        Ok(())
    }
}
