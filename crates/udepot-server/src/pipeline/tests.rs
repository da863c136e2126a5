//! The pipeline over a store whose commands finish when, and in the order that, a test says.

use std::cell::RefCell;
use std::collections::HashMap;
use std::task::Waker;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use tokio::sync::oneshot;
use udepot_core::PutOptions;

use super::*;

/// The commands that have been polled and have not finished, in the order of their first poll.
type Started = RefCell<Vec<(u64, Command, oneshot::Sender<Outcome<Bytes>>)>>;
type Running<'a> = LocalBoxFuture<'a, (u64, Outcome<Bytes>)>;
type Tested<'a> = Pipeline<(), Bytes, Box<dyn FnMut(Ticket) -> Running<'a> + 'a>, Running<'a>>;

fn pipeline(started: &Started) -> Tested<'_> {
    Pipeline::new(Box::new(move |ticket: Ticket| {
        let running = ticket.run(move |number, command, _| async move {
            let (sender, receiver) = oneshot::channel();
            started.borrow_mut().push((number, command, sender));
            receiver.await.unwrap()
        });
        running.boxed_local()
    }))
}

fn get(key: impl ToString) -> Step<()> {
    Step { tag: (), command: Some(Command::Get { key: key.to_string().into() }), input_bytes: 0 }
}

fn put(key: impl ToString, value: impl Into<Bytes>) -> Step<()> {
    let (key, value): (_, Bytes) = (key.to_string().into(), value.into());
    let input_bytes = value.len();
    Step {
        tag: (),
        command: Some(Command::Put {
            key,
            value,
            options: PutOptions::new(),
            condition: Default::default(),
        }),
        input_bytes,
    }
}

fn poll(pipeline: &mut Tested) {
    pipeline.poll(&mut Context::from_waker(Waker::noop()), |_| true);
}

fn numbers(started: &Started) -> Vec<u64> {
    started.borrow().iter().map(|(number, ..)| *number).collect()
}

/// Answers every read in flight with `value`.
fn find_all(started: &Started, value: &Bytes) {
    for (_, command, sender) in started.take() {
        let key = Bytes::copy_from_slice(command.key());
        assert!(sender.send(Outcome::Found { key, value: value.clone() }).is_ok());
    }
}

#[test]
fn commands_start_in_order_when_their_futures_are_polled_backwards() {
    let queue = tickets::Queue::new();
    let futures: Vec<_> = (0..5)
        .map(|number| queue.push((number, Command::Get { key: number.to_string().into() }, 0)))
        .map(|ticket: Ticket| ticket.run(|_, command, _| async move { command.key().to_vec() }))
        .collect();
    for (number, future) in (0..).zip(futures.into_iter().rev()) {
        assert_eq!(future.now_or_never(), Some((number, number.to_string().into_bytes())));
    }
}

#[test]
fn only_conflicts_wait() {
    let started = Started::default();
    let mut pipeline = pipeline(&started);
    for step in [put("a", ""), put("a", ""), get("a"), get("b"), put("c", ""), get("b")] {
        pipeline.push(step, |_| true);
    }
    // The write to "d" conflicts with nothing, but must not overtake the one to "b".
    for step in [put("b", ""), put("d", ""), get("e")] {
        pipeline.push(step, |_| true);
    }
    poll(&mut pipeline);
    assert_eq!(numbers(&started), [0, 1, 3, 4, 5, 8]);
}

#[test]
fn edits_overlap_only_on_different_keys_and_a_clear_overlaps_nothing() {
    let step = |command| Step { tag: (), command: Some(command), input_bytes: 0 };
    let touch = |key: &'static str| {
        let fetch = Fetch { touch: Some(Default::default()), ..Fetch::default() };
        step(Command::Fetch { key: key.into(), fetch: fetch.into() })
    };
    for (steps, expected) in [
        (vec![put("a", ""), touch("b"), touch("c"), touch("c"), get("d")], vec![0, 1, 2, 4]),
        (vec![touch("a"), put("b", ""), get("a"), get("c")], vec![0, 3]),
        (vec![get("a"), step(Command::Clear(None)), get("b"), put("c", "")], vec![0]),
    ] {
        let started = Started::default();
        let mut pipeline = pipeline(&started);
        steps.into_iter().for_each(|step| pipeline.push(step, |_| true));
        poll(&mut pipeline);
        assert_eq!(numbers(&started), expected);
    }
}

