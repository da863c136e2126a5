//! Moves a link from one member of a replicated group to a better one, while the connection works.
//!
//! While the link is in use, it asks its member now and then who leads. If another member leads, or if
//! this one refuses requests or is silent, the link dials the others beside its connection. It then
//! stops sending, and changes over once no write is in flight. So no write passes an earlier one.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::{Instant, Sleep, sleep};

use super::dial::{Connection, Dialer};
use super::requests::Requests;
use crate::Result;

/// The time between two looks at the group, unless the time-out is short.
const INTERVAL: Duration = Duration::from_millis(500);
/// A member that has owed replies for so many intervals, and has sent none, is silent.
const SILENT_INTERVALS: u32 = 3;
/// How many intervals pass before a leader that was not found is sought again. It may not be in the list.
const REST_INTERVALS: u32 = 8;

pub(super) struct Steering<'a> {
    dialer: &'a Dialer,
    timeout: Duration,
    interval: Duration,
    /// The member that the link is connected to.
    member: usize,
    timer: Option<Pin<Box<Sleep>>>,
    rest: u32,
    search: Option<BoxFuture<'a, Result<Connection>>>,
    /// A connection to a better member. It is given up at the next look, unless the link waits for it.
    found: Option<Connection>,
}

impl<'a> Steering<'a> {
    /// `None` if there is no other member.
    pub(super) fn new(dialer: &'a Dialer, timeout: Duration, member: usize) -> Option<Self> {
        (dialer.members.len() > 1).then(|| Self {
            dialer,
            timeout,
            interval: INTERVAL.min(timeout / 8),
            member,
            timer: None,
            rest: 0,
            search: None,
            found: None,
        })
    }

    /// Ready with the connection that the link must use from now on. `heard` is when the member last
    /// answered, or last owed nothing.
    pub(super) fn poll(
        &mut self,
        requests: &mut Requests,
        heard: Instant,
        context: &mut Context<'_>,
    ) -> Poll<Connection> {
        let is_silent =
            requests.awaits_replies() && heard.elapsed() >= SILENT_INTERVALS * self.interval;
        if self.timer.as_mut().is_some_and(|timer| timer.as_mut().poll(context).is_ready()) {
            self.timer = None;
            self.look(requests, is_silent);
        }
        if self.timer.is_none() && !requests.is_empty() {
            self.timer = Some(Box::pin(sleep(self.interval)));
            context.waker().wake_by_ref();
        }
        if let Some(Poll::Ready(dialed)) =
            self.search.as_mut().map(|search| search.as_mut().poll(context))
        {
            // A member that refuses requests may be cut off, and then any other is better.
            self.found =
                dialed.ok().filter(|other| !other.welcome.is_follower || requests.is_refused());
            (self.search, self.rest) =
                (None, if self.found.is_some() { 0 } else { REST_INTERVALS });
        }
        // A change would end the open streams and views. That is worth it only if they are stuck.
        let is_due = is_silent
            || requests.is_refused()
            || (requests.is_led_elsewhere() && !requests.has_open_streams());
        requests.hold(self.found.is_some() && is_due);
        let may_change = is_due && (is_silent || !requests.has_writes_in_flight());
        self.found.take_if(|_| may_change).map_or(Poll::Pending, Poll::Ready)
    }

    fn look(&mut self, requests: &mut Requests, is_silent: bool) {
        if !requests.is_held() {
            self.found = None;
        }
        self.rest = self.rest.saturating_sub(1);
        let wants_other =
            is_silent || requests.is_refused() || (requests.is_led_elsewhere() && self.rest == 0);
        if wants_other && self.search.is_none() && self.found.is_none() {
            self.search = Some(Box::pin(self.dialer.dial(self.timeout, Some(self.member))));
        }
        // The reply also shows that a member is alive while a slow request keeps it busy.
        requests.ask_who_leads(!self.dialer.reads_locally);
    }
}
