//! One screen of `top`: a server's state, and what it did since the screen before.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use indicatif::{HumanBytes, HumanCount};
use serde::Serialize;
use udepot_client::Stats;

use super::latency::{OPERATIONS, Requests};
use crate::console::printable;

/// Serialized, this is a line of `--json`. A ratio is `None` if nothing happened to take it of.
#[derive(Serialize)]
pub(super) struct Frame {
    mode: String,
    durability: String,
    writable: bool,
    uptime_seconds: u64,
    connections: u64,
    requests: Vec<Requests>,
    errors_per_second: f64,
    hit_ratio: Option<f64>,
    keys: u64,
    max_keys: u64,
    used_bytes: u64,
    usable_bytes: u64,
    index_bytes: u64,
    read_cache_bytes: u64,
    device_reads_per_second: f64,
    device_read_bytes_per_second: f64,
    device_writes_per_second: f64,
    device_write_bytes_per_second: f64,
    flushes_per_second: f64,
    io_errors: u64,
    segments: u64,
    free_segments: u64,
    relocated_bytes_per_second: f64,
    write_amplification: Option<f64>,
    expired_per_second: f64,
    evicted_per_second: f64,
}

impl Frame {
    pub(super) fn between(before: &Stats, now: &Stats) -> Self {
        let number = |name: &str| now.number(name).unwrap_or(0);
        // A server that has restarted counts from zero again.
        let before =
            Some(before).filter(|before| before.number("uptime_ms") <= now.number("uptime_ms"));
        let rise = |name: &str| {
            number(name).saturating_sub(before.and_then(|stats| stats.number(name)).unwrap_or(0))
        };
        let seconds = rise("uptime_ms").max(1) as f64 / 1000.0;
        let rate = |name| rise(name) as f64 / seconds;
        let ratio = |part, whole| (rise(whole) > 0).then(|| rise(part) as f64 / rise(whole) as f64);
        let text = |name| printable(now.text(name).unwrap_or_default().as_bytes());
        Self {
            mode: text("mode"),
            durability: text("durability"),
            writable: number("writable") == 1,
            uptime_seconds: number("uptime_ms") / 1000,
            connections: number("open_connections"),
            requests: OPERATIONS
                .into_iter()
                .filter_map(|name| Requests::of(name, rise, seconds))
                .collect(),
            errors_per_second: rate("request_errors"),
            hit_ratio: ratio("hits", "gets"),
            keys: number("keys"),
            max_keys: number("max_keys"),
            used_bytes: number("used_bytes"),
            usable_bytes: number("usable_bytes"),
            index_bytes: number("index_bytes"),
            read_cache_bytes: number("cache_bytes"),
            device_reads_per_second: rate("device_reads"),
            device_read_bytes_per_second: rate("device_read_bytes"),
            device_writes_per_second: rate("device_writes"),
            device_write_bytes_per_second: rate("device_write_bytes"),
            flushes_per_second: rate("flushes"),
            io_errors: number("io_errors"),
            segments: number("segments"),
            free_segments: number("free_segments"),
            relocated_bytes_per_second: rate("relocated_bytes"),
            write_amplification: ratio("device_write_bytes", "put_bytes"),
            expired_per_second: rate("expired"),
            evicted_per_second: rate("evicted"),
        }
    }

    fn write_requests(&self, output: &mut Formatter<'_>) -> fmt::Result {
        let mut row = |cells: [&str; 5]| {
            let [name, rate, p50, p99, max] = cells;
            writeln!(output, "{name:<10}{rate:>12}{p50:>12}{p99:>12}{max:>12}")
        };
        row(["Requests", "a second", "p50", "p99", "longest"])?;
        for &Requests { operation, per_second, p50_us, p99_us, max_us } in &self.requests {
            let time = |us: Option<u64>| {
                us.map_or("> 16.8s".into(), |us| format!("< {:.1?}", Duration::from_micros(us)))
            };
            row([
                operation,
                &whole(per_second).to_string(),
                &time(p50_us),
                &time(p99_us),
                &time(max_us),
            ])?;
        }
        Ok(())
    }
}

fn whole(rate: f64) -> HumanCount {
    HumanCount(rate.round() as u64)
}

fn bytes(rate: f64) -> HumanBytes {
    HumanBytes(rate as u64)
}

fn percent(part: u64, whole: u64) -> String {
    format!("{:.0}%", 100.0 * part as f64 / whole.max(1) as f64)
}

impl Display for Frame {
    fn fmt(&self, output: &mut Formatter<'_>) -> fmt::Result {
        let Self { mode, durability, connections, .. } = self;
        let uptime = humantime::format_duration(Duration::from_secs(self.uptime_seconds));
        let state = if self.writable { "" } else { ", READ-ONLY" };
        writeln!(
            output,
            "{mode}, durability {durability}, up {uptime}, connections {connections}{state}\n"
        )?;
        self.write_requests(output)?;
        let hits = self.hit_ratio.map_or("-".into(), |ratio| format!("{:.1}%", 100.0 * ratio));
        let amplification =
            self.write_amplification.map_or("-".into(), |ratio| format!("{ratio:.2}"));
        let lines = [
            ("Outcomes", format!("hits {hits}, errors {}/s", whole(self.errors_per_second))),
            (
                "Space",
                format!(
                    "{} of {} ({})",
                    HumanBytes(self.used_bytes),
                    HumanBytes(self.usable_bytes),
                    percent(self.used_bytes, self.usable_bytes)
                ),
            ),
            (
                "Keys",
                format!(
                    "{} of {} ({})",
                    HumanCount(self.keys),
                    HumanCount(self.max_keys),
                    percent(self.keys, self.max_keys)
                ),
            ),
            (
                "Memory",
                format!(
                    "index {}, read cache {}",
                    HumanBytes(self.index_bytes),
                    HumanBytes(self.read_cache_bytes)
                ),
            ),
            (
                "Reads",
                format!(
                    "{}/s, {}/s",
                    whole(self.device_reads_per_second),
                    bytes(self.device_read_bytes_per_second)
                ),
            ),
            (
                "Writes",
                format!(
                    "{}/s, {}/s",
                    whole(self.device_writes_per_second),
                    bytes(self.device_write_bytes_per_second)
                ),
            ),
            (
                "Flushes",
                format!(
                    "{}/s, device errors so far {}",
                    whole(self.flushes_per_second),
                    self.io_errors
                ),
            ),
            (
                "Cleaning",
                format!(
                    "moves {}/s, write amplification {amplification}",
                    bytes(self.relocated_bytes_per_second)
                ),
            ),
            (
                "Segments",
                format!("{} of {} free", HumanCount(self.free_segments), HumanCount(self.segments)),
            ),
            (
                "Removed",
                format!(
                    "expired {}/s, evicted {}/s",
                    whole(self.expired_per_second),
                    whole(self.evicted_per_second)
                ),
            ),
        ];
        lines.iter().try_for_each(|(topic, text)| write!(output, "\n{topic:<10}{text}"))?;
        writeln!(output)
    }
}
