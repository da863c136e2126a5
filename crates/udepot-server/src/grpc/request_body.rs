//! A call's messages on their way in. Each one's length is judged, and its memory found, before
//! tonic allocates for it.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame};
use hyper::body::Incoming;
use send_wrapper::SendWrapper;
use tonic::Status;

use super::link::{Counted, Link};
use super::memory::{CallMemory, OWN_BYTES};
use super::status;
use crate::counters::Counter;

/// A flag, and a length.
const PREFIX_BYTES: usize = 5;

/// tonic wants a body that could move between threads. This one never does.
pub(super) struct RequestBody(SendWrapper<Messages>);

struct Messages {
    body: Incoming,
    link: Rc<Link>,
    memory: Rc<CallMemory>,
    max_bytes: usize,
    /// What has arrived and has not been passed on.
    held: Bytes,
    prefix: [u8; PREFIX_BYTES],
    /// How much of the current message's prefix has been seen, and what is missing of the rest.
    seen: usize,
    missing: usize,
    /// The piece that ends a prefix, while its message waits for memory.
    waiting: Option<Bytes>,
    /// How many more messages may come. Nothing is done with a lone message until the stream ends.
    messages: Option<u8>,
    /// Set while the body waits for the client.
    silence: Option<Counted>,
}

impl RequestBody {
    pub(super) fn new(
        body: Incoming,
        link: Rc<Link>,
        memory: Rc<CallMemory>,
        max_bytes: usize,
    ) -> Self {
        let (held, prefix, seen, missing, waiting, messages, silence) = Default::default();
        let messages = Messages {
            body,
            link,
            memory,
            max_bytes,
            held,
            prefix,
            seen,
            missing,
            waiting,
            messages,
            silence,
        };
        Self(SendWrapper::new(messages))
    }

    pub(super) fn expect_one(&mut self) {
        self.0.messages = Some(1);
    }
}

impl Messages {
    /// Takes what is held of the current message. Gives `None` if that has to wait for memory.
    fn next_piece(&mut self) -> Result<Option<Bytes>, Status> {
        let of_prefix = self.held.len().min(PREFIX_BYTES - self.seen);
        if self.seen == 0 {
            let surplus = || Status::invalid_argument("the method takes one message");
            self.messages =
                self.messages.map(|left| left.checked_sub(1).ok_or_else(surplus)).transpose()?;
            self.memory.forget_request();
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
                self.waiting = Some(self.held.split_to(of_prefix));
                return Ok(None);
            }
        }
        let of_message = self.missing.min(self.held.len() - of_prefix);
        self.missing -= of_message;
        if self.seen == PREFIX_BYTES && self.missing == 0 {
            self.seen = 0;
        }
        Ok(Some(self.held.split_to(of_prefix + of_message)))
    }
}

impl Drop for Messages {
    fn drop(&mut self) {
        if self.waiting.is_some() {
            self.memory.forget_request();
        }
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let this = &mut *self.0;
        loop {
            if this.waiting.is_some() {
                if !this.memory.poll_request(this.missing, context.waker()) {
                    return Poll::Pending;
                }
                return Poll::Ready(this.waiting.take().map(Frame::data).map(Ok));
            }
            if !this.held.is_empty() {
                match this.next_piece()? {
                    Some(piece) => return Poll::Ready(Some(Ok(Frame::data(piece)))),
                    None => continue,
                }
            }
            let Poll::Ready(frame) = Pin::new(&mut this.body).poll_frame(context) else {
                this.silence.get_or_insert_with(|| this.link.await_client());
                return Poll::Pending;
            };
            this.silence = None;
            let Some(frame) = frame else { return Poll::Ready(None) };
            let frame = frame.map_err(|error| Status::aborted(error.to_string()))?;
            this.held = frame.into_data().unwrap_or_default();
            this.memory.note_progress(this.held.len());
            this.link.executor.tally().add(Counter::BytesRead, this.held.len() as u64);
        }
    }
}
