//! YCSB's own client, with the drivers of `bindings/java/ycsb`.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use procfs::process::Process;
use udepot_load::{Sample, interrupt};

use super::bindings;
use crate::disk::Disk;
use crate::process::{Running, Server, cpu_seconds};

pub(crate) const RECORD_BYTES: u64 = 1024;

/// A driver, and what it works on.
#[derive(Clone)]
pub(crate) struct Ycsb<'a> {
    /// In the package `udepot.ycsb`.
    pub(crate) driver: &'static str,
    pub(crate) properties: Vec<String>,
    pub(crate) records: u64,
    pub(crate) threads: u32,
    pub(crate) disk: Option<&'a Disk>,
    /// With one, the processor time and the memory are its, and not the client's.
    pub(crate) server: Option<&'a Server>,
    /// A cache may have lost records, though it may not have changed them.
    pub(crate) may_miss: bool,
}

pub(crate) struct Outcome {
    pub(crate) sample: Sample,
    pub(crate) peak_bytes: u64,
    /// The share of reads that found nothing.
    pub(crate) misses: f64,
}

/// What is known when YCSB prints its status, as it does each second.
#[derive(Clone, Copy)]
struct Moment {
    time: Instant,
    operations: f64,
    cpu_seconds: f64,
    disk_reads: Option<u64>,
    peak_bytes: u64,
}

impl Ycsb<'_> {
    pub(crate) fn load(&self, more: &[&str]) -> Result<()> {
        let (_, report) = self.execute("-load", "c", more)?;
        let inserted = count(&report, "[INSERT], Return=OK");
        ensure!(inserted == self.records as f64, "YCSB did not load every record:\n{report}");
        Ok(())
    }

    /// The first `warming` seconds, in which the JVM compiles and the caches fill, do not count.
    pub(crate) fn run(&self, workload: &str, warming: u64, seconds: u64) -> Result<Outcome> {
        let limit = format!("maxexecutiontime={}", warming + seconds + 1);
        let (moments, report) =
            self.execute("-t", workload, &["operationcount=2000000000", &limit])?;
        let (found, missed) =
            (count(&report, "[READ], Return=OK"), count(&report, "[READ], Return=NOT_FOUND"));
        // YCSB counts a record that was not found as an error of its check.
        let is_excused = |line: &str| {
            self.may_miss
                && (line.contains("=NOT_FOUND") || line.starts_with("[VERIFY], Return=ERROR"))
        };
        let mut outcomes = report.lines().filter(|line| line.contains("], Return="));
        let is_right = outcomes.all(|line| line.contains("=OK") || is_excused(line));
        let verified = count(&report, "[VERIFY], Return=OK");
        let scans = count(&report, "[SCAN], Return=OK");
        ensure!(
            is_right && found + scans > 0.0 && verified == found,
            "YCSB found faults:\n{report}"
        );

        let start = moments.first().context("YCSB printed no status")?.time;
        let after = |seconds| {
            let time = start + Duration::from_secs(seconds) - Duration::from_millis(500);
            moments.iter().find(|moment| moment.time >= time).context("YCSB ended early")
        };
        let (first, last) = (after(warming)?, after(warming + seconds)?);
        let sample = Sample {
            operations: last.operations - first.operations,
            seconds: (last.time - first.time).as_secs_f64(),
            cpu_seconds: last.cpu_seconds - first.cpu_seconds,
            disk_reads: last.disk_reads.zip(first.disk_reads).map(|(last, first)| last - first),
            ..Sample::default()
        };
        Ok(Outcome { sample, peak_bytes: last.peak_bytes, misses: missed / (found + missed) })
    }

    fn execute(&self, phase: &str, workload: &str, more: &[&str]) -> Result<(Vec<Moment>, String)> {
        let mut java = Command::new("java");
        java.current_dir(bindings::built("java"));
        java.args(bindings::RESIDENT_HEAP);
        java.args(["-jar", "udepot-ycsb.jar", phase, "-s", "-threads", &self.threads.to_string()]);
        java.arg("-db").arg(format!("udepot.ycsb.{}", self.driver));
        for name in ["records", workload] {
            java.arg("-P").arg(format!("workloads/{name}.properties"));
        }
        let usual = ["status.interval=1", &format!("recordcount={}", self.records)];
        for property in self.properties.iter().map(String::as_str).chain(usual).chain(more.to_vec())
        {
            java.args(["-p", property]);
        }
        let (reader, writer) = std::io::pipe()?;
        let mut client = Running::start(java.stdout(writer.try_clone()?).stderr(writer))?;
        // The command holds the pipe's other end.
        java.stdout(Stdio::null()).stderr(Stdio::null());

        let watched = Process::new(self.server.map_or(client.0.id(), Server::id) as i32)?;
        let (mut moments, mut report) = (Vec::new(), String::new());
        for line in BufReader::new(reader).lines() {
            let (line, time) = (line?, Instant::now());
            interrupt::check()?;
            match (operations(&line), watched.status().ok().and_then(|status| status.vmhwm)) {
                (Some(operations), Some(kib)) => {
                    let cpu_seconds = cpu_seconds(&watched)?;
                    let (disk_reads, peak_bytes) =
                        (self.disk.map(Disk::reads).transpose()?, kib << 10);
                    moments.push(Moment { time, operations, cpu_seconds, disk_reads, peak_bytes });
                }
                _ => report += &(line + "\n"),
            }
        }
        let status = client.0.wait()?;
        ensure!(status.success(), "{java:?} failed ({status}):\n{report}");
        Ok((moments, report))
    }
}

/// The count so far, if this is a line of status.
fn operations(line: &str) -> Option<f64> {
    line.split_once(" sec: ")?.1.split_once(" operations;")?.0.parse().ok()
}

fn count(report: &str, label: &str) -> f64 {
    let counts = report.lines().filter_map(|line| line.strip_prefix(label)?.strip_prefix(", "));
    counts.filter_map(|count| count.parse::<u64>().ok()).sum::<u64>() as f64
}

#[test]
fn counts_are_read_from_both_kinds_of_line() {
    let status = "2026-01-01 10:00:02:120 2 sec: 5120 operations; 3001.5 current ops/sec; [READ: ";
    assert_eq!(operations(status), Some(5120.0));
    let report = "[READ], Operations, 9\n[READ], Return=OK, 7\n[READ], Return=NOT_FOUND, 2\n";
    assert_eq!(report.lines().find_map(operations), None);
    assert_eq!(count(report, "[READ], Return=OK"), 7.0);
    assert_eq!(count(report, "[UPDATE], Return=OK").to_string(), "0");
}
