//! The guest's kernel, and the one archive that holds all else that it needs.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::Kit;
use crate::workspace::{self, output, run};

const KERNEL: &str = "linux-image-6.12-amd64";
/// Each brings those that it depends on.
const MODULES: [&str; 12] = [
    "crc32c_generic",
    "nvme",
    "nfit",
    "nd_pmem",
    "ext4",
    "vfio_iommu_type1",
    "vfio_pci",
    "crc32_generic",
    "dummy",
    "ib_uverbs",
    "rdma_ucm",
    "rdma_rxe",
];
const LIBRARIES: &str = "/usr/lib/x86_64-linux-gnu";

const INIT: &str = "#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc none /proc
mount -t sysfs none /sys
mount -t devtmpfs none /dev
mkdir /dev/shm
ip link set lo up
for module in $(cat /modules/order); do insmod /modules/$module.ko; done
# With no terminal there are no progress bars.
set -o pipefail
/bin/xtask guest \"$@\" 2>&1 | cat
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
    add_libraries(tree, program)
}

fn add_file(tree: &Path, path: &Path) -> Result<()> {
    let copy = tree.join(path.strip_prefix("/")?);
    fs::create_dir_all(copy.parent().context("a file is in a directory")?)?;
    fs::copy(path, copy).map(drop).with_context(|| format!("cannot copy {}", path.display()))
}

fn add_libraries(tree: &Path, program: &Path) -> Result<()> {
    // It fails for a static one.
    let libraries = String::from_utf8(Command::new("ldd").arg(program).output()?.stdout)?;
    let mut paths = libraries.split_whitespace().filter(|word| word.starts_with('/'));
    paths.try_for_each(|library| add_file(tree, Path::new(library)))
}

/// Adds what is loaded only at run time: libfabric, and the driver of RoCE in software.
fn add_rdma(tree: &Path) -> Result<()> {
    let driver = only(&Path::new(LIBRARIES).join("libibverbs"), "librxe-*.so")?;
    for library in [Path::new(LIBRARIES).join("libfabric.so.1"), driver] {
        add_file(tree, &library).context("install Debian's libfabric1 and ibverbs-providers")?;
        add_libraries(tree, &library)?;
    }
    add_file(tree, Path::new("/etc/libibverbs.d/rxe.driver"))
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
        (&kit.fabric.streams, "stream-tests"),
        (&kit.fabric.server, "server-tests"),
        (Path::new("/usr/bin/rdma"), "rdma"),
        (Path::new("/usr/bin/setpriv"), "drop-rights"),
        (Path::new("/sbin/blkdiscard"), "discard"),
        (Path::new("/sbin/blkzone"), "zones"),
    ] {
        add_program(&tree, program, name)?;
    }
    add_rdma(&tree)?;
    // The server's tests were built with the paths of their server and of their scratch directory.
    let built = tree.join(workspace::target()?.strip_prefix("/")?);
    ["debug", "tmp"].iter().try_for_each(|name| fs::create_dir_all(built.join(name)))?;
    symlink("/bin/udepot-server", built.join("debug/udepot-server"))?;
    let mut order = Vec::new();
    MODULES.iter().try_for_each(|name| add_module(kernel, &tree, name, &mut order))?;
    // The tests load it themselves, with a parameter.
    order.retain(|name| name != "vfio_pci");
    fs::write(tree.join("modules/order"), order.join("\n"))?;
    fs::write(tree.join("init"), INIT)?;
    fs::set_permissions(tree.join("init"), fs::Permissions::from_mode(0o755))?;
    let script = "find . | cpio --quiet --create --format=newc > ../initramfs";
    run(Command::new("sh").args(["-ec", script]).current_dir(&tree))?;
    Ok(directory.join("initramfs"))
}
