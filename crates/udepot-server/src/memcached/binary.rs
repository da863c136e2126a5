//! The binary protocol.

use std::mem::take;

use udepot_proto::memcached::binary::{Operation, Packet, Status};
use udepot_proto::memcached::{StoreMode, Topic};

use super::commands::{self, Tokens, expiry};
use super::record::{Recorder, Usage};
use super::{VERSION, Work, stats};
use crate::command::{Count, Failure, Outcome};
use crate::output::Output;

/// Takes the packet's value.
pub(super) fn translate(packet: &mut Packet, is_cache: bool) -> Work {
    let (key, tokens) = (packet.key.clone(), Tokens { expected: packet.cas, new: None });
    match packet.operation {
        Operation::Get { touch, .. } => commands::get(key, touch),
        Operation::Store { mode, flags, exptime, .. } => {
            commands::store([key, take(&mut packet.value)], mode, flags, exptime, tokens)
        }
        Operation::Delete => commands::delete(key, packet.cas),
        Operation::Count { delta, is_down, initial, .. } => {
            let initial = initial.map(|(number, exptime)| (number, expiry(exptime)));
            commands::count(key, Count { delta, is_down, touch: None, initial }, tokens)
        }
        Operation::Flush(at) => commands::flush(at),
        Operation::Refused(Status::TooLarge) => commands::too_large(Some(key), is_cache),
        _ => (None, Usage::None),
    }
}

pub(super) fn answer(
    recorder: &Recorder<'_>,
    packet: &Packet,
    outcome: Outcome,
    output: &mut Output,
) {
    let Packet { header, operation, is_quiet, ref key, .. } = *packet;
    let mut succeed = |cas: u64, value: &[u8]| {
        if !is_quiet {
            header.respond((Status::Success, cas), &[], value, output.text());
        }
    };
    let status = match (operation, outcome) {
        (_, Outcome::Failed(Failure::Full)) => Status::Full,
        (_, Outcome::Failed(Failure::TooLarge)) => Status::TooLarge,
        (_, Outcome::Failed(Failure::Forbidden)) => Status::Forbidden,
        (_, Outcome::Failed(failure)) => {
            return header.respond(
                (Status::Internal, 0),
                &[],
                failure.message().as_bytes(),
                output.text(),
            );
        }
        (Operation::Get { with_key, with_value, .. }, Outcome::Found { value, .. }) => {
            let parts = [&value.flags.to_be_bytes()[..], if with_key { key } else { &[] }];
            let value_bytes = if with_value { value.len() } else { 0 };
            header.begin(
                (Status::Success, value.version.into()),
                parts,
                value_bytes,
                output.text(),
            );
            return with_value
                .then_some(value)
                .into_iter()
                .for_each(|value| output.push_value(key, value));
        }
        (Operation::Get { .. }, _) if is_quiet => return,
        (Operation::Get { with_key: true, .. }, _) => {
            return header.respond((Status::NotFound, 0), key, &[], output.text());
        }
        (
            Operation::Store { mode: StoreMode::Append | StoreMode::Prepend, .. },
            Outcome::Absent,
        ) => Status::NotStored,
        (Operation::Refused(status), _) => status,
        (Operation::Stats(Topic::Unknown | Topic::BadDetail), _) | (_, Outcome::Absent) => {
            Status::NotFound
        }
        (Operation::Stats(topic), _) => {
            let mut send = |name: &str, value: &str| {
                header.respond(
                    (Status::Success, 0),
                    name.as_bytes(),
                    value.as_bytes(),
                    output.text(),
                )
            };
            stats::carry_out(recorder, topic, &mut send);
            return send("", "");
        }
        (Operation::Mechanisms, _) => return succeed(0, b"PLAIN"),
        (Operation::Authenticate, _) => return succeed(0, b"Authenticated"),
        (Operation::Version, _) => return succeed(0, VERSION.as_bytes()),
        (_, Outcome::Conflict) => Status::Exists,
        (_, Outcome::NotANumber) => Status::NotANumber,
        (_, Outcome::Counted(number, item)) => {
            return succeed(item.version.into(), &number.to_be_bytes());
        }
        (_, Outcome::Stored(version, _)) => return succeed(version.into(), &[]),
        _ => return succeed(0, &[]),
    };
    header.respond((status, 0), &[], status.message().as_bytes(), output.text());
}
