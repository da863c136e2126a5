//! `top`: a live view of a server.

mod frame;
mod latency;

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};

use self::frame::Frame;
use crate::arguments::Top;
use crate::console::{Console, printable};
use crate::exit::{Failure, Status};

/// Moves the cursor to the top left corner, and clears the screen.
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

pub(crate) fn run(
    Top { address, interval, count, access }: &Top,
    console: &Console,
) -> Result<Status> {
    let client = access.connect(address)?;
    let mut before = client.stats()?;
    let too_old = "the server is too old to report its requests: upgrade it";
    ensure!(before.number("uptime_ms").is_some(), Failure(Status::Usage, too_old.into()));
    let start = if io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
    for _ in 0..count.unwrap_or(u64::MAX) {
        std::thread::sleep(*interval);
        let now = client.stats()?;
        let frame = Frame::between(&before, &now);
        console.say(&frame, format_args!("{start}{}: {frame}", printable(address.as_bytes())))?;
        before = now;
    }
    Ok(Status::Done)
}
