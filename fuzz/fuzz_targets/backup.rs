//! Reading a backup whose checksums are right and whose content is anything, and then a damaged one.
#![no_main]

use std::collections::BTreeSet;

use libfuzzer_sys::fuzz_target;
use udepot_core::simulation::{Fill, read_backup};
use udepot_core::{Error, MAX_KEY_BYTES, Result};
use udepot_fuzz::reached;
use udepot_log::checksum;

/// The stream of `docs/format.md`, with a frame for every `each` bytes of content.
fn frame(version: u32, content: &[u8], each: usize) -> Vec<u8> {
    let (mut stream, mut sum) = ([&b"uDepotBK"[..], &version.to_le_bytes()].concat(), version - 1);
    for payload in content.chunks(each) {
        let bytes = payload.len() as u32;
        sum = checksum([sum, bytes, checksum(payload)].map(u32::to_le_bytes).as_flattened());
        stream.extend([bytes, sum].map(u32::to_le_bytes).as_flattened());
        stream.extend(payload);
    }
    stream
}

/// The keys and values. Each entry follows its pool, as restoring relies on.
fn read(stream: &[u8]) -> Result<Vec<Vec<u8>>> {
    let (mut pools, mut entries) = (BTreeSet::new(), Vec::new());
    read_backup(stream, &mut |fill| {
        match fill {
            Fill::Pool(settings) => assert!(pools.insert(settings.id)),
            Fill::Whole(name, value) => {
                assert!(pools.contains(&name.pool) && name.key.len() <= MAX_KEY_BYTES);
                entries.push([name.key, value].concat());
            }
            Fill::Begin(name) => assert!(pools.contains(&name.pool)),
            Fill::More(_) | Fill::End => {}
        }
        Ok(())
    })
    .map(|()| entries)
}

fuzz_target!(|input: (bool, u8, u16, u8, &[u8])| {
    let (is_old, each, place, mask, middle) = input;
    let (version, origin) = if is_old { (1, &[0; 24][..]) } else { (2, &[0; 65][..]) };
    // The origin, a pool with id 0, the input, and an end that counts one entry.
    let content = &[origin, &[1], &[0; 21], middle, &[3], &1u64.to_le_bytes()].concat();
    let stream = frame(version, content, usize::from(each) + 1);
    let entries = read(&stream);
    assert_eq!(entries.as_ref().ok(), read(&frame(version, content, 1 << 16)).as_ref().ok());
    let Ok(entries) = entries else { return };
    reached("a backup with entries is accepted", !entries.is_empty());
    let (place, mut damaged) = (usize::from(place) % stream.len(), stream.clone());
    damaged[place] ^= mask.max(1);
    for spoilt in [&damaged[..], &stream[..place]] {
        assert!(matches!(read(spoilt), Err(Error::BadBackup { .. })));
    }
});
