//! The least that a server must do to answer a `set` only once the device has it: receive, make one
//! direct write, and reply. Its time is the kernel's and the device's.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use anyhow::Result;
use rustix::fs::OFlags;
use udepot_io::Buffer;

pub(crate) const NAME: &str = "a bare server that writes each set";
/// The store's smallest write to a file.
const WRITE_BYTES: usize = 4096;
const FILE_BYTES: usize = 16 << 20;

/// Serves one client at a time, who must wait for each reply. It goes round a new file, which it
/// fills first so that the filesystem has nothing to note later.
pub(crate) fn serve(address: SocketAddr, path: &Path) -> Result<()> {
    let direct = OFlags::DIRECT.bits() as i32;
    let file = File::options().write(true).create_new(true).custom_flags(direct).open(path)?;
    file.write_all_at(&Buffer::zeroed(FILE_BYTES), 0)?;
    file.sync_all()?;
    let mut buffer = Buffer::zeroed(WRITE_BYTES);
    let mut offsets = (0..FILE_BYTES as u64).step_by(WRITE_BYTES).cycle();
    for socket in TcpListener::bind(address)?.incoming() {
        let mut socket = socket?;
        socket.set_nodelay(true)?;
        while socket.read(&mut buffer)? > 0 {
            file.write_all_at(&buffer, offsets.next().unwrap_or(0))?;
            socket.write_all(b"STORED\r\n")?;
        }
    }
    Ok(())
}
