//! Packets from clients.

use bytes::{Buf, Bytes, BytesMut};

use super::{HEADER_BYTES, Header, Status};
use crate::memcached::{Exptime, MAX_KEY_BYTES, StoreMode, Topic};

pub(in crate::memcached) const REQUEST_MAGIC: u8 = 0x80;
/// The expiry with which an absent counter is not created.
const NO_CREATION: u32 = u32::MAX;

/// One request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Packet {
    /// What its response repeats.
    pub header: Header,
    /// What it asks for.
    pub operation: Operation,
    /// Whether a get's miss, or anything else's success, goes unanswered.
    pub is_quiet: bool,
    /// Its key, or nothing.
    pub key: Bytes,
    /// Its value, or nothing.
    pub value: Bytes,
    /// The CAS token that the item must have.
    pub cas: Option<u64>,
}

/// What a packet asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// A get, a touch, or both.
    #[non_exhaustive]
    Get {
        /// Whether the response has the key.
        with_key: bool,
        /// Whether it has the value.
        with_value: bool,
        /// The item's new expiry.
        touch: Option<Exptime>,
    },
    /// Any storage command.
    #[non_exhaustive]
    Store {
        /// Which.
        mode: StoreMode,
        /// The client's own bits.
        flags: u32,
        /// When the item expires.
        exptime: Exptime,
    },
    /// A delete.
    Delete,
    /// An increment or a decrement.
    #[non_exhaustive]
    Count {
        /// By how much.
        delta: u64,
        /// Whether it decrements.
        is_down: bool,
        /// The value and the expiry with which an absent counter is created.
        initial: Option<(u64, Exptime)>,
    },
    /// A flush, at this time or at once.
    Flush(Option<Exptime>),
    /// Only a response.
    Noop,
    /// The server's version.
    Version,
    /// Statistics.
    Stats(Topic),
    /// The names of SASL's mechanisms.
    Mechanisms,
    /// A step of SASL. The key is the mechanism, and the value its message.
    Authenticate,
    /// The end of the conversation.
    Quit,
    /// Nothing that can be done. A set with too long a value has its key.
    Refused(Status),
}

pub(in crate::memcached) enum Frame {
    /// The input must grow to this length, or zero if that is not known.
    Short(usize),
    Foreign,
    /// This many bytes of it are still to be skipped.
    Whole(Packet, usize),
    /// Nothing is decoded after it.
    Last(Packet),
}

/// What an opcode does.
#[derive(Clone, Copy, PartialEq)]
enum Family {
    Get { with_key: bool, touches: bool },
    Touch,
    Store(StoreMode),
    Join(StoreMode),
    Delete,
    Count { is_down: bool },
    Flush,
    Stats,
    Authenticate,
    Plain(Operation),
}

/// Also whether it is the quiet form.
fn family(opcode: u8) -> Option<(Family, bool)> {
    let get = |with_key, touches| Family::Get { with_key, touches };
    let family = match opcode {
        0x00 | 0x09 => get(false, false),
        0x0c | 0x0d => get(true, false),
        0x1d | 0x1e => get(false, true),
        0x23 | 0x24 => get(true, true),
        0x1c => Family::Touch,
        0x01 | 0x11 => Family::Store(StoreMode::Set),
        0x02 | 0x12 => Family::Store(StoreMode::Add),
        0x03 | 0x13 => Family::Store(StoreMode::Replace),
        0x0e | 0x19 => Family::Join(StoreMode::Append),
        0x0f | 0x1a => Family::Join(StoreMode::Prepend),
        0x04 | 0x14 => Family::Delete,
        0x05 | 0x15 => Family::Count { is_down: false },
        0x06 | 0x16 => Family::Count { is_down: true },
        0x08 | 0x18 => Family::Flush,
        0x10 => Family::Stats,
        0x07 | 0x17 => Family::Plain(Operation::Quit),
        0x0a => Family::Plain(Operation::Noop),
        0x0b => Family::Plain(Operation::Version),
        0x20 => Family::Plain(Operation::Mechanisms),
        0x21 | 0x22 => Family::Authenticate,
        _ => return None,
    };
    Some((family, matches!(opcode, 0x09 | 0x0d | 0x11..=0x1a | 0x1e | 0x24)))
}

impl Family {
    fn takes(self, extras: usize, key: usize, value: usize) -> bool {
        match self {
            Self::Get { touches: false, .. } | Self::Delete => extras == 0 && key > 0 && value == 0,
            Self::Get { .. } | Self::Touch => extras == 4 && key > 0 && value == 0,
            Self::Store(_) => extras == 8 && key > 0,
            Self::Join(_) | Self::Authenticate => extras == 0 && key > 0,
            Self::Count { .. } => extras == 20 && key > 0 && value == 0,
            Self::Flush => matches!(extras, 0 | 4) && key + value == 0,
            Self::Stats => extras + value == 0,
            Self::Plain(_) => extras + key + value == 0,
        }
    }

