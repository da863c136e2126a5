//! Block devices. Attaching a loop device needs root, so these tests do nothing for other users.

use std::fs::File;
use std::process::Command;

use crate::{Site, bytes};

/// Makes `drive` a link to a new loop device that is full of old data. The device lasts as long as
/// the returned file is open.
fn attach_drive(site: &Site) -> Option<File> {
    if File::options().write(true).open("/dev/loop-control").is_err() {
        eprintln!("not run: loop devices are not available");
        return None;
    }
    std::fs::write(site.path("image"), vec![0xff; 32 << 20]).unwrap();
    let attach =
        Command::new("losetup").args(["--find", "--show"]).arg(site.path("image")).output();
    let attached = attach.unwrap();
    assert!(attached.status.success(), "{attached:?}");
    let path = str::from_utf8(&attached.stdout).unwrap().trim();
    // The kernel puts off detaching an open device until its last close, even if the test is killed.
    let device = File::open(path);
    assert!(Command::new("losetup").args(["--detach", path]).status().unwrap().success());
    std::os::unix::fs::symlink(path, site.path("drive")).unwrap();
    Some(device.unwrap())
}

#[test]
fn a_backup_on_a_drive_ends_before_the_old_data_that_follows() {
    let site = Site::of_size("32M");
    let Some(_device) = attach_drive(&site) else { return };
    site.ok("put s k v");
    site.ok("backup s drive --force");
    site.ok("restore drive new");
    assert_eq!(site.ok("get new k").text(), "v");
}

#[test]
fn a_backup_from_a_pipe_erases_a_store_on_a_drive_only_on_an_explicit_order() {
    let site = Site::of_size("32M");
    let Some(_device) = attach_drive(&site) else { return };
    site.feed("put s film", &bytes(1, 1 << 20)).ends(0, "");
    let backup = site.ok("backup s -").output;
    let (cut_late, cut_early) = (&backup[..backup.len() - 1], &backup[..1000]);
    let restore = |options: &str, input: &[u8]| {
        site.feed(&format!("restore - drive --format-device{options}"), input)
    };
    // Neither a blank drive nor the remains of a failed restore need an order.
    restore("", cut_late).ends(4, "cut off");
    restore("", &backup).ends(0, "");

    site.ok("put drive k old");
    restore("", &backup).ends(3, "already exists");
    restore(" --force", cut_late).ends(2, "--erase-first");
    restore(" --force --erase-first", cut_early).ends(4, "cut off");
    assert_eq!(site.ok("get drive k").text(), "old");
    restore(" --force --erase-first", &backup).ends(0, "");
    assert!(site.content("drive") == site.content("s"));
}
