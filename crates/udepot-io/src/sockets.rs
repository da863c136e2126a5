//! Reads and writes of many sockets in one system call.
//!
//! Every transfer is non-blocking, so io_uring completes it, or fails it with `EAGAIN`, before the
//! call that submitted it returns. The kernel therefore holds no buffer between calls, and a batch
//! can borrow its buffers. Without io_uring, each transfer is a system call of its own.

use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::vec::Drain;

use bytes::{BufMut, BytesMut};
#[cfg(not(portable))]
use io_uring::{IoUring, opcode, squeue, types};

#[cfg(not(portable))]
use crate::queue::kernel_result;

const FLAGS: i32 = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
/// The most slices in one write. Linux refuses more than 1,024.
const MAX_SLICES: usize = 256;

/// Makes reads or writes of up to [`MAX_SOCKETS`](Self::MAX_SOCKETS) sockets at a time. It stays on
/// the thread that made it.
pub struct SocketBatch {
    #[cfg(not(portable))]
    ring: Option<IoUring>,
    transfers: Vec<Transfer>,
    /// The memory of all transfers. The pointers are valid only during a call.
    slices: Vec<libc::iovec>,
    results: Vec<io::Result<usize>>,
}

struct Transfer {
    socket: RawFd,
    is_write: bool,
    slices: Range<usize>,
    /// Describes the slices of a write that has several.
    message: libc::msghdr,
    is_done: bool,
}

impl SocketBatch {
    /// The most sockets in one call.
    pub const MAX_SOCKETS: usize = 64;

    /// With `tries_io_uring`, the batch uses io_uring if Linux is 6.1 or later and allows it.
    pub fn new(tries_io_uring: bool) -> Self {
        #[cfg(not(portable))]
        let build = || {
            let mut builder = IoUring::builder();
            builder.setup_single_issuer().setup_defer_taskrun().build(Self::MAX_SOCKETS as u32).ok()
        };
        #[cfg(portable)]
        let _ = tries_io_uring;
        Self {
            #[cfg(not(portable))]
            ring: tries_io_uring.then(build).flatten(),
            transfers: Vec::new(),
            slices: Vec::new(),
            results: Vec::new(),
        }
    }

    /// Appends what each socket has received to its buffer, up to the given length and within the
    /// buffer's capacity. Returns the results in order.
    pub fn read<'a>(
        &mut self,
        reads: impl Iterator<Item = (BorrowedFd<'a>, &'a mut BytesMut, usize)>,
    ) -> Drain<'_, io::Result<usize>> {
        self.clear();
        let mut buffers = [const { None }; Self::MAX_SOCKETS];
        for (number, (socket, buffer, most)) in reads.enumerate() {
            let room = buffers[number].insert(buffer).spare_capacity_mut();
            self.slices.push(libc::iovec {
                iov_base: room.as_mut_ptr().cast(),
                iov_len: room.len().min(most),
            });
            self.push(socket, false, number);
        }
        // SAFETY: `buffers` keeps every slice borrowed, and `'a` keeps the sockets open.
        unsafe { self.perform() };
        for (buffer, result) in buffers.iter_mut().zip(&self.results) {
            if let (Some(buffer), &Ok(bytes)) = (buffer, result) {
                // SAFETY: the kernel has written this many bytes of the spare capacity.
                unsafe { buffer.advance_mut(bytes) };
            }
        }
        self.results.drain(..)
    }

    /// Writes as much of each socket's slices as the socket takes. Returns the results in order.
    pub fn write<'a>(
        &mut self,
        writes: impl Iterator<Item = (BorrowedFd<'a>, impl Iterator<Item = &'a [u8]>)>,
    ) -> Drain<'_, io::Result<usize>> {
        self.clear();
        for (socket, slices) in writes {
            let first = self.slices.len();
            self.slices.extend(slices.take(MAX_SLICES).map(|slice| libc::iovec {
                iov_base: slice.as_ptr().cast_mut().cast(),
                iov_len: slice.len(),
            }));
            self.push(socket, true, first);
        }
        // SAFETY: `'a` keeps the slices borrowed and the sockets open, and a write only reads.
        unsafe { self.perform() };
        self.results.drain(..)
    }

    fn clear(&mut self) {
        self.transfers.clear();
        self.slices.clear();
        self.results.clear();
    }

    /// Adds a transfer of the slices from `first` on.
    fn push(&mut self, socket: BorrowedFd<'_>, is_write: bool, first: usize) {
        assert!(self.transfers.len() < Self::MAX_SOCKETS, "a batch has too many sockets");
        // SAFETY: the structure is integers and pointers, for which zero is valid.
        let message = unsafe { std::mem::zeroed() };
        let (socket, slices) = (socket.as_raw_fd(), first..self.slices.len());
        self.transfers.push(Transfer { socket, is_write, slices, message, is_done: false });
        self.results.push(Ok(0));
    }

    /// # Safety
    /// The sockets must be open. The slices must be readable, and those of reads must be writable.
    unsafe fn perform(&mut self) {
        for Transfer { slices, message, .. } in &mut self.transfers {
            message.msg_iov = self.slices.as_mut_ptr().wrapping_add(slices.start);
            message.msg_iovlen = slices.len() as _;
        }
        // For one socket, the ring is a detour.
        #[cfg(not(portable))]
        if self.transfers.len() > 1 {
            // SAFETY: the caller's promise is the same.
            unsafe { self.perform_on_ring() };
        }
        for (transfer, result) in self.transfers.iter().zip(&mut self.results) {
            if !transfer.is_done {
                // SAFETY: as above.
                *result = unsafe { transfer.call(&self.slices[transfer.slices.clone()]) };
            }
        }
    }

    /// If the kernel refuses a submission, gives the ring up and leaves the rest undone.
    ///
    /// # Safety
    /// As for [`perform`](Self::perform).
    #[cfg(not(portable))]
    unsafe fn perform_on_ring(&mut self) {
        let Some(ring) = &mut self.ring else { return };
        let mut submission = ring.submission();
        for (number, transfer) in self.transfers.iter().enumerate() {
            let entry = transfer.entry(&self.slices[transfer.slices.clone()]);
            // SAFETY: this function returns only once each submitted entry has completed.
            unsafe { submission.push(&entry.user_data(number as u64)) }.expect("the batch fits");
        }
        drop(submission);
        let mut left = self.transfers.len();
        while left > 0 {
            let entered = ring.submit_and_wait(left);
            for completion in ring.completion() {
                let number = completion.user_data() as usize;
                self.results[number] = kernel_result(completion.result().into());
                self.transfers[number].is_done = true;
                left -= 1;
            }
            let is_refused = entered.is_err_and(|error| error.kind() != io::ErrorKind::Interrupted);
            if is_refused && ring.submission().len() == left {
                self.ring = None;
                return;
            }
        }
    }
}