    /// The `extras` have a length that it takes.
    fn operation(self, mut extras: Bytes, key: &[u8]) -> Operation {
        let exptime = |seconds: u32| Exptime::from_wire(seconds.into());
        match self {
            Self::Get { with_key, .. } => Operation::Get {
                with_key,
                with_value: true,
                touch: extras.try_get_u32().ok().map(exptime),
            },
            Self::Touch => Operation::Get {
                with_key: false,
                with_value: false,
                touch: Some(exptime(extras.get_u32())),
            },
            Self::Store(mode) => Operation::Store {
                mode,
                flags: extras.get_u32(),
                exptime: exptime(extras.get_u32()),
            },
            Self::Join(mode) => Operation::Store { mode, flags: 0, exptime: Exptime::Never },
            Self::Delete => Operation::Delete,
            Self::Count { is_down } => {
                let (delta, initial, seconds) =
                    (extras.get_u64(), extras.get_u64(), extras.get_u32());
                Operation::Count {
                    delta,
                    is_down,
                    initial: (seconds != NO_CREATION).then(|| (initial, exptime(seconds))),
                }
            }
            Self::Flush => Operation::Flush(exptime(extras.try_get_u32().unwrap_or(0)).or_now()),
            Self::Stats => Operation::Stats(Topic::parse(key)),
            Self::Authenticate => Operation::Authenticate,
            Self::Plain(operation) => operation,
        }
    }
}

/// Takes a packet off the front of `input`. The value of one that is refused is not awaited.
pub(in crate::memcached) fn take(input: &mut BytesMut, max_value_bytes: usize) -> Frame {
    let Some(mut raw) = input.get(..HEADER_BYTES) else { return Frame::Short(0) };
    let (magic, opcode) = (raw.get_u8(), raw.get_u8());
    let (key_bytes, extras_bytes) = (usize::from(raw.get_u16()), usize::from(raw.get_u8()));
    // The data type and a reserved field.
    raw.advance(3);
    let (body_bytes, opaque, cas) = (raw.get_u32() as usize, raw.get_u32(), raw.get_u64());
    if magic != REQUEST_MAGIC {
        return Frame::Foreign;
    }
    let (header, cas) = (Header { opcode, opaque }, (cas != 0).then_some(cas));
    let (value_bytes, family) = (body_bytes.checked_sub(key_bytes + extras_bytes), family(opcode));
    let (status, is_last) = match (value_bytes, family) {
        (None, _) => (Status::UnknownCommand, true),
        _ if key_bytes > MAX_KEY_BYTES => (Status::Invalid, true),
        (_, None) => (Status::UnknownCommand, false),
        (Some(bytes), Some((family, _))) if !family.takes(extras_bytes, key_bytes, bytes) => {
            (Status::Invalid, true)
        }
        (Some(bytes), Some((Family::Store(StoreMode::Set), _))) if bytes > max_value_bytes => {
            let end = HEADER_BYTES + extras_bytes + key_bytes;
            if input.len() < end {
                return Frame::Short(end);
            }
            let key = input.split_to(end).freeze().slice(end - key_bytes..);
            let (operation, value) = (Operation::Refused(Status::TooLarge), Bytes::new());
            return Frame::Whole(
                Packet { header, operation, is_quiet: false, key, value, cas },
                bytes,
            );
        }
        (Some(bytes), _) if bytes > max_value_bytes => (Status::TooLarge, false),
        _ if input.len() < HEADER_BYTES + body_bytes => {
            return Frame::Short(HEADER_BYTES + body_bytes);
        }
        (_, Some((family, is_quiet))) => {
            input.advance(HEADER_BYTES);
            let mut value = input.split_to(body_bytes).freeze();
            let (extras, key) = (value.split_to(extras_bytes), value.split_to(key_bytes));
            let packet = Packet {
                header,
                operation: family.operation(extras, &key),
                is_quiet,
                key,
                value,
                cas,
            };
            return if packet.operation == Operation::Quit {
                Frame::Last(packet)
            } else {
                Frame::Whole(packet, 0)
            };
        }
    };
    input.advance(HEADER_BYTES);
    let (operation, key, value) = (Operation::Refused(status), Bytes::new(), Bytes::new());
    let packet = Packet { header, operation, is_quiet: false, key, value, cas };
    if is_last { Frame::Last(packet) } else { Frame::Whole(packet, body_bytes) }
}
