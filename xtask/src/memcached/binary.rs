//! Random packets, and their responses. They are made here byte by byte, apart from the server's codec.

use std::io::Read;

use anyhow::Result;
use fastrand::Rng;

use super::{KEYS, Tokens, pick, value};

const NOOP: u8 = 0x0a;

fn packet(opcode: u8, opaque: u32, cas: u64, [extras, key, value]: [&[u8]; 3]) -> Vec<u8> {
    let lengths = [0x80, opcode, 0, key.len() as u8, extras.len() as u8, 0, 0, 0];
    let body = [extras, key, value].concat();
    [
        &lengths[..],
        &(body.len() as u32).to_be_bytes(),
        &opaque.to_be_bytes(),
        &cas.to_be_bytes(),
        &body,
    ]
    .concat()
}

pub(super) fn end() -> Vec<u8> {
    packet(NOOP, 0, 0, [&[]; 3])
}

pub(super) fn request(random: &mut Rng, tokens: &Tokens, opaque: u32) -> Vec<u8> {
    let (name, value) = (pick(random, KEYS), value(random));
    let cas = if random.u8(..4) == 0 { tokens.choose(random, name) } else { 0 };
    let (key, value, exptime) =
        (name.as_bytes(), value.as_bytes(), pick(random, [0, 1000u32]).to_be_bytes());
    let item = [random.u32(..).to_be_bytes(), exptime].concat();
    let creation = pick(random, [exptime, [0xff; 4]]);
    let count = [&random.u64(..10).to_be_bytes()[..], &55_555u64.to_be_bytes(), &creation].concat();
    let (opcode, parts): (u8, [&[u8]; 3]) = match random.u8(..40) {
        0..8 => (pick(random, [0x00, 0x09, 0x0c, 0x0d]), [&[], key, &[]]),
        8..13 => (pick(random, [0x1c, 0x1d, 0x1e, 0x23, 0x24]), [&exptime, key, &[]]),
        13..24 => (pick(random, [0x01, 0x01, 0x02, 0x03, 0x11, 0x12, 0x13]), [&item, key, value]),
        24..28 => (pick(random, [0x0e, 0x0f, 0x19, 0x1a]), [&[], key, value]),
        28..32 => (pick(random, [0x04, 0x14]), [&[], key, &[]]),
        32..38 => (pick(random, [0x05, 0x06, 0x15, 0x16]), [&count, key, &[]]),
        38 => (pick(random, [0x08, 0x18, 0x0b, 0x0b]), [&[]; 3]),
        _ => (0x55, [&[]; 3]),
    };
    packet(opcode, opaque, cas, parts)
}

/// The responses before that to [`end`].
pub(super) fn replies(input: &mut impl Read, tokens: &mut Tokens) -> Result<Vec<String>> {
    let mut replies = Vec::new();
    loop {
        let (mut header, mut cas) = ([[0; 4]; 4], [0; 8]);
        input.read_exact(header.as_flattened_mut())?;
        input.read_exact(&mut cas)?;
        let mut body = vec![0; u32::from_be_bytes(header[2]) as usize];
        input.read_exact(&mut body)?;
        if header[0][1] == NOOP {
            return Ok(replies);
        }
        let rank = tokens.rank(u64::from_be_bytes(cas));
        replies.push(format!("{:x?} c{rank} {}", header.as_flattened(), body.escape_ascii()));
    }
}
