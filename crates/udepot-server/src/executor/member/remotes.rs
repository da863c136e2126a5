//! A client's transactions and streams that are open on the leader.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use bytes::Bytes;
use udepot_proto::command::{Code, Command, Fault, Request};

use super::upstream::Upstream;
use crate::auth::{Need, Pass, Right};
use crate::executor::{Class, streams};

/// As many as a client may have open on one server.
const MAX_REMOTES: usize = 1024 + 32;

/// Closes its stream or view on the leader when it is dropped.
struct Remote {
    upstream: Rc<Upstream>,
    /// Its number there, where all clients share one connection.
    number: u64,
    /// What has opened a stream. The token must still allow that at each step.
    opening: Option<Request>,
    /// The pools that a transaction has written to, which the token must still allow at the commit.
    written: BTreeSet<Bytes>,
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.upstream.close(self.number);
    }
}

/// The number of the view that a command is on, and the number of its stream.
fn numbers(command: &mut Command) -> (Option<&mut u64>, Option<&mut u64>) {
    match command {
        Command::InView { view, command } => (Some(view), numbers(command).1),
        Command::OpenSnapshot { view }
        | Command::Begin { view }
        | Command::Commit { view }
        | Command::Rollback { view }
        | Command::Restart { view } => (Some(view), None),
        command => (None, command.stream_mut()),
    }
}

/// By the numbers that the client has chosen.
#[derive(Default)]
pub(super) struct Remotes(RefCell<BTreeMap<u64, Remote>>);

impl Remotes {
    /// The connection on which this number is open, if it is open on the leader.
    pub(super) fn upstream(&self, number: u64) -> Option<Rc<Upstream>> {
        self.0.borrow().get(&number).map(|remote| Rc::clone(&remote.upstream))
    }

    pub(super) fn close(&self, number: u64) {
        self.0.borrow_mut().remove(&number);
    }

    /// Gives the request the numbers that the leader knows. Returns the client's number of what the
    /// request opens, if anything.
    pub(super) fn renumber(
        &self,
        request: &mut Request,
        upstream: &Rc<Upstream>,
        pass: &Pass,
    ) -> Result<Option<u64>, Fault> {
        let (open, mut opened) = (&mut *self.0.borrow_mut(), None);
        match &request.command {
            Command::InView { view, command }
                if matches!(
                    **command,
                    Command::Put { .. } | Command::Delete { .. } | Command::Increment { .. }
                ) =>
            {
                let written = open
                    .get_mut(view)
                    .map(|remote| &mut remote.written)
                    .filter(|pools| pools.len() <= udepot_core::MAX_TRANSACTION_POOLS);
                written.map(|pools| pools.insert(Bytes::copy_from_slice(&request.pool)));
            }
            Command::Commit { view } | Command::Rollback { view } | Command::Restart { view } => {
                let written = open.get_mut(view).map(|remote| &mut remote.written);
                if let Some(written) = written {
                    if matches!(request.command, Command::Commit { .. }) {
                        written
                            .iter()
                            .try_for_each(|pool| pass.check(Need::Pool(Right::Write, pool)))?;
                    }
                    written.clear();
                }
            }
            _ => {}
        }
        let has_stream = numbers(&mut request.command).1.is_some();
        let opening = has_stream.then(|| streams::outline(request));
        let (view, stream) = numbers(&mut request.command);
        let places = view.map(|view| (view, None)).into_iter();
        for (number, opening) in places.chain(stream.map(|stream| (stream, opening))) {
            if let Some(known) = open.get(number).and_then(|remote| remote.opening.as_ref()) {
                pass.check(Class::of(known).need)?;
            }
            if open.get(number).is_none_or(|remote| !Rc::ptr_eq(&remote.upstream, upstream)) {
                if opening.is_some() {
                    streams::check_count(
                        open.values().filter(|one| one.opening.is_some()).count(),
                    )?;
                }
                if open.len() >= MAX_REMOTES {
                    return Err(Fault::new(
                        Code::Overloaded,
                        "the connection has too many streams and transactions open: close one",
                    ));
                }
                let remote = Remote {
                    upstream: Rc::clone(upstream),
                    number: upstream.draw_number(),
                    opening,
                    written: BTreeSet::new(),
                };
                open.insert(*opened.insert(*number), remote);
            }
            *number = open[number].number;
        }
        Ok(opened)
    }
}
