//! A module's side of the boundary, for [`export!`](crate::export). It is not a stable interface.
#![allow(unsafe_code)]

use std::pin::{Pin, pin};
use std::sync::Once;
use std::task::{self, Poll, Waker};

use crate::{Context, Plugin};

#[link(wasm_import_module = "udepot_v1")]
unsafe extern "C" {
    fn take(into: *mut u8);
}

pub(crate) struct Link;

impl Link {
    pub(crate) async fn read_into(
        &mut self,
        key: &[u8],
        offset: u64,
        buffer: &mut [u8],
    ) -> Option<usize> {
        #[link(wasm_import_module = "udepot_v1")]
        unsafe extern "C" {
            fn read(key: *const u8, key_bytes: usize, offset: u64, bytes: u64) -> i64;
        }
        // SAFETY: the host only reads the key, and then has no more bytes than were asked for.
        unsafe {
            let bytes =
                read(key.as_ptr(), key.len(), offset, buffer.len() as u64).try_into().ok()?;
            take(buffer.as_mut_ptr());
            Some(bytes)
        }
    }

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
/// The caller pins the future, which saves a copy of it.
fn finish<T>(future: Pin<&mut impl Future<Output = T>>) -> T {
    match future.poll(&mut task::Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => panic!("a plugin may await only its context"),
    }
}

/// Runs one of the two exports, with the lengths that the host gave it.
///
/// # Safety
///
/// They must be those lengths, and no call may have been made since.
pub unsafe fn run(plugin: &impl Plugin, is_work: bool, key_bytes: usize, request_bytes: usize) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        std::panic::set_hook(Box::new(|panic| {
            _ = finish(pin!(Link.abort(panic.to_string().as_bytes())))
        }));
    });
    // An allocation is a good part of a short run.
    let (bytes, mut short, long) = (key_bytes + request_bytes, [0; 256], &mut Vec::new());
    let input = short.get_mut(..bytes).unwrap_or_else(|| {
        long.resize(bytes, 0);
        long
    });
    // SAFETY: the host writes exactly the bytes that it has announced.
    unsafe { take(input.as_mut_ptr()) };
    let ((key, request), context) = (input.split_at(key_bytes), &mut Context { link: Link });
    let result = if is_work {
        finish(pin!(plugin.work(context, key, request)))
    } else {
        finish(pin!(plugin.invoke(context, key, request)))
    };
    if let Err(refusal) = result {
        finish(pin!(Link.refuse(refusal.message().as_bytes())));
    }
}
