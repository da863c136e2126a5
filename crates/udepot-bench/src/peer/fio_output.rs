//! fio's JSON, as a sample in which an operation is one I/O.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use udepot_load::{PERCENTILES, Sample};

#[derive(Deserialize)]
struct Output {
    jobs: [Job; 1],
}

#[derive(Deserialize)]
struct Job {
    error: i32,
    read: Direction,
    write: Direction,
    /// Summed over the job's threads. The two CPU figures are percentages of it.
    #[serde(rename = "job_runtime")]
    thread_ms: f64,
    usr_cpu: f64,
    sys_cpu: f64,
}

#[derive(Deserialize)]
struct Direction {
    io_bytes: u64,
    total_ios: u64,
    #[serde(rename = "runtime")]
    runtime_ms: u64,
    lat_ns: Latency,
}

#[derive(Deserialize)]
struct Latency {
    #[serde(default)]
    percentile: HashMap<String, f64>,
}

/// Takes the output of one job that either reads or writes.
pub(super) fn parse(text: &str) -> Result<Sample> {
    // fio prints its notes before the JSON, on the same stream.
    let json = &text[text.find('{').context("it holds no JSON")?..];
    let Output { jobs: [job] } = serde_json::from_str(json)?;
    ensure!(job.error == 0, "fio met an error: {}", std::io::Error::from_raw_os_error(job.error));
    let done = if job.read.total_ios > 0 { job.read } else { job.write };
    ensure!(
        done.total_ios > 0 && done.runtime_ms > 0,
        "the run was too short for fio to time: raise --keys or --seconds"
    );
    let mut latency_us = [0.0; PERCENTILES.len()];
    for (latency, rank) in latency_us.iter_mut().zip(PERCENTILES) {
        let nanoseconds = done.lat_ns.percentile.get(&format!("{rank:.6}"));
        *latency = nanoseconds.with_context(|| format!("it lacks percentile {rank}"))? / 1e3;
    }
    Ok(Sample {
        operations: done.total_ios as f64,
        seconds: done.runtime_ms as f64 / 1e3,
        cpu_seconds: (job.usr_cpu + job.sys_cpu) / 100.0 * job.thread_ms / 1e3,
        user_share: None,
        latency_us: Some(latency_us),
        io_bytes: Some(done.io_bytes as f64 / done.total_ios as f64),
        disk_reads: None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDLE: &str = r#"{"io_bytes": 0, "total_ios": 0, "runtime": 0, "lat_ns": {"N": 0}}"#;
    const BUSY: &str = r#"{"io_bytes": 4608000, "total_ios": 1000, "runtime": 2000, "lat_ns":
        {"percentile": {"50.000000": 60000, "99.000000": 90000, "99.900000": 250000,
        "99.990000": 400000}}}"#;

    fn output(error: i32, read: &str, write: &str) -> String {
        format!(
            r#"note: a line that is not JSON
            {{"fio version": "fio-3.33", "jobs": [{{"error": {error}, "read": {read},
            "write": {write}, "job_runtime": 8000, "usr_cpu": 5.0, "sys_cpu": 20.0}}]}}"#
        )
    }

    #[test]
    fn reads_and_writes_come_out_in_our_units() {
        let expected = Sample {
            operations: 1000.0,
            seconds: 2.0,
            cpu_seconds: 2.0,
            user_share: None,
            latency_us: Some([60.0, 90.0, 250.0, 400.0]),
            io_bytes: Some(4608.0),
            disk_reads: None,
        };
        assert_eq!(parse(&output(0, BUSY, IDLE)).unwrap(), expected);
        assert_eq!(parse(&output(0, IDLE, BUSY)).unwrap(), expected);
    }

    #[test]
    fn a_failed_or_partial_run_gives_no_sample() {
        let failure = |text: &str| parse(text).unwrap_err().to_string();
        assert!(failure("fio: no such option").contains("no JSON"));
        assert!(failure(&output(5, BUSY, IDLE)).contains("os error 5"));
        assert!(failure(&output(0, IDLE, IDLE)).contains("too short"));
        assert!(failure(&output(0, &BUSY.replace("99.9", "99.5"), IDLE)).contains("99.9"));
    }
}
