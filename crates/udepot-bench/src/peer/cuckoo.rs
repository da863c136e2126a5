//! libcuckoo, the hash table that the paper's index is measured against.

use std::process::Command;

use anyhow::{Context, Result, bail};
use udepot_load::Sample;

use super::paths;
use crate::process::{execute, require};

pub(crate) const NAME: &str = "libcuckoo";

pub(crate) fn build() -> Result<()> {
    require("g++", "--version", "g++")?;
    let mut compile = Command::new("g++");
    compile.args(["-std=c++17", "-O3", "-march=native", "-DNDEBUG", "-pthread", "-Wall", "-o"]);
    compile.arg(paths::built()?.join("cuckoo")).arg(paths::source().join("cuckoo.cpp"));
    execute(&mut compile).context("on Debian, libcuckoo is `apt-get install libcuckoo-dev`")?;
    Ok(())
}

/// The inserts and the lookups, with a thread on each of `cores`. Our index has `huge_pages`.
pub(crate) fn run(
    keys: u64,
    lookups: u64,
    cores: &[usize],
    huge_pages: bool,
) -> Result<[Sample; 2]> {
    let mut command = Command::new(paths::built()?.join("cuckoo"));
    command.args([keys, lookups].map(|count| count.to_string()));
    command.args(cores.iter().map(usize::to_string));
    command.env("GLIBC_TUNABLES", format!("glibc.malloc.hugetlb={}", u8::from(huge_pages)));
    let output = execute(&mut command)?;
    let times: Vec<f64> = output.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
    let [inserting, inserting_cpu, looking, looking_cpu] = times[..] else {
        bail!("libcuckoo's program printed {output:?}");
    };
    let sample = |count: u64, seconds, cpu_seconds| Sample {
        operations: count as f64,
        seconds,
        cpu_seconds,
        ..Sample::default()
    };
    Ok([sample(keys, inserting, inserting_cpu), sample(lookups, looking, looking_cpu)])
}
