//! The socket to a target. A thread has it, since any call on it can block for good.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::JoinHandle;
use std::time::Duration;

use blkio::{Blkio, Blkioq};
use crossbeam_channel::{RecvTimeoutError, Sender, bounded};

use super::memory;
use crate::device::unsuitable;

const HANDSHAKE: Duration = Duration::from_secs(5);
/// A request takes three descriptors.
const DESCRIPTORS: i32 = 1024;
const LONGEST_TRANSFER_BYTES: usize = 1 << 20;

/// What the target says of its device.
#[derive(Clone, Copy)]
pub(super) struct Offer {
    pub(super) size_bytes: u64,
    pub(super) sector_bytes: usize,
    pub(super) block_bytes: usize,
    pub(super) max_transfer_bytes: usize,
    /// Zero if it takes none.
    pub(super) max_discard_bytes: usize,
}

/// Tells whether the target is still there. Its queues would just fall silent.
#[derive(Clone)]
pub(super) struct Pulse {
    /// `false` ends the session.
    questions: Sender<bool>,
    is_gone: Arc<AtomicBool>,
}

impl Pulse {
    /// Has the socket tried, soon.
    pub(super) fn doubt(&self) {
        let _ = self.questions.try_send(true);
    }

    pub(super) fn is_gone(&self) -> bool {
        self.is_gone.load(SeqCst)
    }
}

/// The rings are unmapped when this is dropped, so it must outlive its queues.
pub(super) struct Session {
    pub(super) pulse: Pulse,
    thread: Option<JoinHandle<()>>,
}

fn failed(error: blkio::Error) -> io::Error {
    if error.message().contains("required protocol features") {
        return unsuitable(
            "the target lacks one of vhost-user's REPLY_ACK, CONFIG and CONFIGURE_MEM_SLOTS",
        );
    }
    let kind = io::Error::from_raw_os_error(error.errno().raw_os_error()).kind();
    io::Error::new(kind, format!("vhost-user-blk: {}", error.message()))
}

fn handshake(target: &mut Blkio, path: &str, writes: bool) -> blkio::Result<(Offer, Vec<Blkioq>)> {
    target.set_str("path", path)?;
    target.set_bool("read-only", !writes)?;
    target.connect()?;
    // One more for maintenance.
    let wanted = crate::usable_cores() as i32 + 1;
    target.set_i32("num-queues", 0)?;
    target.set_i32("num-poll-queues", target.get_i32("max-queues")?.min(wanted))?;
    target.set_i32("queue-size", DESCRIPTORS)?;
    let longest = target.get_i32("max-segment-len")? as usize & !4095;
    let offer = Offer {
        size_bytes: target.get_u64("capacity")?,
        sector_bytes: target.get_i32("request-alignment")? as usize,
        // The library gives virtio's physical block size under this name.
        block_bytes: (target.get_i32("optimal-io-alignment")? as usize).next_power_of_two(),
        max_transfer_bytes: if longest == 0 { LONGEST_TRANSFER_BYTES } else { longest },
        max_discard_bytes: target.get_u64("max-discard-len")? as usize & !4095,
    };
    Ok((offer, target.start()?.poll_queues))
}

impl Session {
    pub(super) fn start(path: String, writes: bool) -> io::Result<(Self, Offer, Vec<Blkioq>)> {
        // A report that nobody takes comes back, so its queues go before their rings do.
        let ((report, reported), (questions, asked)) = (bounded(0), bounded(1));
        let pulse = Pulse { questions, is_gone: Arc::default() };
        let (is_gone, region) = (pulse.is_gone.clone(), memory::export()?);
        let mut target = Blkio::new("virtio-blk-vhost-user").map_err(failed)?;
        let thread = std::thread::Builder::new().name("udepot-vhost".into()).spawn(move || {
            let started = handshake(&mut target, &path, writes)
                .and_then(|started| target.map_mem_region(&region).map(|()| started));
            let is_up = started.is_ok();
            if report.send(started).is_ok() && is_up {
                while asked.recv() == Ok(true) {
                    is_gone.fetch_or(target.get_u64("capacity").is_err(), SeqCst);
                }
            }
        })?;
        let (offer, queues) = match reported.recv_timeout(HANDSHAKE) {
            Ok(started) => started.map_err(failed)?,
            Err(RecvTimeoutError::Timeout) => {
                let cause =
                    "it does not answer as a vhost-user-blk target, or serves another client";
                return Err(io::Error::new(ErrorKind::TimedOut, cause));
            }
            Err(_) => return Err(unsuitable("it does not answer as a vhost-user-blk target")),
        };
        Ok((Self { pulse, thread: Some(thread) }, offer, queues))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.pulse.questions.send(false);
        self.thread.take().map(JoinHandle::join);
    }
}
