//! `cargo xtask cluster`: real processes under kills, pauses, partitions and changes to the membership.
//! Porcupine checks that what their clients saw is linearizable.

mod group;
mod history;
mod relay;

use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use udepot_client::{BlockingClient, Client, Error};

pub use self::group::Group;
use self::history::{Call, History};
use crate::server::{PATIENCE, Signal};
use crate::workspace;

const CLIENTS: u64 = 6;
/// The clients move on to other keys after so many calls, which keeps each key's history short.
const CALLS_PER_KEY_SET: u64 = 300;
const FAULTS: [&str; 7] = ["kill", "pause", "partition", "transfer", "wipe", "replace", "blackout"];

/// What the clients share.
struct Load {
    history: History,
    addresses: Mutex<Vec<String>>,
    calls: AtomicU64,
    is_over: AtomicBool,
}

/// Goes through each kind of fault `rounds` times, and then shows that the check can fail.
pub fn run(binary: &Path, rounds: u32, seed: u64) -> Result<()> {
    println!("seed {seed}");
    history::lint_checker()?;
    let mut group = Group::new(binary, &workspace::target()?, 3, &["--size", "64M"])?;
    group.heal()?;
    let load = Load {
        history: History::new(),
        addresses: Mutex::default(),
        calls: AtomicU64::new(1),
        is_over: AtomicBool::new(false),
    };
    load.follow(&group);
    thread::scope(|scope| {
        let load = &load;
        let clients: Vec<_> = (0..CLIENTS)
            .map(|number| scope.spawn(move || load.play(fastrand::Rng::with_seed(seed ^ number))))
            .collect();
        let mut dice = fastrand::Rng::with_seed(seed);
        let disturbed = (0..rounds)
            .flat_map(|_| FAULTS)
            .try_for_each(|fault| disturb(&mut group, load, fault, &mut dice));
        load.is_over.store(true, SeqCst);
        clients
            .into_iter()
            .try_for_each(|client| client.join().expect("a client does not panic"))
            .and(disturbed)
    })?;
    let (calls, in_doubt) = load.history.counts();
    ensure!(calls >= 200, "only {calls} calls were answered");
    ensure!(load.history.is_linearizable()?, "the history of seed {seed} is not linearizable");
    println!("Porcupine finds {calls} calls linearizable, of which {in_doubt} are in doubt");
    catch_stale_read(&mut group)
}

impl Load {
    fn follow(&self, group: &Group) {
        *self.addresses.lock().expect("no holder panics") =
            group.numbers().into_iter().map(|node| group.native_address(node)).collect();
    }

    /// Stays with one node for a while, as a stock client would.
    fn play(&self, mut dice: fastrand::Rng) -> Result<()> {
        while !self.is_over.load(SeqCst) {
            let address = dice
                .choice(self.addresses.lock().expect("no holder panics").clone())
                .expect("there are nodes");
            let Ok(client) =
                Client::builder(address).timeout(Duration::from_secs(3)).connect_blocking()
            else {
                sleep(Duration::from_millis(50));
                continue;
            };
            for _ in 0..100 {
                let number = self.calls.fetch_add(1, SeqCst);
                let key = format!("{}/{}", number / CALLS_PER_KEY_SET, dice.u8(..3));
                let call = [
                    Call::Get,
                    Call::Get,
                    Call::Get,
                    Call::Put(number),
                    Call::Add(number),
                    Call::Delete,
                ][dice.usize(..6)];
                if !self.history.call(&client, &key, call)? {
                    break;
                }
                sleep(Duration::from_millis(2));
            }
        }
        Ok(())
    }
}

/// Makes one fault, which hits the leader two times in three, and waits until the group is whole again.
fn disturb(group: &mut Group, load: &Load, fault: &str, dice: &mut fastrand::Rng) -> Result<()> {
    let (leader, any) = (group.heal()?, dice.choice(group.numbers()).expect("there are nodes"));
    let (victim, span) =
        (if dice.bool() { leader } else { any }, Duration::from_millis(dice.u64(1000..3000)));
    sleep(Duration::from_millis(500));
    println!("{fault}: node {victim}, while node {leader} leads");
    match fault {
        "kill" => group.take(victim).kill().map(|_| sleep(span))?,
        "pause" => {
            group.server(victim).signal(Signal::STOP)?;
            sleep(span);
            group.server(victim).signal(Signal::CONT)?;
        }
        "partition" => {
            group.isolate(Some(victim));
            sleep(span);
        }
        "transfer" => insist(group, |client| client.transfer_leader(Some(any)))?,
        "wipe" => {
            group.take(victim).kill()?;
            std::fs::remove_file(group.data(victim))?;
        }
        "replace" => {
            let new = group.numbers().last().expect("there are nodes") + 1;
            group.reserve(new)?;
            group.start(new)?;
            insist(group, |client| client.add_member(new, &group.peer_address(new)))?;
            group.heal()?;
            let is_gone = |error: &Error| error.to_string().contains("is no member");
            insist(group, |client| {
                client
                    .remove_member(victim)
                    .or_else(|error| if is_gone(&error) { Ok(()) } else { Err(error) })
            })?;
            group.forget(victim);
            load.follow(group);
        }
        _ => group.numbers().into_iter().try_for_each(|node| group.take(node).kill().map(drop))?,
    }
    group.heal().map(drop)
}

/// Repeats a change to the cluster until it succeeds. An election that a busy host causes can fail one.
fn insist(
    group: &Group,
    change: impl Fn(&BlockingClient) -> udepot_client::Result<()>,
) -> Result<()> {
    let start = Instant::now();
    while let Err(error) = change(&group.client()?) {
        ensure!(start.elapsed() < PATIENCE, "the change keeps failing: {error}");
        sleep(Duration::from_millis(200));
    }
    Ok(())
}

/// A local read on a node that is cut off gives an old value, which the check must refuse.
fn catch_stale_read(group: &mut Group) -> Result<()> {
    let leader = group.heal()?;
    let follower =
        group.numbers().into_iter().find(|&node| node != leader).expect("there are three");
    let (history, writer) = (History::new(), group.builder(leader).connect_blocking()?);
    let succeed = |client: &BlockingClient, call| {
        let start = Instant::now();
        while !history.call(client, "control", call)? {
            ensure!(start.elapsed() < PATIENCE, "a call keeps failing");
        }
        Ok(())
    };
    succeed(&writer, Call::Put(1))?;
    succeed(&group.builder(follower).connect_blocking()?, Call::Get)?;
    let reader = group.builder(follower).local_reads(true).connect_blocking()?;
    group.isolate(Some(follower));
    succeed(&writer, Call::Put(2))?;
    ensure!(history.is_linearizable()?, "the control fails before its stale read");
    succeed(&reader, Call::Get)?;
    ensure!(!history.is_linearizable()?, "the check has missed a stale read");
    println!("Porcupine refuses a stale local read");
    Ok(())
}
