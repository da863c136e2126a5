//! The guest's kernel, and the one archive that holds all else that it needs.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::Kit;
use crate::workspace::{self, output, run};

const KERNEL: &str = "linux-image-6.12-amd64";
/// Each brings those that it depends on.
const MODULES: [&str; 5] = ["crc32c_generic", "nvme", "nfit", "nd_pmem", "ext4"];

const INIT: &str = "#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc none /proc
mount -t sysfs none /sys
mount -t devtmpfs none /dev
ip link set lo up
for module in $(cat /modules/order); do insmod /modules/$module.ko; done
# With no terminal there are no progress bars.
set -o pipefail
/bin/xtask guest $1 2>&1 | cat
echo \"guest status $?\"
poweroff -f
";

/// Debian's kernel package, unpacked and not installed.
pub(super) fn kernel() -> Result<PathBuf> {
    let directory = workspace::target()?.join("guest-kernel");
    if !directory.exists() {
        let needs = output(Command::new("apt-cache").args(["depends", KERNEL]))?;
        let package = needs.lines().find_map(|line| line.trim().strip_prefix("Depends: "));
        let package = package.with_context(|| format!("apt does not know {KERNEL}"))?;
        let download = tempfile::tempdir_in(workspace::target()?)?;
        run(Command::new("apt-get").args(["download", "-qq", package]).current_dir(&download))?;
        let (archive, unpacked) =
            (only(download.path(), "*.deb")?, download.path().join("unpacked"));
        run(Command::new("dpkg").arg("-x").args([&archive, &unpacked]))?;
        fs::rename(unpacked, &directory)?;
    }
    Ok(directory)
}

/// The file under `directory` that has such a name.
pub(super) fn only(directory: &Path, pattern: &str) -> Result<PathBuf> {
    let found = output(Command::new("find").arg(directory).args(["-type", "f", "-name", pattern]))?;
    ensure!(found.lines().count() == 1, "{} has no one {pattern}", directory.display());
    Ok(found.trim().into())
}

fn add_module(kernel: &Path, tree: &Path, name: &str, order: &mut Vec<String>) -> Result<()> {
    let name = name.replace('-', "_");
    if order.contains(&name) {
        return Ok(());
    }
    let packed = only(kernel, &format!("{}.ko.xz", name.replace('_', "[-_]")))?;
    let bytes = Command::new("xz").arg("-dc").arg(packed).output().context("cannot run xz")?.stdout;
    let needs = bytes.split(|&byte| byte == 0).find_map(|text| text.strip_prefix(b"depends="));
    for other in str::from_utf8(needs.unwrap_or_default())?.split_terminator(',') {
        add_module(kernel, tree, other, order)?;
    }
    fs::write(tree.join(format!("modules/{name}.ko")), bytes)?;
    order.push(name);
    Ok(())
}

/// Copies a program without its symbols, and the libraries that it loads.
fn add_program(tree: &Path, program: &Path, name: &str) -> Result<()> {
    run(Command::new("strip").arg(program).arg("-o").arg(tree.join("bin").join(name)))?;
    // It fails for a static one.
    let libraries = String::from_utf8(Command::new("ldd").arg(program).output()?.stdout)?;
    for library in libraries.split_whitespace().filter_map(|word| word.strip_prefix('/')) {
        fs::create_dir_all(tree.join(library).parent().context("a library is in a directory")?)?;
        fs::copy(Path::new("/").join(library), tree.join(library))?;
    }
    Ok(())
}

pub(super) fn pack(kit: &Kit, kernel: &Path, directory: &Path) -> Result<PathBuf> {
    let tree = directory.join("tree");
    for name in ["bin", "dev", "mnt", "modules", "proc", "sys", "tmp"] {
        fs::create_dir_all(tree.join(name))?;
    }
    for (program, name) in [
        (Path::new("/bin/busybox"), "busybox"),
        (Path::new("/sbin/mke2fs"), "make-ext4"),
        (&std::env::current_exe()?, "xtask"),
        (&kit.server, "udepot-server"),
        (&kit.command, "udepot"),
        (&kit.suite, "suite"),
    ] {
        add_program(&tree, program, name)?;
    }
    let mut order = Vec::new();
    MODULES.iter().try_for_each(|name| add_module(kernel, &tree, name, &mut order))?;
    // The tests load it themselves, with and without poll queues.
    order.retain(|name| name != "nvme");
    fs::write(tree.join("modules/order"), order.join("\n"))?;
    fs::write(tree.join("init"), INIT)?;
    fs::set_permissions(tree.join("init"), fs::Permissions::from_mode(0o755))?;
    let script = "find . | cpio --quiet --create --format=newc > ../initramfs";
    run(Command::new("sh").args(["-ec", script]).current_dir(&tree))?;
    Ok(directory.join("initramfs"))
}
