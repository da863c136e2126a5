//! The descriptor behind a doorbell.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;

/// A pair of sockets. The signal is raised while the reading end has a byte.
#[derive(Debug)]
pub(crate) struct Signal {
    reader: UnixStream,
    writer: UnixStream,
}

impl Signal {
    pub(crate) fn new() -> io::Result<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        writer.set_nonblocking(true)?;
        Ok(Self { reader, writer })
    }

    /// Makes the descriptor readable, and gives an edge even if it was so before.
    pub(crate) fn raise(&self) {
        // A reactor never reads, so the buffer fills. Only a write that succeeds gives an edge.
        while (&self.writer).write(&[0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            self.clear();
        }
    }

    pub(crate) fn clear(&self) {
        let mut bytes = [0; 1024];
        while (&self.reader).read(&mut bytes).is_ok_and(|count| count == bytes.len()) {}
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

#[test]
fn a_signal_that_nobody_clears_goes_on_taking_writes() {
    let signal = Signal::new().unwrap();
    let waiting = || rustix::io::ioctl_fionread(signal.descriptor()).unwrap();
    for _ in 0..20_000 {
        let before = waiting();
        signal.raise();
        assert!(waiting() > 0 && waiting() != before);
    }
}
