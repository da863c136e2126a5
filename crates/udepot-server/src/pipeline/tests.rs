//! The pipeline over a store whose requests finish when, and in the order that, a test says.

use std::collections::HashMap;

use bytes::Bytes;
use udepot_core::{MAX_RECORD_VALUE_BYTES, PutOptions};
use udepot_proto::command::{Fetch, Head, Reply};

use super::*;
use crate::executor::Data;
use crate::memory::Memory;

struct Running {
    id: EntryId,
    number: u64,
    request: Request,
    budget: Budget,
}

struct Rig {
    pipeline: Pipeline,
    entries: Entries<u64>,
    outlet: Outlet,
    /// The requests that have started and not finished, in the order of their start.
    running: Vec<Running>,
}

impl Rig {
    fn new(order: Order, commands: impl IntoIterator<Item = Command>) -> Self {
        let memory = Memory::new(20 << 20);
        let pipeline =
            Pipeline::new(order, &Lease::new(&memory.requests, 0), &Lease::new(&memory.values, 0));
        let mut rig = Self {
            pipeline,
            entries: Entries::new(),
            outlet: Outlet::Drained,
            running: Vec::new(),
        };
        commands.into_iter().for_each(|command| rig.push(command));
        rig
    }

    fn push(&mut self, command: Command) {
        let (number, request) =
            (self.pipeline.next_number, Request { pool: Bytes::new(), command });
        self.pipeline.push(&mut self.entries, number, Work::Run(request));
    }

    /// Starts what may start, and gives the numbers of all that run.
    fn start(&mut self) -> Vec<u64> {
        let mut started = Vec::new();
        self.pipeline.start(
            &mut self.entries,
            self.outlet,
            Waker::noop(),
            |id, request, budget| {
                started.push((id, request.take().unwrap(), budget));
                None
            },
        );
        for (id, request, budget) in started {
            self.running.push(Running { id, number: self.entries[id].tag, request, budget });
        }
        self.running.iter().map(|running| running.number).collect()
    }

    fn end(&mut self, number: u64, complete: impl FnOnce(Request, Budget) -> Completion) {
        let place = self.running.iter().position(|running| running.number == number).unwrap();
        let Running { id, request, budget, .. } = self.running.remove(place);
        self.pipeline.finish(&mut self.entries, id, complete(request, budget));
    }

    fn answer(&mut self, number: u64, reply: Reply<Data>) {
        self.end(number, |_, budget| Completion::Answered(Ok(reply), Some(budget.reservation)));
    }

    fn pop(&mut self) -> Vec<(u64, Option<Answer>)> {
        std::iter::from_fn(|| self.pipeline.pop(&mut self.entries)).collect()
    }

    fn pop_numbers(&mut self) -> Vec<u64> {
        self.pop().into_iter().map(|(number, _)| number).collect()
    }
}

fn get(key: impl ToString) -> Command {
    Command::Get { key: key.to_string().into() }
}

fn put(key: impl ToString, value: impl Into<Bytes>) -> Command {
    Command::Put { key: key.to_string().into(), options: PutOptions::new(), value: value.into() }
}

fn touch(key: &'static str) -> Command {
    Command::Fetch {
        key: key.into(),
        fetch: Fetch { touch: Some(Default::default()), ..Fetch::default() },
    }
}

#[test]
fn only_conflicts_wait() {
    let commands = [put("a", ""), put("a", ""), get("a"), get("b"), put("c", ""), get("b")];
    // The write to "d" conflicts with nothing, but must not overtake the write to "b".
    let mut rig =
        Rig::new(Order::Serial, commands.into_iter().chain([put("b", ""), put("d", ""), get("e")]));
    assert_eq!(rig.start(), [0, 1, 3, 4, 5, 8]);
    rig.answer(5, Reply::Absent);
    rig.answer(1, Reply::Done);
    assert_eq!((rig.start(), rig.pop_numbers()), (vec![0, 3, 4, 8], vec![]));
    rig.answer(3, Reply::Absent);
    rig.answer(0, Reply::Done);
    assert_eq!((rig.start(), rig.pop_numbers()), (vec![4, 8, 2, 6, 7], vec![0, 1]));
}

#[test]
fn updates_overlap_only_on_different_keys_and_a_clear_overlaps_nothing() {
    let batch = Command::Apply(Default::default());
    for (commands, expected) in [
        (vec![put("a", ""), touch("b"), touch("c"), touch("c"), get("d")], vec![0, 1, 2, 4]),
        (vec![touch("a"), put("b", ""), get("a"), get("c")], vec![0, 3]),
        (vec![get("a"), Command::Clear, get("b"), put("c", "")], vec![0]),
        (vec![batch, put("a", ""), get("b")], vec![0, 1]),
    ] {
        assert_eq!(Rig::new(Order::Serial, commands).start(), expected);
    }
}

