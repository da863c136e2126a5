//! However the input is split on arrival, it decodes to the same requests.

use bytes::BytesMut;
use fastrand::Rng;
use udepot_proto::memcached::{Decoder, MAX_LINE_BYTES, Reason, Refusal, Request};

const MAX_VALUE_BYTES: usize = 24;

type Decoded = Result<Request, Refusal>;

fn decode<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> (Vec<Decoded>, bool) {
    let mut decoder = Decoder::new(MAX_VALUE_BYTES);
    let mut input = BytesMut::new();
    let mut decoded = Vec::new();
    for piece in pieces {
        input.extend_from_slice(piece);
        decoded.extend(std::iter::from_fn(|| decoder.decode(&mut input)));
    }
    (decoded, decoder.is_finished())
}

fn command(rng: &mut Rng) -> Vec<u8> {
    let key = "k".repeat(rng.choice([1, 1, 1, 2, 3, 8, 8, 251]).unwrap());
    let noreply = rng.choice(["", "", " noreply", " "]).unwrap();
    let end = rng.choice(["\r\n", "\r\n", "\n"]).unwrap();
    let data: String =
        (0..rng.usize(..32)).map(|_| rng.choice(['\r', '\n', ' ', 'x', '1']).unwrap()).collect();
    let storage = format!("{key} {} {} {}", rng.u8(..), rng.i8(..), data.len());
    let mut command = match rng.u8(..40) {
        0..8 => format!("get {key}{end}"),
        8..12 => format!("gets {key}  other {end}"),
        12..24 => {
            let name = rng.choice(["set", "add", "replace", "append"]).unwrap();
            format!("{name} {storage}{noreply}{end}{data}\r\n")
        }
        24..28 => format!("cas {storage} {}{noreply}{end}{data}\r\n", rng.u64(..)),
        28..33 => format!("delete {key}{noreply}{end}"),
        33 => format!(
            "{}{end}",
            rng.choice(["version", "stats", "flush_all 5", "gat 1 a b"]).unwrap()
        ),
        34 => format!("{} {key} 5{noreply}{end}", rng.choice(["incr", "touch"]).unwrap()),
        35 => format!("{} {key} T5 q{end}", rng.choice(["mg", "md", "ma"]).unwrap()),
        36 => format!("ms {key} {} T5{end}{data}\r\n", data.len()),
        37..39 => data,
        _ => format!("{}{end}", rng.choice(["quit", "GET / HTTP/1.1"]).unwrap()),
    }
    .into_bytes();
    spoil(rng, &mut command);
    command
}

/// A set, a get or something unknown, in the binary protocol.
fn packet(rng: &mut Rng) -> Vec<u8> {
    let shapes = [(1, 8, rng.u8(..32)), (0, 0, 0), (0x55, 0, 9)];
    let (opcode, extras, value) = rng.choice(shapes).unwrap();
    let mut packet = vec![0x80, opcode, 0, 3, extras, 0, 0, 0, 0, 0, 0, extras + 3 + value];
    packet.extend((0..12 + extras + 3 + value).map(|_| rng.u8(..)));
    spoil(rng, &mut packet);
    packet
}

fn spoil(rng: &mut Rng, command: &mut Vec<u8>) {
    if !command.is_empty() && rng.u8(..4) == 0 {
        let place = rng.usize(..command.len());
        match rng.u8(..3) {
            0 => command[place] = rng.u8(..),
            1 => command.insert(place, rng.choice(*b" \n\r9").unwrap()),
            _ => drop(command.remove(place)),
        }
    }
}

#[test]
fn any_split_decodes_the_same() {
    let (mut stored, mut reasons) = (0, Vec::new());
    for seed in 0..750 {
        let mut rng = Rng::with_seed(seed);
        let stream: Vec<u8> = (0..10)
            .flat_map(|_| if seed % 3 == 0 { packet(&mut rng) } else { command(&mut rng) })
            .collect();
        let whole = decode([&stream[..]]);
        for place in 0..stream.len() {
            let (first, second) = stream.split_at(place);
            assert_eq!(decode([first, second]), whole, "seed {seed}, split at {place}");
        }
        for size in [1, rng.usize(2..40)] {
            assert_eq!(decode(stream.chunks(size)), whole, "seed {seed}, pieces of {size}");
        }
        stored += whole.0.iter().filter(|one| matches!(one, Ok(Request::Store(_)))).count();
        reasons.extend(whole.0.iter().filter_map(|one| Some(one.as_ref().err()?.reason)));
    }
    assert!(stored > 100, "the streams hold too few whole items");
    use Reason::*;
    for reason in [UnknownCommand, BadFormat, BadDelete, BadDataChunk, TooLarge, OtherProtocol] {
        assert!(reasons.contains(&reason), "no stream reached {reason:?}");
    }
}

#[test]
fn the_line_limit_does_not_depend_on_the_split() {
    for bytes in [MAX_LINE_BYTES - 1, MAX_LINE_BYTES, MAX_LINE_BYTES + 1] {
        let stream = format!("get a{}\r\nversion\r\n", " ".repeat(bytes - 7)).into_bytes();
        assert!(decode(stream.chunks(1)) == decode([&stream[..]]), "a line of {bytes} bytes");
    }
}
