//! What the client does with a replicated group, whose members are mocks.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

use anyhow::Result;
use bytes::BytesMut;
use futures_util::future::join_all;
use udepot_client::{Builder, Client, Server};
use udepot_proto::command::{
    Answer, ClusterCommand, ClusterStatus, Code, Command, Fault, Reply, Welcome,
};
use udepot_proto::native::{Frame, HEADER_BYTES, MAX_BODY_BYTES, decode_request, encode_answer};
use xtask::server::PATIENCE;

use crate::fixture::{eventually, fails};

/// What a member does with a get or a put.
enum Act {
    Serve,
    Refuse(Code),
    /// It closes the connection, and takes no other.
    Die,
    /// It answers nothing more on this connection.
    Hang,
}

type Script = dyn Fn(u64, &str) -> Act + Send + Sync;

/// Two members, with the numbers 0 and 1.
struct Group {
    leader: AtomicU64,
    dead: [AtomicBool; 2],
    /// Takes the member and the key.
    script: Box<Script>,
    /// Each get and put that has arrived, with its member.
    log: Mutex<Vec<(u64, String)>>,
}

impl Group {
    fn start(
        leader: u64,
        script: impl Fn(u64, &str) -> Act + Send + Sync + 'static,
    ) -> Result<(Arc<Self>, Builder)> {
        let (dead, log) = Default::default();
        let group = Arc::new(Self { leader: leader.into(), dead, script: Box::new(script), log });
        let mut addresses = Vec::new();
        for node in 0..2 {
            let (listener, group) = (TcpListener::bind("127.0.0.1:0")?, Arc::clone(&group));
            addresses.push(listener.local_addr()?.to_string());
            thread::spawn(move || {
                for socket in listener.incoming().flatten() {
                    let group = Arc::clone(&group);
                    thread::spawn(move || group.serve(node, socket));
                }
            });
        }
        Ok((group, Client::sharded([Server::group(addresses)]).timeout(PATIENCE)))
    }

    fn serve(&self, node: u64, mut socket: TcpStream) -> Result<()> {
        let (dead, mut hangs) = (&self.dead[node as usize], false);
        socket.set_nodelay(true)?;
        while !dead.load(SeqCst) {
            let mut input = BytesMut::zeroed(HEADER_BYTES);
            socket.read_exact(&mut input)?;
            let bytes = Frame::measure(&input, MAX_BODY_BYTES).unwrap();
            input.resize(bytes, 0);
            socket.read_exact(&mut input[HEADER_BYTES..])?;
            let (frame, leader) = (Frame::take(&mut input, bytes), self.leader.load(SeqCst));
            let (id, command) = (frame.id, decode_request(frame).unwrap().command);
            let answer: Answer = match &command {
                _ if hangs => continue,
                Command::Hello { .. } => Ok(Reply::Welcome(Welcome {
                    window: 64,
                    run: node,
                    is_sync: true,
                    is_follower: node != leader,
                })),
                Command::Cluster(ClusterCommand::Status) => Ok(Reply::Cluster(
                    ClusterStatus { node, leader: Some(leader), ..Default::default() }.into(),
                )),
                Command::LocalReads(true) => {
                    self.log.lock().unwrap().push((node, "local reads".into()));
                    Ok(Reply::Done)
                }
                Command::Get { key } | Command::Put { key, .. } => {
                    let key = str::from_utf8(key)?;
                    self.log.lock().unwrap().push((node, key.into()));
                    match (self.script)(node, key) {
                        Act::Serve if matches!(command, Command::Get { .. }) => Ok(Reply::Absent),
                        Act::Serve => Ok(Reply::Stored(1.into())),
                        Act::Refuse(code) => Err(Fault::new(code, "refused")),
                        act => {
                            hangs = true;
                            dead.store(matches!(act, Act::Die), SeqCst);
                            self.leader.store(1 - node, SeqCst);
                            continue;
                        }
                    }
                }
                _ => Ok(Reply::Done),
            };
            let mut output = BytesMut::new();
            assert!(encode_answer(id, answer, &mut output).is_none());
            socket.write_all(&output)?;
        }
        Ok(())
    }

    fn keys(&self) -> Vec<String> {
        self.log.lock().unwrap().iter().map(|(_, key)| key.clone()).collect()
    }

    fn last_member(&self) -> Option<u64> {
        self.log.lock().unwrap().last().map(|&(node, _)| node)
    }
}