#[test]
fn steps_and_request_bytes_are_limited() {
    for (value_bytes, admitted) in [(1, MAX_STEPS), (1 << 20, MAX_BYTES >> 20)] {
        let started = Started::default();
        let mut pipeline = pipeline(&started);
        for key in 0..1000 {
            if pipeline.has_room() {
                pipeline.push(put(key, vec![0; value_bytes]), |_| true);
            }
        }
        poll(&mut pipeline);
        assert_eq!(numbers(&started).len(), admitted);
    }
}

#[test]
fn reads_wait_for_memory_and_what_is_shed_is_read_again() {
    let started = Started::default();
    let mut pipeline = pipeline(&started);
    let value = Bytes::from(vec![0; 1 << 20]);
    (0..20).for_each(|key| pipeline.push(get(key), |_| true));
    poll(&mut pipeline);
    for (_, command, sender) in started.take() {
        assert!(sender.send(Outcome::Needs(command.into(), weight(value.len()))).is_ok());
    }
    poll(&mut pipeline);
    assert_eq!(numbers(&started), [0, 1, 2]);
    find_all(&started, &value);
    poll(&mut pipeline);
    pipeline.shed();
    pipeline.poll(&mut Context::from_waker(Waker::noop()), |_| false);
    assert_eq!((pipeline.value_bytes(), numbers(&started)), (0, vec![]));
    pipeline.start_oldest(pipeline.wanted_bytes().unwrap());

    let mut keys = Vec::new();
    for _ in 0..40 {
        while let Some(((), Outcome::Found { key, .. })) = pipeline.pop() {
            keys.push(key);
        }
        find_all(&started, &value);
        poll(&mut pipeline);
        assert!(pipeline.value_bytes() <= MAX_BYTES);
    }
    assert_eq!(keys, (0..20).map(|key| key.to_string()).collect::<Vec<_>>());
}

/// As in the real store, a read may or may not see a write that is in flight.
#[test]
fn any_order_of_completion_gives_the_serial_results() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let started = Started::default();
        let mut pipeline = pipeline(&started);
        let (mut serial, mut expected) = (HashMap::new(), Vec::new());
        let (mut writes, mut results) = (Vec::new(), Vec::new());
        for _ in 0..5000 {
            while expected.len() < 300 && pipeline.has_room() && rng.u8(..4) > 0 {
                let key = rng.u8(..6);
                if rng.bool() {
                    expected.push(serial.get(&key).cloned());
                    pipeline.push(get(key), |_| true);
                } else {
                    let value = Bytes::from(expected.len().to_string());
                    serial.insert(key, value.clone());
                    expected.push(None);
                    pipeline.push(put(key, value), |_| true);
                }
            }
            poll(&mut pipeline);
            finish_one(&mut rng, &started, &mut writes);
            results.extend(std::iter::from_fn(|| pipeline.pop()).map(|step| match step {
                ((), Outcome::Found { value, .. }) => Some(value),
                _ => None,
            }));
        }
        assert_eq!(results, expected, "seed {seed}");
    }
}

/// `writes` holds the number, key and value of every write that has started, in that order.
fn finish_one(rng: &mut fastrand::Rng, started: &Started, writes: &mut Vec<(u64, Bytes, Bytes)>) {
    let mut started = started.borrow_mut();
    for (number, command, _) in started.iter() {
        if let Command::Put { key, value, .. } = command
            && !writes.iter().any(|(seen, ..)| seen == number)
        {
            assert!(writes.last().is_none_or(|(last, ..)| last < number), "a write overtook");
            writes.push((*number, key.clone(), value.clone()));
        }
    }
    let Some(place) = rng.choice(0..started.len()) else { return };
    let (_, command, sender) = started.remove(place);
    let outcome = match command {
        Command::Get { key } => {
            let sees_writes_in_flight = rng.bool();
            let visible = |number| sees_writes_in_flight || started.iter().all(|s| s.0 != number);
            let latest = writes.iter().rfind(|write| write.1 == key && visible(write.0));
            latest.map_or(Outcome::Absent, |write| Outcome::Found { key, value: write.2.clone() })
        }
        _ => Outcome::Done,
    };
    assert!(sender.send(outcome).is_ok());
}
