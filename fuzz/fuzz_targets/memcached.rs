//! memcached's three protocols: the decoder holds little, and decodes the same however the bytes
//! are split on arrival.
#![no_main]

use arbitrary::Arbitrary;
use bytes::BytesMut;
use libfuzzer_sys::fuzz_target;
use udepot_fuzz::reached;
use udepot_proto::memcached::meta::{Code, Facts};
use udepot_proto::memcached::{
    Decoder, MAX_KEY_BYTES, MAX_LINE_BYTES, Reason, Refusal, Request, StoreMode, TERMINATOR,
};

/// The most that a packet has beside its value: a header, extras and a key.
const PACKET_BYTES: usize = 24 + 20 + MAX_KEY_BYTES;

type Decoded = Result<Request, Refusal>;

#[derive(Arbitrary, Debug)]
struct Input<'a> {
    max_value_bytes: u8,
    /// The lengths of the pieces, less one, over and over.
    pieces: [u8; 4],
    /// One byte of the text is repeated, so that a short input reaches the limits.
    stretch_at: u8,
    stretch: u16,
    text: &'a [u8],
}

impl Input<'_> {
    fn stream(&self) -> Vec<u8> {
        let (head, rest) = self.text.split_at(self.text.len().min(self.stretch_at.into()));
        // A megabyte is slow, so few values ask for one. A line feed would make it a million lines.
        let repeats = match (self.stretch.to_be_bytes(), head.last()) {
            (_, None | Some(b'\n')) => 0,
            ([0xa5, less], _) if self.pieces[0] == 0xa5 => MAX_LINE_BYTES - usize::from(less),
            ([0..0x40, more], _) => more.into(),
            _ => 0,
        };
        [head, &vec![head.last().copied().unwrap_or_default(); repeats], rest].concat()
    }
}

/// All that a connection can observe: what was decoded, what is left, and whether it must close.
fn decode(
    mut stream: &[u8],
    max_value_bytes: usize,
    mut piece_bytes: impl FnMut() -> usize,
) -> (Vec<Decoded>, BytesMut, bool) {
    let (mut decoder, mut held) = (Decoder::new(max_value_bytes), BytesMut::new());
    let is_binary = stream.first() == Some(&0x80);
    let (mut decoded, stream_bytes) = (Vec::new(), stream.len());
    while !stream.is_empty() {
        let piece;
        (piece, stream) = stream.split_at(piece_bytes().min(stream.len()));
        held.extend_from_slice(piece);
        let mut was_finished = decoder.is_finished();
        while let Some(next) = decoder.decode(&mut held) {
            assert!(!was_finished, "{next:?} follows the end");
            was_finished = decoder.is_finished();
            decoded.push(next);
            assert!(decoded.len() <= stream_bytes, "requests come from nothing");
        }
        let limit = match decoder.awaited_bytes() {
            _ if decoder.is_finished() => 1,
            0 => MAX_LINE_BYTES,
            awaited => {
                assert!(
                    awaited
                        <= max_value_bytes
                            + if is_binary { PACKET_BYTES } else { TERMINATOR.len() },
                    "{awaited} are awaited"
                );
                awaited
            }
        };
        assert!(held.len() < limit, "{} bytes are held", held.len());
    }
    assert!(
        is_binary || decoder.awaited_bytes() > 0 || !held.contains(&b'\n'),
        "a whole line is held"
    );
    (decoded, held, decoder.is_finished())
}

/// A key is echoed in replies, where a space or a line feed would change their meaning.
fn check_key(key: &[u8]) {
    assert!((1..=MAX_KEY_BYTES).contains(&key.len()), "a key has {} bytes", key.len());
    assert!(!key.contains(&b' ') && !key.contains(&b'\n'), "a key is {key:?}");
    reached("a key of the greatest length", key.len() == MAX_KEY_BYTES);
}

fn check(decoded: &Decoded, max_value_bytes: usize) {
    let scenario = match decoded {
        Ok(Request::Get { keys, touch, .. }) => {
            assert!(
                keys.clone().inspect(|key| check_key(key)).count() > 0 || touch.is_some(),
                "a get has no key"
            );
            "get"
        }
        Ok(Request::Store(item)) => {
            check_key(&item.key);
            assert!(item.value.len() <= max_value_bytes, "a value is over the limit");
            if matches!(item.mode, StoreMode::Cas(_)) { "cas" } else { "set, add or replace" }
        }
        Ok(
            Request::Delete { key, .. } | Request::Count { key, .. } | Request::Touch { key, .. },
        ) => {
            check_key(key);
            "delete, incr, decr or touch"
        }
        Ok(Request::Meta(meta)) => {
            assert!(meta.key.len() <= MAX_KEY_BYTES && meta.value.len() <= max_value_bytes);
            let mut reply = BytesMut::new();
            meta.echo.reply(Code::Done, &Facts::default(), &mut reply);
            assert_eq!(reply.iter().position(|&byte| byte == b'\n'), Some(reply.len() - 1));
            "a meta command"
        }
        Ok(Request::Binary(packet)) => {
            assert!(packet.key.len() <= MAX_KEY_BYTES && packet.value.len() <= max_value_bytes);
            if packet.value.is_empty() { "a packet" } else { "a packet with a value" }
        }
        Ok(_) => "a command without a key",
        Err(refusal) => match refusal.reason {
            Reason::BadFormat => "a bad key or number",
            Reason::BadDelete => "a bad delete",
            Reason::BadDataChunk => "a value that does not end where it should",
            Reason::TooLarge => "a value over the limit",
            Reason::Unskippable => "a value too long to skip",
            Reason::LineTooLong => "a line over the limit",
            Reason::OtherProtocol => "another protocol",
            _ => "an unknown command",
        },
    };
    reached(scenario, true);
}

fuzz_target!(|input: Input<'_>| {
    let (stream, max_value_bytes) = (input.stream(), input.max_value_bytes.into());
    let whole = decode(&stream, max_value_bytes, || usize::MAX);
    whole.0.iter().for_each(|decoded| check(decoded, max_value_bytes));

    let mut pieces = input.pieces;
    let split = decode(&stream, max_value_bytes, || {
        pieces.rotate_left(1);
        usize::from(pieces[0]) + 1
    });
    assert!(split == whole, "the input's pieces decode otherwise than the whole");
    if stream.len() < MAX_LINE_BYTES / 2 {
        assert!(decode(&stream, max_value_bytes, || 1) == whole, "single bytes decode otherwise");
    }
});
