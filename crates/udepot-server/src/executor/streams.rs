//! Readers, writers, scans and backups, which clients open, step through and close.
//!
//! Each holds a few megabytes at the most, and their number is bounded for each client and for each
//! worker. Nothing runs between two steps, so a client that stops costs only its place, which goes
//! to another once it has been unused for a while.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::future::ready;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{Fuse, LocalBoxStream, StreamExt, TryStreamExt};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};
use udepot_core::{Condition, LocalStore, Reader, Writer};
use udepot_proto::command::{Code, Command, Entry, Fault, Reply, Request};
use udepot_proto::native::MAX_READ_BYTES;

use super::Context;
use super::budget::{END_CHUNKS_BYTES, ENTRIES_BYTES, STEP_BYTES, UNUSED_PATIENCE};
use super::class::Class;
use super::data::{Data, entry_bytes, head_of_reader};
use super::faults::{Attempt, Faults, Stop};
use super::outdated::Outdated;
use super::source::Source;
use super::views::{ClientViews, View, ViewTable};
use crate::auth::{Need, Right};
use crate::counters::{Counter, Counters};

const MAX_STREAMS_OF_CLIENT: usize = 32;
const MAX_STREAMS_OF_WORKER: usize = 128;
/// A step of a scan ends after this long.
const STEP_TIME: Duration = Duration::from_millis(100);

type Items<T> = Fuse<LocalBoxStream<'static, udepot_core::Result<T>>>;

enum State {
    /// It has failed to open, or has been finished.
    Gone,
    Reader(Rc<Reader<LocalStore>>),
    Writer(Box<Upload>),
    Scan(Items<Entry<Data>>),
    /// A scan of every pool, of which the client sees those that it may read.
    StoreScan(Items<Entry<Data>>),
    Backup(Items<Bytes>),
}

struct Upload {
    writer: Writer<LocalStore>,
    length: u64,
    /// The pool and the key, if the write has no condition.
    replaces: Option<(Rc<LocalStore>, Bytes)>,
}

struct Stream {
    /// What opened it, which the token must still allow.
    opening: Request,
    /// The view that it was opened in, if any.
    view: OnceCell<Rc<View>>,
    /// The key, if the stream is a reader.
    key: OnceCell<Bytes>,
    used: Cell<Instant>,
    /// Its waiters are served in order.
    state: Mutex<State>,
}

/// A worker's streams, by the number of their client and the number that the client chose.
#[derive(Default)]
pub(super) struct StreamTable {
    open: RefCell<BTreeMap<(u64, u64), Rc<Stream>>>,
}

/// One client's streams, which are closed when this is dropped.
pub(super) struct ClientStreams {
    pub(super) table: Rc<StreamTable>,
    pub(super) client: u64,
}

impl StreamTable {
    fn add(&self, place: (u64, u64), opening: Request, is_peer: bool) -> Result<Rc<Stream>, Fault> {
        let mut open = self.open.borrow_mut();
        if open.contains_key(&place) {
            return Err(Fault::new(Code::Invalid, format!("stream {} is open already", place.1)));
        }
        if !is_peer {
            check_count(open.range((place.0, 0)..=(place.0, u64::MAX)).count())?;
        }
        if open.len() >= MAX_STREAMS_OF_WORKER {
            let unused = open.iter().filter(|(_, stream)| Rc::strong_count(stream) == 1);
            let oldest = unused.map(|(&place, stream)| (stream.used.get(), place)).min();
            let Some((_, place)) = oldest.filter(|(used, _)| used.elapsed() >= UNUSED_PATIENCE)
            else {
                return Err(Fault::new(Code::Overloaded, "too many streams are open: try again"));
            };
            open.remove(&place);
        }
        let stream = Stream {
            opening,
            view: OnceCell::new(),
            key: OnceCell::new(),
            used: Cell::new(Instant::now()),
            state: Mutex::new(State::Gone),
        };
        Ok(Rc::clone(open.entry(place).or_insert(Rc::new(stream))))
    }

