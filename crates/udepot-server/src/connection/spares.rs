//! Buffers that a worker's idle connections have given up, for the next that has work.

use std::cell::RefCell;

use bytes::BytesMut;

const MAX_SPARES: usize = 16;
const MAX_SPARE_BYTES: usize = 128 << 10;

#[derive(Default)]
pub(crate) struct Spares(RefCell<Vec<[BytesMut; 2]>>);

impl Spares {
    /// For input and for output.
    pub(super) fn take(&self) -> [BytesMut; 2] {
        self.0.borrow_mut().pop().unwrap_or_default()
    }

    /// They are empty.
    pub(super) fn give(&self, buffers: [BytesMut; 2]) {
        let mut spares = self.0.borrow_mut();
        if spares.len() < MAX_SPARES {
            spares.push(buffers.map(|buffer| {
                if buffer.capacity() > MAX_SPARE_BYTES { BytesMut::new() } else { buffer }
            }));
        }
    }
}
