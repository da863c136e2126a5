//! How a native plugin's calls reach the host, which polls the plugin and looks here in between.
#![cfg_attr(not(feature = "host"), allow(dead_code, unreachable_pub))]

use std::future::poll_fn;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;

use crate::Context;
use crate::call::{Call, Reply};

#[derive(Default)]
struct Slots {
    call: Option<Call>,
    reply: Option<Reply>,
}

/// The host's end.
#[derive(Clone, Default)]
pub struct Mailbox(Arc<Mutex<Slots>>);

pub(crate) struct Link(Mailbox);

impl Mailbox {
    /// A context whose calls arrive here.
    pub fn context(&self) -> Context {
        Context { link: Link(self.clone()) }
    }

    /// The call that the plugin waits for, if any. A reply comes before the next poll.
    pub fn call(&self) -> Option<Call> {
        self.slots().call.take()
    }

    /// Answers it.
    pub fn reply(&self, reply: Reply) {
        self.slots().reply = Some(reply);
    }

    fn slots(&self) -> MutexGuard<'_, Slots> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Link {
    pub(crate) async fn read_into(
        &mut self,
        key: &[u8],
        offset: u64,
        buffer: &mut [u8],
    ) -> Option<usize> {
        let Reply { number, bytes } = self.read(key, offset, buffer.len() as u64).await;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        number.try_into().ok()
    }

    pub(crate) async fn send(&mut self, call: Call) -> Reply {
        *self.0.slots() = Slots { call: Some(call), reply: None };
        poll_fn(|context| {
            let Some(reply) = self.0.slots().reply.take() else {
                // A combinator such as `FuturesUnordered` polls only what has woken.
                context.waker().wake_by_ref();
                return Poll::Pending;
            };
            Poll::Ready(reply)
        })
        .await
    }
}