#[test]
fn the_client_follows_the_leader_and_keeps_the_order_of_writes() -> Result<()> {
    // The follower is slow, so a write to the leader could pass those that it still has.
    let (group, builder) = Group::start(1, |node, _| {
        thread::sleep(std::time::Duration::from_millis(node));
        Act::Serve
    })?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (client, mut sent) = (runtime.block_on(builder.connect())?, Vec::new());
    for leader in [1, 0] {
        group.leader.store(leader, SeqCst);
        eventually("the move to the leader", || {
            let keys: Vec<_> =
                (sent.len()..sent.len() + 150).map(|number| number.to_string()).collect();
            let puts: Vec<_> = keys.iter().map(|key| client.put(key, "")).collect();
            runtime.block_on(in_order(puts)).into_iter().try_for_each(|put| put.map(drop))?;
            sent.extend(keys);
            Ok(group.last_member() == Some(leader))
        })?;
    }
    assert_eq!(group.keys(), sent);
    Ok(())
}

/// Polls each call once, in order, before it waits for any.
async fn in_order<F: Future>(calls: Vec<F>) -> Vec<F::Output> {
    let mut calls: Vec<_> =
        calls.into_iter().map(|call| Box::pin(futures_util::future::maybe_done(call))).collect();
    for call in &mut calls {
        futures_util::FutureExt::now_or_never(call);
    }
    join_all(&mut calls).await;
    calls.iter_mut().map(|call| call.as_mut().take_output().unwrap()).collect()
}

#[tokio::test]
async fn a_lost_member_is_left_and_only_reads_are_sent_again() -> Result<()> {
    for hangs in [false, true] {
        let is_first = AtomicBool::new(true);
        let (group, builder) =
            Group::start(0, move |_, key| match key == "write" && is_first.swap(false, SeqCst) {
                true if hangs => Act::Hang,
                true => Act::Die,
                false => Act::Serve,
            })?;
        let client = builder.connect().await?;
        let (put, get) = tokio::join!(biased; client.put("write", ""), client.get("read"));
        fails!(put, Uncertain { .. });
        assert!(get?.is_none());
        assert_eq!(group.keys(), ["write", "read"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_refused_request_is_sent_again_unless_a_later_write_has_passed_it() -> Result<()> {
    let refused = Mutex::new(std::collections::HashSet::new());
    let (group, builder) = Group::start(0, move |_, key| match key {
        "doubt" => Act::Refuse(Code::InDoubt),
        _ if key.starts_with("once") && refused.lock().unwrap().insert(key.to_owned()) => {
            Act::Refuse(Code::Unavailable)
        }
        _ => Act::Serve,
    })?;
    // A move to the other member would send a read once more.
    group.dead[1].store(true, SeqCst);
    let client = builder.clone().connect().await?;
    let (first, second, get) = tokio::join!(biased; client.put("once 1", ""), client.put("once 2", ""), client.get("once 3"));
    first.and(second).and(get)?;
    assert_eq!(group.keys(), ["once 1", "once 2", "once 3"].repeat(2));

    group.log.lock().unwrap().clear();
    let (passed, later) = tokio::join!(biased; client.put("once 4", ""), client.put("later", ""));
    fails!(passed, Unavailable { .. });
    later?;
    fails!(client.put("doubt", "").await, Uncertain { .. });
    fails!(builder.wait_for_server(false).connect().await?.get("once 5").await, Unavailable { .. });
    assert_eq!(group.keys(), ["once 4", "later", "doubt", "once 5"]);
    Ok(())
}

#[tokio::test]
async fn a_member_that_is_cut_off_is_left_and_local_reads_are_asked_for() -> Result<()> {
    let (group, builder) = Group::start(0, |node, key| match (node, key) {
        (0, "cut off") => Act::Refuse(Code::Unavailable),
        _ => Act::Serve,
    })?;
    builder.clone().connect().await?.put("cut off", "").await?;
    assert_eq!(group.last_member(), Some(1));
    assert!(!group.keys().contains(&"local reads".into()));
    builder.local_reads(true).connect().await?.get("k").await?;
    let log = group.log.lock().unwrap();
    let reader = log.iter().find(|(_, key)| key == "k").unwrap().0;
    assert!(log.contains(&(reader, "local reads".into())));
    Ok(())
}
