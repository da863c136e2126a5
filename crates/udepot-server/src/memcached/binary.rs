//! The binary protocol.

use udepot_proto::command::{Code, Count, Edited, Reply};
use udepot_proto::memcached::binary::{Header, Operation, Packet, Status};
use udepot_proto::memcached::{StoreMode, Topic, counter};

use super::commands::{self, Tokens, Translation, expiry};
use super::record::Recorder;
use super::{VERSION, stats};
use crate::Config;
use crate::connection::Output;
use crate::executor::{Answer, hidden_message};

pub(super) struct Tag {
    header: Header,
    operation: Operation,
    is_quiet: bool,
}

pub(super) fn translate(packet: Packet, config: &Config) -> (Tag, Translation) {
    let Packet { header, operation, is_quiet, key, value, cas, .. } = packet;
    let tokens = Tokens { expected: cas, new: None };
    let translation = match operation {
        Operation::Get { touch, .. } => commands::get(key, touch),
        Operation::Store { mode, flags, exptime, .. } => {
            commands::store([key, value], mode, flags, exptime, tokens, config)
        }
        Operation::Delete => commands::delete(key, cas),
        Operation::Count { delta, is_down, initial, .. } => {
            let initial = initial.map(|(number, exptime)| (number, expiry(exptime)));
            commands::count(key, Count { delta, is_down, touch: None, initial }, tokens)
        }
        Operation::Flush(at) => commands::flush(at),
        Operation::Refused(Status::TooLarge) => commands::too_large(Some(key), config),
        _ => commands::NOTHING,
    };
    (Tag { header, operation, is_quiet }, translation)
}

pub(super) fn answer(
    recorder: &Recorder,
    tag: Tag,
    key: &[u8],
    answer: Answer,
    output: &mut Output,
) {
    let Tag { header, operation, is_quiet } = tag;
    let mut succeed = |cas: u64, value: &[u8]| {
        if !is_quiet {
            header.respond((Status::Success, cas), &[], value, output.text());
        }
    };
    let status = match (operation, answer) {
        (_, Err(fault)) => match fault.code {
            Code::ConditionFailed => Status::Exists,
            Code::NotANumber => Status::NotANumber,
            Code::Full | Code::Quota => Status::Full,
            Code::TooLarge => Status::TooLarge,
            Code::Forbidden | Code::Unauthenticated => Status::Forbidden,
            other => {
                let message = hidden_message(other).as_bytes();
                return header.respond((Status::Internal, 0), &[], message, output.text());
            }
        },
        (Operation::Get { with_key, with_value, .. }, Ok(Reply::Value(head, value))) => {
            let parts = [&head.flags.to_be_bytes()[..], if with_key { key } else { &[] }];
            let value_bytes = if with_value { value.len() } else { 0 };
            header.begin((Status::Success, head.version.into()), parts, value_bytes, output.text());
            if with_value {
                output.push_value(value);
            }
            return;
        }
        (Operation::Get { .. }, _) if is_quiet => return,
        (Operation::Get { with_key: true, .. }, _) => {
            return header.respond((Status::NotFound, 0), key, &[], output.text());
        }
        (
            Operation::Store { mode: StoreMode::Append | StoreMode::Prepend, .. },
            Ok(Reply::Absent),
        ) => Status::NotStored,
        (Operation::Refused(status), _) => status,
        (Operation::Stats(Topic::Unknown | Topic::BadDetail), _) | (_, Ok(Reply::Absent)) => {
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
        (Operation::Count { .. }, Ok(Reply::Edited(Edited { head, value, .. }))) => {
            let number = counter(&value).expect("a count writes a number");
            return succeed(head.version.into(), &number.to_be_bytes());
        }
        (_, Ok(Reply::Edited(Edited { head, .. }))) => return succeed(head.version.into(), &[]),
        (_, Ok(Reply::Stored(version))) => return succeed(version.into(), &[]),
        _ => return succeed(0, &[]),
    };
    header.respond((status, 0), &[], status.message().as_bytes(), output.text());
}