    /// Leaves a later stream that has the same number.
    fn remove(&self, place: (u64, u64), stream: &Rc<Stream>) {
        let mut open = self.open.borrow_mut();
        if open.get(&place).is_some_and(|found| Rc::ptr_eq(found, stream)) {
            open.remove(&place);
        }
    }

    pub(super) fn close_writers(&self) {
        let is_writer =
            |stream: &Stream| matches!(stream.opening.command, Command::OpenWriter { .. });
        self.open.borrow_mut().retain(|_, stream| !is_writer(stream));
    }

    /// Closes unused writers once any worker has lacked space, and unused scans once any has lacked a
    /// place for one. Once views are short, it closes the unused streams that keep a stale view open. It
    /// never ends.
    pub(super) async fn reclaim(&self, counters: &Counters, views: &ViewTable) {
        let count = || {
            [
                counters.total(Counter::RefusedWrites),
                counters.total(Counter::RefusedScans),
                counters.total(Counter::RefusedViews) + views.refusals(),
            ]
        };
        loop {
            let before = count();
            tokio::time::sleep(UNUSED_PATIENCE / 10).await;
            let [lacks_space, lacks_scans, lacks_views] =
                [0, 1, 2].map(|kind| count()[kind] > before[kind]);
            self.open.borrow_mut().retain(|_, stream| {
                let is_wanted = stream.state.try_lock().is_ok_and(|state| match *state {
                    State::Writer(_) => lacks_space,
                    State::Scan(_) | State::StoreScan(_) | State::Backup(_) => lacks_scans,
                    State::Gone | State::Reader(_) => false,
                });
                let keeps_view = lacks_views
                    && Rc::strong_count(stream) == 1
                    && stream.view.get().is_some_and(|view| view.is_stale());
                !(is_wanted || keeps_view) || stream.used.get().elapsed() < UNUSED_PATIENCE
            });
        }
    }
}

fn gone() -> Fault {
    Fault::new(
        Code::Interrupted,
        "the stream is not open: it has failed, has ended, or was unused while others needed its place",
    )
}

/// Refuses another stream to a client that has so many open.
pub(super) fn check_count(streams: usize) -> Result<(), Fault> {
    if streams < MAX_STREAMS_OF_CLIENT {
        return Ok(());
    }
    let message = format!("the connection has {MAX_STREAMS_OF_CLIENT} streams open: close one");
    Err(Fault::new(Code::Overloaded, message))
}

/// The request with no key, and with no hold on the buffer that it arrived in.
pub(super) fn outline(Request { pool, command }: &Request) -> Request {
    let (stream, key) = (0, Bytes::new());
    let command = match command.split_view().1 {
        Command::OpenStoreScan { .. } => Command::OpenStoreScan { stream, prefix: key },
        Command::OpenWriter { options, .. } => {
            Command::OpenWriter { stream, key, options: *options }
        }
        Command::OpenBackup { .. } => Command::OpenBackup { stream },
        _ => Command::OpenReader { stream, key },
    };
    Request { pool: Bytes::copy_from_slice(pool), command }
}

impl Drop for ClientStreams {
    fn drop(&mut self) {
        let mut open = self.table.open.borrow_mut();
        while let Some((&place, _)) = open.range((self.client, 0)..=(self.client, u64::MAX)).next()
        {
            open.remove(&place);
        }
    }
}

impl ClientStreams {
    /// The pool and the key of the reader with this number.
    pub(super) fn key_of_reader(&self, number: u64) -> Option<(Bytes, Bytes)> {
        let stream = self.table.open.borrow().get(&(self.client, number))?.clone();
        Some((stream.opening.pool.clone(), stream.key.get()?.clone()))
    }