#[test]
fn in_relaxed_order_only_writes_wait_for_an_upload_and_replies_pass_each_other() {
    let upload = put("a", vec![0; MAX_RECORD_VALUE_BYTES + 1]);
    let mut rig =
        Rig::new(Order::Relaxed, [get("a"), upload, put("b", ""), get("a"), Command::Flush]);
    assert_eq!(rig.start(), [0, 1, 3]);
    rig.answer(3, Reply::Absent);
    rig.answer(1, Reply::Done);
    assert_eq!((rig.start(), rig.pop_numbers()), (vec![0, 2, 4], vec![3, 1]));
}

#[test]
fn requests_in_flight_are_limited() {
    for (order, admitted) in [(Order::Serial, DEPTH), (Order::Relaxed, WINDOW)] {
        let mut rig = Rig::new(order, []);
        while rig.pipeline.has_room::<u64>() && !rig.pipeline.is_window_full() {
            rig.push(get(0));
        }
        assert_eq!((rig.pipeline.len, rig.start().len()), (admitted, DEPTH));
    }
}

#[test]
fn the_oldest_read_gets_any_memory_and_later_reads_only_what_can_be_spared() {
    let mut rig = Rig::new(Order::Serial, (0..5).map(get));
    rig.start();
    for number in [3, 0, 4, 1, 2] {
        let bytes = if number == 3 { 100 << 20 } else { 1 << 20 };
        rig.end(number, |request, _| Completion::Needs(request, bytes));
    }
    assert_eq!(rig.start(), [0, 1, 2]);
    (0..3).for_each(|number| rig.answer(number, Reply::Absent));
    rig.outlet = Outlet::Sending;
    assert_eq!((rig.pop_numbers(), rig.start()), (vec![0, 1, 2], vec![]));
    rig.outlet = Outlet::Drained;
    assert_eq!(rig.start(), [3]);
}

#[test]
fn once_the_client_has_gone_only_writes_start() {
    for order in [Order::Serial, Order::Relaxed] {
        let mut rig = Rig::new(
            order,
            [get("a"), put("a", ""), Command::Next { stream: 0 }, touch("b"), get("c")],
        );
        rig.outlet = Outlet::Closed;
        let mut ran = Vec::new();
        while let Some(&number) = rig.start().first() {
            rig.answer(number, Reply::Done);
            ran.push(number);
        }
        assert_eq!((ran, rig.pop().len()), (vec![1, 3], 5));
    }
}

/// As in the real store, a read may or may not see a write that is in flight.
#[test]
fn any_order_of_completion_gives_the_serial_results() {
    for seed in 0..200 {
        let (mut rng, mut rig) = (fastrand::Rng::with_seed(seed), Rig::new(Order::Serial, []));
        let (mut serial, mut expected) = (HashMap::new(), Vec::new());
        let (mut writes, mut results) = (Vec::new(), Vec::new());
        while results.len() < 300 {
            while expected.len() < 300 && rig.pipeline.has_room::<u64>() && rng.u8(..4) > 0 {
                let (key, value) = (rng.u8(..6), Bytes::from(expected.len().to_string()));
                if rng.bool() {
                    expected.push(serial.get(&key).cloned());
                    rig.push(get(key));
                } else {
                    serial.insert(key, value.clone());
                    expected.push(None);
                    rig.push(put(key, value));
                }
            }
            rig.start();
            finish_one(&mut rng, &mut rig, &mut writes);
            results.extend(rig.pop().into_iter().map(|(_, answer)| match answer {
                Some(Ok(Reply::Value(_, value))) => Some(Bytes::from(value)),
                _ => None,
            }));
        }
        assert_eq!(results, expected, "seed {seed}");
    }
}

/// `writes` holds the number, key and value of every write that has started, in that order.
fn finish_one(rng: &mut fastrand::Rng, rig: &mut Rig, writes: &mut Vec<(u64, Bytes, Bytes)>) {
    for Running { number, request, .. } in &rig.running {
        if let Command::Put { key, value, .. } = &request.command
            && !writes.iter().any(|(seen, ..)| seen == number)
        {
            assert!(writes.last().is_none_or(|(last, ..)| last < number), "a write overtook");
            writes.push((*number, key.clone(), value.clone()));
        }
    }
    let Some(&Running { number, ref request, .. }) = rng.choice(&rig.running) else { return };
    let Command::Get { key } = &request.command else { return rig.answer(number, Reply::Done) };
    if rng.u8(..8) == 0 {
        return rig.end(number, |request, _| Completion::Needs(request, 1 << 20));
    }
    let sees_writes_in_flight = rng.bool();
    let is_visible =
        |number| sees_writes_in_flight || rig.running.iter().all(|one| one.number != number);
    let latest = writes.iter().rfind(|write| write.1 == key && is_visible(write.0));
    let value = |write: &(_, _, Bytes)| Reply::Value(Head::default(), Data::Made(write.2.clone()));
    rig.answer(number, latest.map_or(Reply::Absent, value));
}
