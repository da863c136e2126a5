//! One flipped byte in a value that later commits follow costs that key, and no other.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::Case;
use super::keys::{BATCH, Keys, VALUE_BYTES, sets};
use super::steps::{SMALL, SMALL_BYTES, start};
use crate::client::Client;
use crate::kills::model::Value;
use crate::sandbox::Sandbox;

pub(super) const CASES: &[Case] = &[
    Case::new("flip-before-checkpoint", |sandbox| flipped(sandbox, true)),
    Case::new("flip-after-checkpoint", |sandbox| flipped(sandbox, false)),
];

const VICTIM: &str = "victim";
const KEYS: usize = 6 * BATCH;

/// A clean stop takes a checkpoint, and the little that is written after it causes no other.
fn flipped(sandbox: &Sandbox, is_before_checkpoint: bool) -> Result<String> {
    let (data, mut keys) = (sandbox.path("store"), Keys::new());
    let value = Value { stamp: fastrand::u32(..), bytes: VALUE_BYTES as usize }.contents();
    let (server, mut client) = start(sandbox, &data, SMALL)?;
    client.set(VICTIM, "an older value, which must not come back")?;
    keys.write(&mut client, &sets(0..KEYS))?;
    if is_before_checkpoint {
        client.set(VICTIM, &value)?;
    }
    keys.write(&mut client, &sets(0..100))?;
    server.close()?;

    let (server, mut client) = start(sandbox, &data, &[])?;
    if !is_before_checkpoint {
        client.set(VICTIM, &value)?;
    }
    (100..110).try_for_each(|key| keys.write(&mut client, &sets([key])))?;
    ensure!(client.stat("udepot_checkpoints")? == 0, "a checkpoint came after the writes");
    server.kill()?;
    let offset = flip(&data, &value)?;

    let (server, mut client) = start(sandbox, &data, &[])?;
    only_the_victim_fails(&mut keys, &mut client)?;
    let log = server.close()?;
    ensure!(log.contains("replaying the log"), "the log was not replayed:\n{log}");
    ensure!(log.contains("is damaged at byte"), "the log does not give the place:\n{log}");

    let (server, mut client) = start(sandbox, &data, &[])?;
    only_the_victim_fails(&mut keys, &mut client)?;
    let turnover = (0..2 * SMALL_BYTES / VALUE_BYTES).map(|_| fastrand::usize(..KEYS));
    keys.write(&mut client, &sets(turnover))?;
    ensure!(client.stat("udepot_relocated_bytes")? > 0, "nothing was cleaned");
    server.kill()?;

    let (server, mut client) = start(sandbox, &data, &[])?;
    only_the_victim_fails(&mut keys, &mut client)?;
    client.set(VICTIM, &value)?;
    ensure!(client.get(VICTIM)? == Some(value), "a set did not mend the key");
    server.close()?;
    Ok(format!(
        "at byte {offset}: 1 key gives an error and {} read, also after a stop and after \
         cleaning; a set mends it",
        keys.live()
    ))
}

/// Flips a byte of the file's only copy of `value`, and gives its offset.
fn flip(data: &Path, value: &[u8]) -> Result<usize> {
    let image = fs::read(data)?;
    let starts = image.windows(value.len()).enumerate();
    let starts = starts.filter(|(_, bytes)| bytes[0] == value[0] && *bytes == value);
    let [start] = starts.map(|(start, _)| start).collect::<Vec<_>>()[..] else {
        bail!("the value is not in the file exactly once");
    };
    let offset = start + fastrand::usize(..value.len());
    let file = File::options().write(true).open(data)?;
    file.write_all_at(&[!image[offset]], offset as u64)?;
    file.sync_all()?;
    Ok(offset)
}

fn only_the_victim_fails(keys: &mut Keys, client: &mut Client) -> Result<()> {
    client.send(format!("get {VICTIM}\r\n"))?;
    client.expect("SERVER_ERROR stored data is damaged; see the server's log")?;
    keys.0.verify(client)
}
