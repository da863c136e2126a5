//! A filesystem with no room: before the store is made, after it, and under a sparse one.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail, ensure};

use super::host::{Loop, Mount, image};
use super::keys::{BATCH, Keys, Reply, deletes, sets};
use super::steps::{SMALL, SMALL_BYTES, fill, refused, start};
use super::{Case, MIB};
use crate::sandbox::Sandbox;
use crate::server::{Server, Signal};
use crate::workspace::run;

pub(super) const CASES: &[Case] = &[
    Case::privileged("no-space-to-create", |sandbox| on_each(sandbox, too_small)),
    Case::privileged("no-space-afterwards", |sandbox| on_each(sandbox, filled_afterwards)),
    Case::privileged("no-space-sparse", |sandbox| on_each(sandbox, sparse)),
];

const FILESYSTEM_BYTES: u64 = 2 * SMALL_BYTES;

fn on_each(sandbox: &Sandbox, check: fn(&Sandbox, &Mount) -> Result<String>) -> Result<String> {
    let device = Loop::attach(&image(sandbox, FILESYSTEM_BYTES)?, 4096)?;
    let ext4 = check(sandbox, &Mount::ext4(sandbox.path("ext4"), &device)?);
    let ext4 = ext4.map_err(|error| error.context("on ext4"))?;
    let tmpfs = check(sandbox, &Mount::tmpfs(sandbox.path("tmpfs"), FILESYSTEM_BYTES)?);
    Ok(format!("ext4: {ext4}; tmpfs: {}", tmpfs.map_err(|error| error.context("on tmpfs"))?))
}

/// Takes all the space that is left, but for `spare_bytes`.
fn use_up(ballast: &Path, spare_bytes: u64) -> Result<()> {
    let mut file = File::create_new(ballast)?;
    // Writing back releases blocks that ext4 had set aside, so there can be room again.
    for _ in 0..3 {
        match io::copy(&mut io::repeat(1).take(2 * FILESYSTEM_BYTES), &mut file) {
            Err(error) if error.kind() == ErrorKind::StorageFull => file.sync_all()?,
            other => bail!("the filesystem did not fill up: {other:?}"),
        }
    }
    file.set_len(file.metadata()?.len() - spare_bytes)?;
    Ok(file.sync_all()?)
}

fn too_small(sandbox: &Sandbox, mount: &Mount) -> Result<String> {
    let (data, ballast) = (mount.path("store"), mount.path("ballast"));
    let said = refused(sandbox, &data, &["--size", "1G"], "bytes free")?;
    ensure!(!data.try_exists()?, "a file was left behind");
    use_up(&ballast, 0)?;
    // ext4 sometimes finds a block for the superblock all the same, and the next step then fails.
    let when_full = refused(sandbox, &data, SMALL, "cannot")?;
    let causes = ["No space left on device", "bytes free"];
    ensure!(causes.iter().any(|cause| when_full.contains(cause)), "it said: {when_full}");
    ensure!(!data.try_exists()?, "a file was left behind on a filesystem with no free block");
    fs::remove_file(ballast)?;
    start(sandbox, &data, SMALL)?.1.set("now", "it fits")?;
    Ok(format!("no file is left after \"{said}\""))
}

/// The store's space is reserved, so it must not notice.
fn filled_afterwards(sandbox: &Sandbox, mount: &Mount) -> Result<String> {
    let data = mount.path("store");
    let server = Server::start(sandbox, &data, SMALL)?;
    use_up(&mount.path("ballast"), 0)?;
    let mut workload = fill(&server)?;
    workload.load_and_kill(server, 2 * SMALL_BYTES)?;
    for _ in 0..2 {
        let server = Server::start(sandbox, &data, &[])?;
        workload.verify(&server)?;
        server.close()?;
    }
    Ok(format!("{} MiB written, a kill and a stop, with no error", workload.totals().bytes >> 20))
}

/// As a store is after `cp --sparse`, or on a filesystem that cannot reserve space.
fn sparse(sandbox: &Sandbox, mount: &Mount) -> Result<String> {
    let (data, ballast, mut keys) = (mount.path("store"), mount.path("ballast"), Keys::new());
    let (server, mut client) = start(sandbox, &mount.path("dense"), SMALL)?;
    keys.write(&mut client, &sets(keys.fresh(BATCH)))?;
    server.close()?;
    run(Command::new("cp")
        .args(["--sparse=always", "--preserve"])
        .arg(mount.path("dense"))
        .arg(&data))?;
    // The kernel closes a dead process's rings late, so removing the file might free nothing yet.
    fs::write(mount.path("dense"), [])?;

    use_up(&ballast, 6 * MIB)?;
    let (server, mut client) = start(sandbox, &data, &[])?;
    let replies = keys.attempt(&mut client, &sets(keys.fresh(5 * BATCH)))?;
    let expected = [Reply::Done, Reply::Io, Reply::ReadOnly];
    ensure!(replies.keys().eq(&expected), "the replies were {replies:?}");
    let later = keys.attempt(&mut client, &[sets([0]), deletes([1])].concat())?;
    ensure!(later.keys().eq([&Reply::ReadOnly]), "later replies were {later:?}");
    ensure!(client.stat("udepot_writable")? == 0, "the store says that it is writable");
    // A write that failed may yet turn up after the restart, so reading it now settles nothing.
    keys.0.clone().verify(&mut client)?;
    let exit = server.stop(Signal::TERM)?;
    ensure!(exit.status.code() == Some(1), "the stop ended with {}", exit.status);
    ensure!(exit.log.contains("No space left on device"), "the log gives no cause:\n{}", exit.log);

    let meanwhile = match start(sandbox, &data, &[]) {
        Ok((_server, mut client)) => keys.0.clone().verify(&mut client).map(|()| "reads")?,
        Err(_) => refused(sandbox, &data, &[], "No space left on device").map(|_| "is refused")?,
    };

    fs::remove_file(ballast)?;
    for _ in 0..2 {
        let (server, mut client) = start(sandbox, &data, &[])?;
        keys.settle(&mut client)?;
        keys.write(&mut client, &sets(keys.fresh(2 * BATCH)))?;
        keys.0.verify(&mut client)?;
        server.close()?;
    }
    Ok(format!(
        "{replies:?}, reads go on, a restart {meanwhile} while full and is whole with space"
    ))
}
