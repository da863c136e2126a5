//! A call's messages on their way in. Each one's length is judged, and its memory found, before
//! tonic allocates for it.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http_body::{Body, Frame};
use hyper::body::Incoming;
use parking_lot::Mutex;
use tonic::Status;

use super::budget::{Budget, Credit, OWN_BYTES, Silence, Use, Vigil};
use super::status;
use crate::counters::Counter;

/// A flag, and a length.
const PREFIX_BYTES: usize = 5;

pub(super) struct RequestBody {
    body: Incoming,
    budget: Arc<Budget>,
    max_bytes: usize,
    /// What has arrived and has not been passed on.
    held: Bytes,
    prefix: [u8; PREFIX_BYTES],
    /// How much of the current message's prefix has been seen, and what is missing of the rest.
    seen: usize,
    missing: usize,
    /// The piece that ends a prefix, and the memory that it waits for.
    waiting: Option<(Bytes, BoxFuture<'static, Credit>)>,
    /// It lasts until the next message begins, or the call ends.
    credit: Arc<Mutex<Option<Credit>>>,
    vigil: Option<Vigil>,
    /// How many more messages may come. Nothing is done with a lone one until the stream ends.
    messages: Option<u8>,
    /// While it waits for the client.
    silence: Option<Silence>,
}

impl RequestBody {
    pub(super) fn new(
        body: Incoming,
        budget: Arc<Budget>,
        max_bytes: usize,
        credit: Arc<Mutex<Option<Credit>>>,
    ) -> Self {
        let (held, prefix, seen, missing, waiting, vigil, messages, silence) = Default::default();
        Self {
            body,
            budget,
            max_bytes,
            held,
            prefix,
            seen,
            missing,
            waiting,
            credit,
            vigil,
            messages,
            silence,
        }
    }

    pub(super) fn expect_one(&mut self) {
        self.messages = Some(1);
    }

    /// Takes what is held of the current message. Gives `None` if that has to wait.
    fn next_piece(&mut self) -> Result<Option<Bytes>, Status> {
        let of_prefix = self.held.len().min(PREFIX_BYTES - self.seen);
        if self.seen == 0 {
            let surplus = || Status::invalid_argument("the method takes one message");
            self.messages =
                self.messages.map(|left| left.checked_sub(1).ok_or_else(surplus)).transpose()?;
            *self.credit.lock() = None;
        }
        self.prefix[self.seen..][..of_prefix].copy_from_slice(&self.held[..of_prefix]);
        self.seen += of_prefix;
        if of_prefix > 0 && self.seen == PREFIX_BYTES {
            let [_, length @ ..] = self.prefix;
            self.missing = u32::from_be_bytes(length) as usize;
            if self.missing > self.max_bytes {
                return Err(status::too_long(self.missing, self.max_bytes));
            }
            if self.missing > OWN_BYTES {
                let credit = self.budget.borrow(Use::Request, self.missing).boxed();
                self.waiting = Some((self.held.split_to(of_prefix), credit));
                return Ok(None);
            }
        }
        let of_message = self.missing.min(self.held.len() - of_prefix);
        self.missing -= of_message;
        if self.seen == PREFIX_BYTES && self.missing == 0 {
            self.seen = 0;
            self.vigil.take_if(|_| self.messages.is_none());
        }
        Ok(Some(self.held.split_to(of_prefix + of_message)))
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let this = &mut *self;
        loop {
            if let Some((piece, credit)) = &mut this.waiting {
                let (credit, piece) = (ready!(credit.poll_unpin(context)), std::mem::take(piece));
                (this.waiting, this.vigil) = (None, Some(this.budget.watch(&credit)));
                *this.credit.lock() = Some(credit);
                return Poll::Ready(Some(Ok(Frame::data(piece))));
            }
            if !this.held.is_empty() {
                match this.next_piece()? {
                    Some(piece) => return Poll::Ready(Some(Ok(Frame::data(piece)))),
                    None => continue,
                }
            }
            let Poll::Ready(frame) = Pin::new(&mut this.body).poll_frame(context) else {
                this.silence.get_or_insert_with(|| this.budget.await_client());
                return Poll::Pending;
            };
            this.silence = None;
            let Some(frame) = frame else {
                this.vigil = None;
                return Poll::Ready(None);
            };
            let frame = frame.map_err(|error| Status::aborted(error.to_string()))?;
            this.held = frame.into_data().unwrap_or_default();
            this.budget.count(Counter::BytesRead, this.held.len());
        }
    }
}
