//! A store that is no member yet. It founds a group, or waits for a leader's image.
//!
//! One node founds the group alone, and then adds the others as it would add any new node. So every
//! other member starts from an image, and the founder's store may have any content. A new node has
//! no vote meanwhile. A member that has emptied its store for an image keeps its vote, or else the loss
//! of the leader would leave no majority to send the image.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::{self, FuturesUnordered, StreamExt};
use openraft::raft::{VoteRequest, VoteResponse};
use udepot_core::replica::Resume;

use crate::peers::{
    Greeting, Link, MAX_CALLERS, Offer, PartReceiver, Peers, Request, Response, WRITE_PATIENCE,
    receive, send, within,
};
use crate::state::State;
use crate::types::{Types, node_of};
use crate::{Connection, Error, Inbox, Route, Standing};

const ASKING_INTERVAL: Duration = Duration::from_millis(100);

/// Returns once the store is a member.
pub(crate) async fn join(peers: &Rc<Peers>, inbox: &mut Inbox) -> Result<(), Error> {
    let own = peers.greeting();
    let may_found = own.group.is_none() && peers.settings.bootstrap;
    if own.has_own_data && !may_found {
        let cause = "the store has data and is no member of a cluster. Give --bootstrap to found a cluster \
                     with that data, or start this node with an empty store to have it join one";
        return Err(Error::Refused(cause.into()));
    }
    if !may_found {
        tracing::info!(
            "waiting for a leader to send the store: a new node needs `udepot cluster add`, and a new cluster --bootstrap"
        );
    }
    let mut standing = Standing {
        route: if may_found { Route::Electing } else { Route::Nowhere },
        ..Standing::default()
    };
    standing.status.node = peers.settings.node;
    inbox.publish(standing);
    let (is_loading, mut callers) = (Cell::new(false), FuturesUnordered::new());
    let answer_callers = async {
        loop {
            tokio::select! {
                biased;
                Some(result) = callers.next() => if matches!(result, Ok(())) { return },
                caller = peers.transport.accept(), if callers.len() < MAX_CALLERS => callers.push(answer(peers, caller, &is_loading)),
            }
        }
    };
    tokio::select! {
        biased;
        () = answer_callers => Ok(()),
        founded = found(peers), if may_found => founded,
        () = inbox.refuse() => Ok(()),
    }
}

/// Founds a group if this node is the one to do so. Otherwise it never returns, or fails.
///
/// Every listed node must say that it belongs to no group. So a member that has lost its store and
/// still has `--bootstrap` founds nothing.
async fn found(peers: &Peers) -> Result<(), Error> {
    let (own, mut awaited) = (peers.greeting(), String::new());
    loop {
        let ask = async |(&node, address): (&u64, &String)| match node == peers.settings.node {
            true => Ok(own.clone()),
            false => check(peers.dial(address).await.map(|(_, peer)| peer), node, &own)
                .map_err(|cause| format!("node {node} at {address}: {cause}")),
        };
        let answers = join_all(own.list.iter().map(ask)).await;
        if answers.iter().flatten().any(|peer| peer.group.is_some())
            || peers.storage.state().group.is_some()
        {
            let cause = "the store has data of its own, and the cluster exists already: start this node with an empty store";
            return if own.has_own_data {
                Err(Error::Refused(cause.into()))
            } else {
                std::future::pending().await
            };
        }
        match answers.into_iter().collect::<Result<Vec<_>, _>>() {
            Ok(all) if founder(&all)? == own.id => break,
            Ok(_) => {}
            Err(cause) if cause != awaited => {
                tracing::info!(
                    "founding the cluster takes every listed node, and waits for {cause}"
                );
                awaited = cause;
            }
            Err(_) => {}
        }
        tokio::time::sleep(ASKING_INTERVAL).await;
    }
    tracing::info!("founding the cluster");
    let (group, is_founding) = (Some(peers.settings.random[1]), own.list.len() > 1);
    peers.storage.update(|state| (state.group, state.is_founding) = (group, is_founding)).await
}

fn check(answer: io::Result<Greeting>, node: u64, own: &Greeting) -> Result<Greeting, String> {
    match answer.map_err(|cause| cause.to_string())? {
        peer if node_of(peer.id) != node => Err(format!("node {} answers there", node_of(peer.id))),
        peer if peer.group.is_none() && peer.list != own.list => {
            Err("it was started with another --cluster".into())
        }
        peer => Ok(peer),
    }
}