    /// Carries out a command on a stream.
    pub(super) async fn step(
        &self,
        request: &Request,
        views: &ClientViews,
        context: Context<'_>,
    ) -> Attempt {
        let (streams, command) = (&self.table, request.command.split_view().1);
        let place = (self.client, command.stream().expect("the command is on a stream"));
        context.budget.require(match *command {
            // A read holds its bytes twice.
            Command::Read { bytes, .. } => {
                2 * bytes.min(MAX_READ_BYTES) as usize + END_CHUNKS_BYTES
            }
            Command::Next { .. } => STEP_BYTES,
            _ => 0,
        })?;
        let (stream, opens) = match command {
            Command::Close { .. } => {
                streams.open.borrow_mut().remove(&place);
                views.close(place.1);
                return Ok(Reply::Done);
            }
            Command::Read { .. }
            | Command::Append { .. }
            | Command::Finish { .. }
            | Command::Next { .. } => {
                (streams.open.borrow().get(&place).cloned().ok_or_else(gone)?, false)
            }
            _ => (streams.add(place, outline(request), context.is_peer)?, true),
        };
        context.pass.check(Class::of(&stream.opening).need)?;
        if let Command::OpenReader { key, .. } = command {
            // A slice would keep the connection's whole input.
            _ = stream.key.set(Bytes::copy_from_slice(key));
        }
        // Tokio may otherwise return for fairness before it has taken a place in the queue.
        let mut state = tokio::task::unconstrained(stream.state.lock()).await;
        let attempt = match (command, &mut *state) {
            _ if opens => open(request, (&stream, &mut state), views, context).await,
            (&Command::Read { offset, bytes, .. }, State::Reader(reader)) => {
                let reader = Rc::clone(reader);
                // Reads overlap.
                drop(state);
                stream.used.set(Instant::now());
                return read(&reader, offset, bytes).await;
            }
            (Command::Append { .. } | Command::Finish { .. }, State::Writer(..)) => {
                write_part(command, &mut state, context.outdated).await
            }
            (Command::Next { .. }, State::Scan(items)) => {
                Ok(next_entries(items, context.faults, |_| true).await)
            }
            (Command::Next { .. }, State::StoreScan(items)) => {
                let may_read = |pool: &[u8]| context.pass.allows(Need::Pool(Right::Read, pool));
                Ok(next_entries(items, context.faults, may_read).await)
            }
            // No later step may say that a backup which failed has ended.
            (Command::Next { .. }, State::Backup(parts)) => {
                next_part(parts).await.inspect_err(|_| *state = State::Gone)
            }
            (_, State::Gone) => Err(gone().into()),
            _ => Err(Fault::new(Code::Invalid, "the stream is of another kind").into()),
        };
        stream.used.set(Instant::now());
        if matches!(*state, State::Gone) {
            streams.remove(place, &stream);
        }
        attempt
    }
}

async fn open(
    request: &Request,
    (stream, state): (&Stream, &mut State),
    views: &ClientViews,
    context: Context<'_>,
) -> Attempt {
    let (outdated, pool) = (context.outdated.clone(), || context.pools.current(&request.pool));
    let (view, command) = request.command.split_view();
    let source = async || match view {
        Some(view) => {
            let (source, view) = views.source(view, &request.pool, command).await?;
            stream.view.get_or_init(|| view);
            Ok(source)
        }
        None => pool().map(Source::Live),
    };
    let is_current = move |entry: &Entry<Data>| ready(!outdated.contains(&entry.key));
    *state = match command {
        Command::OpenReader { key, .. } if context.outdated.contains(key) => {
            return Ok(Reply::Absent);
        }
        Command::OpenReader { key, .. } => {
            let Some(reader) = source().await?.reader(key).await? else {
                return Ok(Reply::Absent);
            };
            let head = head_of_reader(&reader);
            *state = State::Reader(Rc::new(reader));
            return Ok(Reply::Opened(head));
        }
        Command::OpenWriter { key, options, .. } => {
            let pool = pool()?;
            let writer = pool.writer(key, *options)?;
            let replaces = (options.condition == Condition::Always)
                .then(|| (pool, Bytes::copy_from_slice(key)));
            State::Writer(Box::new(Upload { writer, length: 0, replaces }))
        }
        Command::OpenScan { prefix, .. } | Command::OpenStoreScan { prefix, .. }
            if prefix.len() > udepot_core::MAX_KEY_BYTES =>
        {
            return Err(Fault::new(Code::TooLarge, "the prefix is longer than any key").into());
        }
        Command::OpenScan { prefix, has_values, .. } => {
            let entries = source().await?.scan(prefix, *has_values)?;
            State::Scan(entries.try_filter(is_current).boxed_local().fuse())
        }
        Command::OpenStoreScan { prefix, .. } => State::StoreScan(
            source().await?.scan_all(prefix)?.try_filter(is_current).boxed_local().fuse(),
        ),
        _ => State::Backup(context.pools.current(b"")?.backup().boxed_local().fuse()),
    };
    Ok(Reply::Done)
}

