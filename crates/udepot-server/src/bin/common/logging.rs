//! A log on stderr that never makes its callers wait.
//!
//! Lines go through a bounded queue to a thread, which alone blocks when stderr is a full pipe.
//! `tracing-appender` does the same, but panics when it cannot start that thread.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const MAX_WAITING_LINES: usize = 1024;
const MAX_LINE_BYTES: usize = 4096;
/// How long a stop waits for stderr to take the last lines.
const PATIENCE: Duration = Duration::from_secs(1);

enum Message {
    Line(Vec<u8>),
    /// The thread drops this once it has written all earlier lines.
    Flush(Sender<()>),
}

pub(crate) struct Log {
    queue: Sender<Message>,
    dropped_lines: Arc<AtomicU64>,
}

impl Log {
    /// Sends `tracing`'s events here. `RUST_LOG` takes the place of `level`.
    pub(crate) fn start(level: LevelFilter) -> io::Result<Arc<Self>> {
        let ((queue, messages), dropped_lines) = (bounded(MAX_WAITING_LINES), Arc::default());
        let log = Arc::new(Self { queue, dropped_lines: Arc::clone(&dropped_lines) });
        thread::Builder::new()
            .name("udepot-log".into())
            .spawn(move || write_lines(&messages, &dropped_lines))?;
        let asked = std::env::var("RUST_LOG").ok().filter(|text| !text.is_empty());
        let asked = asked.map(|text| text.parse::<Targets>()).transpose();
        let filter = asked.as_ref().ok().cloned().flatten();
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(Arc::clone(&log))
            .with_ansi(io::stderr().is_terminal())
            .with_target(false);
        let filter = filter.unwrap_or_else(|| {
            // openraft logs each failed message. The member logs what an operator needs.
            Targets::new().with_default(level).with_target("openraft", LevelFilter::OFF)
        });
        tracing_subscriber::registry().with(filter).with(lines).init();
        if let Err(cause) = asked {
            tracing::warn!("RUST_LOG is ignored: {cause}");
        }
        Ok(log)
    }

    /// Writes why the process ends, whatever the level.
    pub(crate) fn fail(&self, line: &str) {
        _ = self.queue.send_timeout(Message::Line(format!("{line}\n").into()), PATIENCE);
    }

    /// Waits, for a short time at most, until stderr has taken all lines so far.
    pub(crate) fn flush(&self) {
        let ((done, is_done), deadline) = (bounded(0), Instant::now() + PATIENCE);
        _ = self.queue.send_deadline(Message::Flush(done), deadline);
        _ = is_done.recv_deadline(deadline);
    }
}

/// Each write is one line of the log.
impl Write for &Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let kept = match line.get(..MAX_LINE_BYTES) {
            Some(start) => [start, b"...\n"].concat(),
            None => line.to_vec(),
        };
        if self.queue.try_send(Message::Line(kept)).is_err() {
            self.dropped_lines.fetch_add(1, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_lines(messages: &Receiver<Message>, dropped_lines: &AtomicU64) {
    for message in messages {
        match message {
            Message::Line(line) => _ = io::stderr().write_all(&line),
            Message::Flush(done) => drop(done),
        }
        if messages.is_empty()
            && let dropped @ 1.. = dropped_lines.swap(0, Relaxed)
        {
            tracing::warn!("{dropped} lines of the log were dropped, since stderr was too slow");
        }
    }
}
