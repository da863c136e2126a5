//! One pipelined connection's sets, deletes and gets, until the server dies under it.

use std::io::{self, BufWriter, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::mpsc::{SyncSender, TrySendError, sync_channel};
use std::thread;

use anyhow::{Context, Error, Result, ensure};
use fastrand::Rng;

use super::model::{Model, State, Value, agrees, describe, key_name};
use crate::client::{Client, set_request};

/// The share of writes that are sets, which is also the share of keys that hold a value.
const SET_SHARE: f64 = 0.85;
/// A fifth of the requests go to this many keys, so that requests in flight share keys.
const HOT_KEYS: usize = 8;
const MAX_DEPTH: usize = 96;

/// A request, as the states of its key before and after it.
struct Request {
    key: usize,
    before: State,
    /// `None` for a get.
    after: Option<State>,
}

/// Mostly small values, and now and then one of up to 1 MiB.
fn value_bytes(rng: &mut Rng) -> usize {
    let longest = match rng.u32(..1000) {
        0..50 => 0,
        50..700 => 2 << 10,
        700..990 => 16 << 10,
        990..999 => 128 << 10,
        _ => 1 << 20,
    };
    rng.usize(..=longest)
}

fn next_state(rng: &mut Rng) -> State {
    (rng.f64() < SET_SHARE).then(|| Value { stamp: rng.u32(..), bytes: value_bytes(rng) })
}

/// Gives keys their first values until those come to `bytes`. Later writes draw from the same
/// distribution, so the total stays about there.
pub(super) fn fill(
    address: SocketAddr,
    connection: usize,
    bytes: usize,
    rng: &mut Rng,
) -> Result<Model> {
    let mut client = Client::connect(address)?;
    let (mut states, mut total) = (Vec::new(), 0);
    while total < bytes {
        let mut sent = 0;
        while total < bytes && sent < MAX_DEPTH {
            let state = next_state(rng);
            if let Some(value) = state {
                let key = key_name(connection, states.len());
                client.send(set_request(&key, value.stamp, &value.contents()))?;
                total += value.bytes;
                sent += 1;
            }
            states.push(state);
        }
        (0..sent).try_for_each(|_| client.expect("STORED"))?;
    }
    Ok(Model::new(connection, states))
}

/// Runs until something fails, and gives the failure: an [`io::Error`] if the connection was cut.
/// `acknowledge` hears of each acknowledged write.
pub(super) fn run(
    address: SocketAddr,
    model: &mut Model,
    mut rng: Rng,
    acknowledge: impl Fn(State),
) -> Error {
    let connected = Client::connect(address).and_then(|c| Ok((c.socket().try_clone()?, c)));
    let (socket, mut client) = match connected {
        Ok(connected) => connected,
        Err(error) => return error,
    };
    let (sender, requests) = sync_channel(rng.usize(1..=MAX_DEPTH));
    let (connection, states) = (model.connection, model.known.clone());
    let writer = thread::spawn(move || write(socket, connection, states, rng, &sender));

    let mut failure = None;
    for request in requests {
        if failure.is_none() {
            failure = check_reply(&mut client, connection, &request).err();
            if failure.is_some() {
                // This makes the writer fail too, which ends the requests.
                _ = client.socket().shutdown(Shutdown::Both);
            }
        }
        match request.after {
            Some(state) if failure.is_some() => model.in_doubt[request.key].push(state),
            Some(state) => {
                model.known[request.key] = state;
                acknowledge(state);
            }
            None => {}
        }
    }
    let Err(cut) = writer.join().expect("the writer does not panic");
    failure.unwrap_or(cut.into())
}

/// The reader hears of each request before any of it is sent.
fn write(
    socket: TcpStream,
    connection: usize,
    mut states: Vec<State>,
    mut rng: Rng,
    reader: &SyncSender<Request>,
) -> io::Result<std::convert::Infallible> {
    let mut socket = BufWriter::with_capacity(64 << 10, socket);
    loop {
        let keys = if rng.u8(..5) == 0 { HOT_KEYS.min(states.len()) } else { states.len() };
        let key = rng.usize(..keys);
        let after = (rng.u8(..8) > 0).then(|| next_state(&mut rng));
        let request = Request { key, before: states[key], after };
        states[key] = after.unwrap_or(request.before);
        if let Err(TrySendError::Full(request)) = reader.try_send(request) {
            socket.flush()?;
            reader.send(request).expect("the reader takes every request");
        }
        let key = key_name(connection, key);
        match after {
            Some(Some(value)) => {
                socket.write_all(&set_request(&key, value.stamp, &value.contents()))
            }
            Some(None) => write!(socket, "delete {key}\r\n"),
            None => write!(socket, "get {key}\r\n"),
        }?;
    }
}

fn check_reply(client: &mut Client, connection: usize, request: &Request) -> Result<()> {
    match (request.after, request.before) {
        (Some(Some(_)), _) => client.expect("STORED"),
        (Some(None), Some(_)) => client.expect("DELETED"),
        (Some(None), None) => client.expect("NOT_FOUND"),
        (None, state) => client.items().and_then(|items| {
            let found = describe(items.first());
            ensure!(agrees(state, items.first()), "a get found {found:?}, not {state:?}");
            Ok(())
        }),
    }
    .with_context(|| format!("key {}", key_name(connection, request.key)))
}
