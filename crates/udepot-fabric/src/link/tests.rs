//! Two links on a simulated fabric, which delays and reorders all that libfabric may.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::ops::Range;

use fastrand::Rng;
use zerocopy::IntoBytes;

use super::{ACKNOWLEDGEMENT, DATA, END, Header, Link, Operation, Transport, WINDOW};
use crate::Role;
use crate::layout::{INBOUND, Memory, OUTBOUND, RING_BYTES};

struct Simulated {
    memory: Memory,
    rng: Rng,
    receives: VecDeque<(Operation, Range<usize>)>,
    sends: VecDeque<(Operation, Range<usize>)>,
    transfers: Vec<(Operation, Range<usize>)>,
    completed: Vec<(Operation, usize)>,
    transferred_bytes: usize,
}

impl Transport for Simulated {
    fn memory(&self) -> &Memory {
        &self.memory
    }

    fn memory_mut(&mut self) -> &mut Memory {
        &mut self.memory
    }

    fn post(&mut self, operation: Operation, local: Range<usize>) -> io::Result<bool> {
        match operation {
            Operation::Receive(_) => self.receives.push_back((operation, local)),
            _ if self.rng.u8(..8) == 0 => return Ok(false),
            Operation::Send(_) => self.sends.push_back((operation, local)),
            Operation::Read(_) | Operation::Write(_) => self.transfers.push((operation, local)),
        }
        Ok(true)
    }

    fn reap(&mut self, completed: &mut Vec<(Operation, usize)>) -> io::Result<()> {
        self.rng.shuffle(&mut self.completed);
        completed.extend(self.completed.drain(self.rng.usize(..=self.completed.len())..));
        Ok(())
    }
}

impl Simulated {
    fn link(role: Role, seed: u64) -> Link<Self> {
        let (receives, sends, transfers, completed, transferred_bytes) = Default::default();
        let (memory, rng) = (Memory::new().unwrap(), Rng::with_seed(seed));
        Link::new(
            role,
            Self { memory, rng, receives, sends, transfers, completed, transferred_bytes },
        )
        .unwrap()
    }

    fn deliver(&mut self, message: &[u8]) {
        let (receive, slot) = self.receives.pop_front().expect("every message finds a receive");
        self.memory.write(slot.start, message);
        self.completed.push((receive, message.len()));
    }

    /// Carries out one of this side's operations, perhaps.
    fn work(&mut self, peer: &mut Self) {
        if self.rng.bool() {
            let Some((send, local)) = self.sends.pop_front() else { return };
            peer.deliver(self.memory.bytes(local));
            self.completed.push((send, 0));
        } else if !self.transfers.is_empty() {
            let (operation, local) =
                self.transfers.swap_remove(self.rng.usize(..self.transfers.len()));
            self.transferred_bytes += local.len();
            if let Operation::Read(_) = operation {
                let remote = local.start - INBOUND.start + OUTBOUND.start;
                self.memory.write(local.start, peer.memory.bytes(remote..remote + local.len()));
            } else {
                peer.memory
                    .write(local.start - OUTBOUND.start + INBOUND.start, self.memory.bytes(local));
            }
            self.completed.push((operation, 0));
        }
    }
}

/// Has each side send `total` bytes in slices of up to `longest`. Returns how many went by RMA.
fn exchange(seed: u64, total: usize, longest: usize) -> usize {
    let mut rng = Rng::with_seed(seed);
    let mut links = [Role::Server, Role::Client].map(|role| Simulated::link(role, rng.u64(..)));
    let streams = [0, 1].map(|_| {
        let mut stream = vec![0; total];
        rng.fill(&mut stream);
        stream
    });
    let (mut written, mut read) = ([0; 2], [Vec::new(), Vec::new()]);
    // Each kind of step has its own odds, so that some runs have a slow reader or a slow fabric.
    let odds = [(); 8].map(|()| rng.u8(20..));
    for step in 0.. {
        assert!(step < 2_000_000, "seed {seed} is stuck");
        if links.iter().all(|link| link.has_ended() && link.is_flushed()) {
            break;
        }
        let (side, kind) = (rng.usize(..2), rng.usize(..4));
        let [link, peer] = links.get_disjoint_mut([side, 1 - side]).unwrap();
        match kind {
            _ if rng.u8(..) > odds[4 * side + kind] => {}
            0 if written[side] == total => _ = link.end(),
            0 => {
                let rest = streams[side][written[side]..].chunks(rng.usize(1..=longest));
                written[side] +=
                    link.write(&rest.take(rng.usize(1..4)).map(IoSlice::new).collect::<Vec<_>>());
            }
            1 => {
                _ = link
                    .read(rng.usize(1..=4 * longest), |piece| read[side].extend_from_slice(piece))
            }
            2 => link.reap().and_then(|()| link.post()).unwrap(),
            _ => link.transport.work(&mut peer.transport),
        }
    }
    assert!(read[0] == streams[1] && read[1] == streams[0], "seed {seed}");
    assert_eq!(links[1].transport.transferred_bytes, 0, "a client starts no RMA");
    links[0].transport.transferred_bytes
}

#[test]
fn short_writes_are_messages_and_long_ones_go_by_rma_and_all_arrive_in_order() {
    for seed in 0..20 {
        assert_eq!(exchange(seed, 20_000, 100), 0);
        assert_eq!(exchange(seed, 500_000, 16_000), 0);
        assert!(exchange(seed, 1_500_000, 40_000) > 0);
        assert!(exchange(seed, 2_000_000, 900_000) > 3_000_000);
    }
}

fn message(kind: u32, chunk_bytes: usize, consumed: [u32; 2], text: &str) -> Vec<u8> {
    let [consumed_messages, consumed_ring_bytes] = consumed.map(Into::into);
    let (kind, chunk_bytes) = (kind.into(), (chunk_bytes as u32).into());
    [
        Header { kind, chunk_bytes, consumed_messages, consumed_ring_bytes }.as_bytes(),
        text.as_bytes(),
    ]
    .concat()
}

#[test]
fn a_peer_that_breaks_the_protocol_is_an_error() {
    let data = |chunk_bytes| message(DATA, chunk_bytes, [0; 2], "x");
    let bare = |kind, consumed| message(kind, 0, consumed, "");
    for (messages, cause) in [
        (vec![vec![1; 15]], "without a header"),
        (vec![bare(9, [0; 2])], "no meaning"),
        (vec![bare(DATA, [0; 2])], "no meaning"),
        (vec![message(ACKNOWLEDGEMENT, 1, [0; 2], "")], "no meaning"),
        (vec![bare(END, [0; 2]), data(0)], "no meaning"),
        (vec![data(RING_BYTES + 1)], "credit"),
        (vec![data(u32::MAX as usize)], "credit"),
        (vec![data(1), data(RING_BYTES)], "credit"),
        (vec![data(RING_BYTES), data(1)], "credit"),
        (vec![data(0); WINDOW as usize + 1], "credit"),
        (vec![bare(ACKNOWLEDGEMENT, [1, 0])], "more than it was sent"),
        (vec![bare(ACKNOWLEDGEMENT, [0, u32::MAX])], "more than it was sent"),
    ] {
        for role in [Role::Server, Role::Client] {
            let mut link = Simulated::link(role, 0);
            messages.iter().for_each(|message| link.transport.deliver(message));
            let error = (0..100).find_map(|_| link.reap().err()).expect(cause);
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
