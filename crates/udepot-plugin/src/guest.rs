//! A module's side of the boundary, for [`export!`](crate::export). It is not a stable interface.
#![allow(unsafe_code)]

use std::pin::pin;
use std::sync::Once;
use std::task::{self, Poll, Waker};

use crate::{Context, Plugin};

#[link(wasm_import_module = "udepot_v1")]
unsafe extern "C" {
    fn take(into: *mut u8);
}

pub(crate) struct Link;

impl Link {
    /// The bytes of the last call, which said that they have this length.
    pub(crate) fn take(length: i64) -> Vec<u8> {
        let length = usize::try_from(length).unwrap_or(0);
        let mut bytes = Vec::with_capacity(length);
        if length > 0 {
            // SAFETY: there is room for `length` bytes, and the host writes exactly that many.
            unsafe {
                take(bytes.as_mut_ptr());
                bytes.set_len(length);
            }
        }
        bytes
    }
}

/// Every call of a module returns at once, since the host suspends the whole module to wait.
fn finish<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut task::Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => panic!("a plugin may await only its context"),
    }
}

/// Runs one of the two exports, with the lengths that the host gave it.
pub fn run(plugin: &impl Plugin, is_work: bool, key_bytes: usize, request_bytes: usize) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        std::panic::set_hook(Box::new(|panic| {
            _ = finish(Link.abort(panic.to_string().as_bytes()))
        }));
    });
    let input = Link::take((key_bytes + request_bytes) as i64);
    let ((key, request), context) = (input.split_at(key_bytes), &mut Context { link: Link });
    let result = if is_work {
        finish(plugin.work(context, key, request))
    } else {
        finish(plugin.invoke(context, key, request))
    };
    if let Err(refusal) = result {
        finish(Link.refuse(refusal.message().as_bytes()));
    }
}