impl Transfer {
    #[cfg(not(portable))]
    fn entry(&self, slices: &[libc::iovec]) -> squeue::Entry {
        let socket = types::Fd(self.socket);
        let &[libc::iovec { iov_base, iov_len }] = slices else {
            return opcode::SendMsg::new(socket, &raw const self.message)
                .flags(FLAGS as u32)
                .build();
        };
        let len = iov_len.min(i32::MAX as usize) as u32;
        if self.is_write {
            opcode::Send::new(socket, iov_base.cast(), len).flags(FLAGS).build()
        } else {
            opcode::Recv::new(socket, iov_base.cast(), len).flags(libc::MSG_DONTWAIT).build()
        }
    }

    /// # Safety
    /// As for [`SocketBatch::perform`].
    unsafe fn call(&self, slices: &[libc::iovec]) -> io::Result<usize> {
        // SAFETY: the caller vouches for the socket and the memory.
        let moved = unsafe {
            match *slices {
                [one] if self.is_write => libc::send(self.socket, one.iov_base, one.iov_len, FLAGS),
                [one] => libc::recv(self.socket, one.iov_base, one.iov_len, libc::MSG_DONTWAIT),
                _ => libc::sendmsg(self.socket, &raw const self.message, FLAGS),
            }
        };
        usize::try_from(moved).map_err(|_| io::Error::last_os_error())
    }
}

#[cfg(test)]
mod tests {
    use std::io::ErrorKind::{BrokenPipe, WouldBlock};
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;

    use super::*;

    fn kinds(results: Drain<'_, io::Result<usize>>) -> Vec<Result<usize, io::ErrorKind>> {
        results.map(|result| result.map_err(|error| error.kind())).collect()
    }

    #[test]
    fn each_socket_gets_its_own_bytes_and_result_and_none_blocks() {
        for tries_io_uring in [true, false] {
            let mut batch = SocketBatch::new(tries_io_uring);
            let (near, mut far): (Vec<_>, Vec<_>) =
                (0..4).map(|_| UnixStream::pair().unwrap()).unzip();
            far.pop();
            let long = vec![7; 16 << 20];
            let messages: [&[&[u8]]; 4] = [&[b"one"], &[b"t", b"wo"], &[&long], &[b"gone"]];
            let writes =
                || near.iter().map(AsFd::as_fd).zip(messages.map(|all| all.iter().copied()));
            let first = kinds(batch.write(writes()));
            assert!(
                matches!(first[..], [Ok(3), Ok(3), Ok(1..0xff_ffff), Err(BrokenPipe)]),
                "{first:?}"
            );
            assert_eq!(kinds(batch.write(writes().skip(2))), [Err(WouldBlock), Err(BrokenPipe)]);

            let mut buffers = [10, 10, 9, 1, 1].map(BytesMut::with_capacity);
            buffers[0].extend_from_slice(b">");
            let sockets = far.iter().chain([&near[0], &near[3]]).map(AsFd::as_fd);
            let read =
                kinds(batch.read(sockets.zip(&mut buffers).map(|(one, into)| (one, into, 4))));
            assert_eq!(read, [Ok(3), Ok(3), Ok(4), Err(WouldBlock), Ok(0)]);
            assert_eq!(buffers, [&b">one"[..], b"two", &[7; 4], b"", b""]);
        }
    }
}
