//! One device of a simulated disk, as one life of a process sees it.

use std::io;
use std::ops::Range;
use std::task::Waker;

use super::{Disk, Outcome, Shape, Submitted};
use crate::device::{Abilities, Medium};
use crate::queue::{Completion, Operation, Queue};
use crate::{Backend, Doorbell, Zone};

#[derive(Clone)]
pub(super) struct Attachment {
    pub(super) disk: Disk,
    pub(super) life: u64,
    pub(super) part: Range<usize>,
}

impl Medium for Attachment {
    fn size(&self) -> io::Result<u64> {
        Ok(self.part.len() as u64)
    }

    fn abilities(&self) -> Abilities {
        let state = self.disk.0.lock();
        let (Shape { zones, discards, .. }, has_durable_writes) =
            (state.shape, state.has_durable_writes);
        Abilities {
            block_bytes: state.media.block_bytes(),
            has_durable_writes,
            discards,
            zones,
            ..Abilities::raw(state.media.sector_bytes())
        }
    }

    fn backend(&self) -> Backend {
        Backend::Blocking
    }

    fn read_blocking(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let state = self.disk.0.lock();
        let device = &state.media.bytes()[self.part.clone()];
        let bytes = device.get(offset as usize..offset as usize + into.len());
        into.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn report(&self, offset: u64, count: usize) -> io::Result<Vec<Zone>> {
        let state = self.disk.0.lock();
        let table = state.zones.as_ref().ok_or(io::ErrorKind::Unsupported)?;
        let rest = table.number(self.part.start + offset as usize)..table.number(self.part.end);
        let zones = table.zones.get(rest).and_then(|rest| rest.get(..count));
        Ok(zones.ok_or(io::ErrorKind::UnexpectedEof)?.to_vec())
    }

    fn queue(&self, _: &Doorbell) -> io::Result<Box<dyn Queue>> {
        let mut state = self.disk.0.lock();
        state.next_queue += 1;
        let id = state.next_queue;
        state.queues.insert(id, (Vec::new(), Waker::noop().clone()));
        Ok(Box::new(SimulatedQueue { attachment: self.clone(), id }))
    }
}

struct SimulatedQueue {
    attachment: Attachment,
    id: u64,
}

impl Queue for SimulatedQueue {
    unsafe fn push(&mut self, mut operation: Operation) {
        let mut state = self.attachment.disk.0.lock();
        if state.life == self.attachment.life {
            let (covers, device) = (state.media.writes(), self.attachment.part.clone());
            operation.offset += device.start as u64;
            state.in_flight.push(Submitted { queue: self.id, operation, covers, device });
        } else {
            let completions = &mut state.queues.get_mut(&self.id).expect("registered").0;
            completions.push((operation.token, Err(io::Error::from_raw_os_error(libc::EIO))));
        }
    }

    fn turn(&mut self, waker: &Waker, completions: &mut Vec<Completion>) {
        let mut state = self.attachment.disk.0.lock();
        let (ready, registered) = state.queues.get_mut(&self.id).expect("registered");
        completions.append(ready);
        registered.clone_from(waker);
    }

    /// The thread that would decide is the one that waits, so the oldest operation succeeds.
    fn wait(&mut self, _: &Doorbell) {
        let mut state = self.attachment.disk.0.lock();
        if let Some(position) = state.in_flight.iter().position(|other| other.queue == self.id) {
            state.complete(position, Outcome::Success);
        }
    }
}

impl Drop for SimulatedQueue {
    fn drop(&mut self) {
        self.attachment.disk.0.lock().queues.remove(&self.id);
    }
}