async fn next_entries(
    items: &mut Items<Entry<Data>>,
    faults: &Faults,
    shows_pool: impl Fn(&[u8]) -> bool,
) -> Reply<Data> {
    let (deadline, mut entries, mut bytes) = (Instant::now() + STEP_TIME, Vec::new(), 0);
    while bytes < ENTRIES_BYTES {
        let entry = match timeout_at(deadline, items.next()).await {
            Ok(Some(entry)) => entry.map_err(|error| faults.of_store(&error)),
            Ok(None) if entries.is_empty() => return Reply::Done,
            Ok(None) | Err(_) => break,
        };
        bytes += entry_bytes(&entry);
        if entry.as_ref().ok().is_none_or(|entry| shows_pool(&entry.pool)) {
            entries.push(entry);
        }
    }
    Reply::Entries(entries)
}

/// Any failure ends the writer, so that a value with a gap is never stored.
async fn write_part(command: &Command, state: &mut State, outdated: &Outdated) -> Attempt {
    let State::Writer(mut upload) = std::mem::replace(state, State::Gone) else {
        unreachable!("it is a writer")
    };
    let error = match *command {
        Command::Append { offset, ref data, .. } if offset == upload.length => {
            let Err(error) = upload.writer.append(data).await else {
                upload.length += data.len() as u64;
                *state = State::Writer(upload);
                return Ok(Reply::Done);
            };
            error
        }
        Command::Finish { bytes, .. } if bytes == upload.length => {
            match upload.writer.finish().await {
                Ok(version) => return Ok(Reply::Stored(version)),
                Err(error) => error,
            }
        }
        _ => {
            let message = format!("the call does not follow the {} bytes so far", upload.length);
            return Err(Fault::new(Code::Interrupted, message).into());
        }
    };
    match &upload.replaces {
        Some((pool, key)) => Err(outdated.drop_value(pool, key, error).await.into()),
        None => Err(error.into()),
    }
}

async fn read(reader: &Reader<LocalStore>, offset: u64, bytes: u32) -> Attempt {
    if bytes > MAX_READ_BYTES {
        let message = format!("the read is of {bytes} bytes, and the limit is {MAX_READ_BYTES}");
        return Err(Fault::new(Code::TooLarge, message).into());
    }
    Ok(Reply::Data(Data::Made(
        reader.read_range(offset..offset.saturating_add(bytes.into())).await?,
    )))
}

async fn next_part(parts: &mut Items<Bytes>) -> Result<Reply<Data>, Stop> {
    Ok(match timeout_at(Instant::now() + STEP_TIME, parts.next()).await {
        Ok(Some(part)) => Reply::Data(Data::Made(part?)),
        Ok(None) => Reply::Done,
        Err(_) => Reply::Data(Data::Made(Bytes::new())),
    })
}
