//! Shows that the tests can fail: takes one safeguard at a time out of a copy of the source.

mod safeguards;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::{interleavings, workspace};
use safeguards::{Judge, SAFEGUARDS};

/// How long the simulation may search for each.
const CRASHES: &str = "200000";

/// Tries the safeguards whose names contain any of `filters`.
pub fn run(filters: &[String]) -> Result<()> {
    let work = workspace::target()?.join("mutants");
    let tree = work.join("tree");
    let is_chosen = |name: &str| filters.iter().any(|filter| name.contains(filter));
    let chosen: Vec<_> = SAFEGUARDS.iter().filter(|guard| is_chosen(guard.name)).collect();
    ensure!(!chosen.is_empty(), "no safeguard's name contains any of {filters:?}");
    copy_source(&tree)?;
    // A fault that is there already would pass for the catch of every mutant that reaches it.
    for test in [Judge::Simulation, Judge::Directed, Judge::Interleavings] {
        if chosen.iter().any(|safeguard| safeguard.judge == test) {
            let failure = judge(test, &tree, &work)?;
            ensure!(failure.is_none(), "a test fails with every safeguard in place: {failure:?}");
        }
    }
    let mut missed = Vec::new();
    for safeguard in &chosen {
        let (path, mutated) = (tree.join(safeguard.path()), safeguard.remove_from(&tree)?);
        let original = fs::read(&path)?;
        fs::write(&path, mutated)?;
        let verdict = judge(safeguard.judge, &tree, &work).context(safeguard.name);
        fs::write(&path, original)?;
        match verdict? {
            Some(how) => println!("caught  {}: {how}", safeguard.name),
            None => {
                println!("MISSED  {}", safeguard.name);
                missed.push(safeguard.name);
            }
        }
    }
    ensure!(missed.is_empty(), "no test misses these: {missed:?}");
    println!("all {} were caught", chosen.len());
    Ok(())
}

fn copy_source(tree: &Path) -> Result<()> {
    if tree.exists() {
        fs::remove_dir_all(tree)?;
    }
    let mut list = Command::new("git");
    list.current_dir(workspace::root()).args([
        "ls-files",
        "-z",
        "--cached",
        "--others",
        "--exclude-standard",
    ]);
    for name in workspace::output(&mut list)?.split_terminator('\0') {
        let (from, to) = (workspace::root().join(name), tree.join(name));
        if from.exists() {
            fs::create_dir_all(to.parent().expect("inside the tree"))?;
            fs::copy(from, to)?;
        }
    }
    Ok(())
}

/// How the tree fails its test, if it does. One that does not build proves nothing.
fn judge(judge: Judge, tree: &Path, work: &Path) -> Result<Option<String>> {
    let mut test = match judge {
        Judge::Interleavings => interleavings::command(tree, &work.join("shuttle")),
        Judge::Directed => {
            let mut command = workspace::cargo(tree);
            command.args(["test", "--profile=checked", "--package=udepot-sim", "--test=directed"]);
            command.env("CARGO_TARGET_DIR", work.join("plain"));
            command
        }
        Judge::Simulation => {
            let mut command = workspace::cargo(tree);
            command.args([
                "run",
                "--profile=checked",
                "--package=udepot-sim",
                "--",
                "--crashes",
                CRASHES,
            ]);
            command.env("CARGO_TARGET_DIR", work.join("plain"));
            command
        }
    };
    let output = test.env("RUST_BACKTRACE", "0").output().context("cannot run cargo")?;
    let text = String::from_utf8([output.stdout, output.stderr].concat())?;
    ensure!(!text.contains("could not compile"), "the tree does not build:\n{text}");
    let mut lines = text.lines().skip_while(|line| !line.contains("panicked at"));
    let cause = lines.nth(1).map(|line| line.chars().take(70).collect::<String>());
    let seed = lines
        .find_map(|line| line.split_once(" failed; repeat"))
        .map(|(seed, _)| format!("{seed}, "));
    Ok(cause.map(|cause| seed.unwrap_or_default() + &cause))
}