/// The id of the node with data, or else of the first.
fn founder(all: &[Greeting]) -> Result<u64, Error> {
    let with_data: Vec<_> = all.iter().filter(|one| one.has_own_data).collect();
    let founder = match with_data[..] {
        [] => all
            .iter()
            .min_by_key(|one| (one.capacity_bytes, one.id))
            .expect("the list has this node"),
        [one] => one,
        [one, other, ..] => {
            let (one, other) = (node_of(one.id), node_of(other.id));
            return Err(Error::Refused(format!(
                "nodes {one} and {other} both have data, and only one founder may: nothing was changed"
            )));
        }
    };
    match all.iter().find(|one| one.capacity_bytes < founder.capacity_bytes) {
        None => Ok(founder.id),
        Some(small) => Err(Error::Refused(format!(
            "the store of node {} is smaller than that of node {}, which has the data: create it with --size {}",
            node_of(small.id),
            node_of(founder.id),
            founder.capacity_bytes
        ))),
    }
}

/// Answers one caller. Succeeds if that has sent a whole image.
async fn answer(
    peers: &Peers,
    caller: Box<dyn Connection>,
    is_loading: &Cell<bool>,
) -> io::Result<()> {
    let (mut link, peer) = peers.greet(caller).await?;
    loop {
        let request = receive(&mut link).await?;
        let State { group, vote: own_vote, .. } = peers.storage.state().clone();
        let is_welcome = peer.group.is_some()
            && group.is_none_or(|group| Some(group) == peer.group)
            && !peers.greeting().has_own_data;
        let response = match request {
            _ if !is_welcome => Response::Busy,
            Request::Append { request, .. } => Response::needing_image(&request, own_vote),
            Request::Image(offer) => match own_vote.filter(|own| *own > offer.vote) {
                Some(own) => Response::Image(own),
                None if is_outdated(&peers.storage.state(), &offer) || is_loading.replace(true) => {
                    Response::Busy
                }
                None => {
                    peers.storage.store.set_time(offer.time_ms);
                    let loaded = load(peers, link, peer.group, offer).await;
                    return loaded.inspect_err(|cause| {
                        tracing::info!("emptying the store, to load the leader's: {cause}");
                        peers.storage.reopen(Resume::Empty(peers.storage.state().encode()));
                    });
                }
            },
            Request::PreVote(request) => {
                judge(peers, &request).map_or(Response::Busy, Response::Vote)
            }
            Request::Vote(request) => match judge(peers, &request) {
                // The image's sender may be gone unnoticed. The candidate asks again.
                Some(answer) if answer.vote_granted && is_loading.get() => {
                    peers.storage.reopen(Resume::Empty(peers.storage.state().encode()));
                    Response::Busy
                }
                Some(answer) if answer.vote_granted => {
                    let give = |state: &mut State| state.vote = Some(request.vote);
                    peers.storage.update(give).await.map_err(io::Error::other)?;
                    Response::Vote(VoteResponse { vote: request.vote, ..answer })
                }
                answer => answer.map_or(Response::Busy, Response::Vote),
            },
            _ => Response::Busy,
        };
        send(&mut link, &response).await?;
    }
}

/// Whether the image lacks entries that the member has acknowledged to its sender.
fn is_outdated(state: &State, offer: &Offer) -> bool {
    let least = state.awaits_image.filter(|_| state.vote == Some(offer.vote));
    offer.meta.last_log_id.is_none_or(|last| Some(last.index) < least)
}

/// Judges a candidate as Raft does, by the log that this member had before it emptied its store. `None`
/// if the node is new, and so has no vote.
fn judge(peers: &Peers, request: &VoteRequest<Types>) -> Option<VoteResponse<Types>> {
    let state = peers.storage.state();
    let (vote, last) = (state.vote?, Some(state.former_last?));
    Some(VoteResponse::new(vote, last, request.vote >= vote && request.last_log_id >= last))
}

/// Fills the store from the image that follows on `link`.
async fn load(
    peers: &Peers,
    link: Link,
    group: Option<u64>,
    Offer { vote, meta, is_committed, .. }: Offer,
) -> io::Result<()> {
    let storage = &peers.storage;
    let begin = |state: &mut State| {
        let least = state.awaits_image.filter(|_| state.vote == Some(vote));
        (state.group, state.vote, state.awaits_image) = (group, Some(vote), least.or(Some(0)))
    };
    storage.update(begin).await.map_err(io::Error::other)?;
    if !storage.store.is_blank() {
        return Err(io::Error::other("it has other content"));
    }
    tracing::info!("loading the leader's store");
    let (reader, mut writer) = tokio::io::split(link);
    send(&mut writer, &Response::Ready).await?;
    let parts = stream::unfold(
        (tokio::io::BufReader::new(reader), PartReceiver::default()),
        async |(mut reader, mut receiver)| {
            Some((within(WRITE_PATIENCE, receiver.receive(&mut reader)).await, (reader, receiver)))
        },
    );
    storage.install(&meta, (!is_committed).then_some(vote), parts.boxed_local()).await?;
    tracing::info!("loaded the leader's store");
    // A leader that misses this offers the image again, and hears that it is not needed.
    _ = send(&mut writer, &Response::Image(vote)).await;
    Ok(())
}
