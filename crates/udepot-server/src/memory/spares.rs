//! Idle buffers, kept so that a connection with work to do allocates none.

/// A stack of buffers, up to a total size. The buffer that was used last is still in the cache.
pub(crate) struct Spares<T> {
    buffers: Vec<(T, usize)>,
    room_bytes: usize,
}

impl<T> Spares<T> {
    pub(crate) fn new(max_bytes: usize) -> Self {
        Self { buffers: Vec::new(), room_bytes: max_bytes }
    }

    #[inline]
    pub(crate) fn take(&mut self) -> Option<T> {
        let (buffer, bytes) = self.buffers.pop()?;
        self.room_bytes += bytes;
        Some(buffer)
    }

    /// Keeps a buffer that takes `bytes`, or frees it if there is no room.
    #[inline]
    pub(crate) fn give(&mut self, buffer: T, bytes: usize) {
        if bytes <= self.room_bytes {
            self.room_bytes -= bytes;
            self.buffers.push((buffer, bytes));
        }
    }
}
