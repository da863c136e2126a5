//! Cuts a backup into checksummed frames. Each frame's checksum covers the previous frame's
//! checksum, so a reader also detects a frame that is missing, repeated, out of order or from
//! another backup.

use std::io::{ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use udepot_io::Buffer;
use udepot_log::checksum;

use crate::{Error, Result};

const MAGIC: &[u8; 8] = b"uDepotBK";
/// The format version of new backups. Version 1 can still be read.
const VERSION: u32 = 2;
/// A frame's header holds the payload's length and the checksum.
const HEADER_BYTES: usize = 8;
const FRAME_BYTES: usize = 256 << 10;

fn chain(previous: u32, payload_bytes: u32, payload_checksum: u32) -> u32 {
    checksum([previous, payload_bytes, payload_checksum].map(u32::to_le_bytes).as_flattened())
}

/// The seed of the checksum chain. It depends on the version, so that a damaged version is detected.
fn first_checksum(version: u32) -> u32 {
    version - 1
}

/// A frame whose place in the chain is not known yet.
pub(super) struct Frame {
    bytes: Buffer,
    payload_checksum: u32,
}

/// Collects bytes into frames.
pub(super) struct Framer {
    frame: Buffer,
    filled: usize,
    /// The finished frames that have not been taken yet.
    pub(super) ready: Vec<Frame>,
}

impl Framer {
    pub(super) fn new() -> Self {
        Self { frame: Buffer::new(FRAME_BYTES), filled: HEADER_BYTES, ready: Vec::new() }
    }

    #[inline]
    pub(super) fn put(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            if self.filled == FRAME_BYTES {
                self.end_frame();
            }
            let part =
                bytes.split_off(..bytes.len().min(FRAME_BYTES - self.filled)).expect("measured");
            self.frame[self.filled..][..part.len()].copy_from_slice(part);
            self.filled += part.len();
        }
    }

    /// Finishes the current frame, unless it is empty.
    pub(super) fn end_frame(&mut self) {
        if self.filled > HEADER_BYTES {
            let mut bytes = std::mem::replace(&mut self.frame, Buffer::new(FRAME_BYTES));
            bytes.truncate(std::mem::replace(&mut self.filled, HEADER_BYTES));
            self.ready.push(Frame { payload_checksum: checksum(&bytes[HEADER_BYTES..]), bytes });
        }
    }
}

/// Gives frames their headers, in the order of the stream.
pub(super) struct Chain {
    checksum: u32,
}

impl Chain {
    /// Also returns the bytes that start the stream.
    pub(super) fn start() -> (Self, Bytes) {
        let start = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
        (Self { checksum: first_checksum(VERSION) }, start.into())
    }

    pub(super) fn link(&mut self, Frame { mut bytes, payload_checksum }: Frame) -> Bytes {
        let length = (bytes.len() - HEADER_BYTES) as u32;
        self.checksum = chain(self.checksum, length, payload_checksum);
        bytes[..HEADER_BYTES]
            .copy_from_slice([length, self.checksum].map(u32::to_le_bytes).as_flattened());
        Bytes::from_owner(bytes)
    }
}

/// Reads frames, and returns a byte only after its whole frame has passed the checksum.
pub(super) struct Deframer<R> {
    source: R,
    pub(super) version: u32,
    payload: Vec<u8>,
    taken: usize,
    checksum: u32,
    /// The offsets in the stream of the current frame's start and end.
    start: u64,
    end: u64,
}

impl<R: Read> Deframer<R> {
    pub(super) fn new(source: R) -> Result<Self> {
        let mut this = Self {
            source,
            version: 0,
            payload: Vec::new(),
            taken: 0,
            checksum: 0,
            start: 0,
            end: 0,
        };
        if this.read(MAGIC.len())? != MAGIC {
            return Err(this.refuse("it is not a uDepot backup"));
        }
        this.version = u32::from_le_bytes(this.read_all(4)?.try_into().expect("measured"));
        if !(1..=VERSION).contains(&this.version) {
            return Err(this.refuse("it has a newer format: upgrade uDepot"));
        }
        this.checksum = first_checksum(this.version);
        this.payload.clear();
        Ok(this)
    }

    pub(super) fn refuse(&self, what: &'static str) -> Error {
        Error::BadBackup { offset: self.start, what }
    }

    /// Reads `count` bytes from the source, or fewer if the source ends.
    fn read(&mut self, count: usize) -> Result<&[u8]> {
        self.payload.clear();
        self.payload.reserve(count);
        let result = (&mut self.source).take(count as u64).read_to_end(&mut self.payload);
        self.end += self.payload.len() as u64;
        match result {
            Err(cause) if cause.kind() != ErrorKind::UnexpectedEof => {
                Err(Error::io(&Arc::from(Path::new("the backup")), "read", cause))
            }
            _ => Ok(&self.payload),
        }
    }

    fn read_all(&mut self, count: usize) -> Result<&[u8]> {
        if self.read(count)?.len() < count {
            return Err(Error::BadBackup { offset: self.end, what: "it is cut off" });
        }
        Ok(&self.payload)
    }

    /// Returns the next verified bytes: at least one, and at most `limit`.
    pub(super) fn some(&mut self, limit: u64) -> Result<&[u8]> {
        if self.taken == self.payload.len() {
            (self.start, self.taken) = (self.end, 0);
            let (words, _) = self.read_all(HEADER_BYTES)?.as_chunks();
            let [bytes, expected] = [words[0], words[1]].map(u32::from_le_bytes);
            let previous = std::mem::replace(&mut self.checksum, expected);
            if !(1..=FRAME_BYTES - HEADER_BYTES).contains(&(bytes as usize))
                || chain(previous, bytes, checksum(self.read_all(bytes as usize)?)) != expected
            {
                return Err(self.refuse("it is damaged"));
            }
        }
        let count = limit.min((self.payload.len() - self.taken) as u64) as usize;
        self.taken += count;
        Ok(&self.payload[self.taken - count..self.taken])
    }

    pub(super) fn fill(&mut self, mut into: &mut [u8]) -> Result<()> {
        while !into.is_empty() {
            let some = self.some(into.len() as u64)?;
            into.split_off_mut(..some.len()).expect("limited").copy_from_slice(some);
        }
        Ok(())
    }

    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    /// Checks that nothing follows the last item.
    pub(super) fn finish(&mut self) -> Result<()> {
        let offset = self.end;
        // On a drive, old data follows the backup, so a frame header of zeros also ends the stream.
        let is_end = |rest: &[u8]| rest.is_empty() || rest == [0; HEADER_BYTES];
        if self.taken < self.payload.len() || !is_end(self.read(HEADER_BYTES)?) {
            return Err(Error::BadBackup { offset, what: "something follows its end" });
        }
        Ok(())
    }
}
