//! `cargo xtask portable`: what can be known of the macOS build without a Mac.

use anyhow::{Context, Result};

use crate::toolchain::cargo_for;
use crate::workspace::{self, cargo, output, root, run};

const TRIPLE: &str = "aarch64-apple-darwin";
/// What must build on a Mac. The other crates that users need are dependencies of these.
const PACKAGES: [&str; 3] =
    ["--package=udepot-server", "--package=udepot-cli", "--package=udepot-binding"];
const TESTS: [&str; 4] = ["--test=backends", "--test=store", "--test=command", "--test=server"];
/// The tests that need another back end than `blocking`, a raw drive, or pinned threads.
const LINUX_ONLY: &[&str] = &[
    "damage::check_and_repair_take_a_back_end",
    "devices::a_mapped_store_grows_and_opens_on_another_back_end",
    "devices::a_probe_says_which_back_ends_work_and_why_not",
    "devices::a_probe_works_beside_the_owner_and_makes_no_file",
    "drives::a_backup_from_a_pipe_erases_a_store_on_a_drive_only_on_an_explicit_order",
    "files::a_page_that_a_mapped_store_has_lost_is_damage",
    "files::an_empty_file_turns_private_when_it_becomes_a_store_and_only_then",
    "handles::local_handles_work_on_every_back_end",
    "host::workers_are_pinned_only_if_they_cover_the_cores_or_on_request",
];

/// Type-checks the crates for macOS.
pub fn check() -> Result<()> {
    let mut check = cargo_for(TRIPLE)?;
    check.args(["check", "--locked", "--target", TRIPLE]).args(PACKAGES);
    check
        .arg("--features=udepot-core/serde,udepot-core/metrics")
        .arg("--target-dir")
        .arg(workspace::target()?.join("apple"));
    // ring's build script compiles C, which needs Apple's SDK. A check links nothing, so it can do without.
    check.arg(format!("--config=target.{TRIPLE}.{}.rustc-link-lib=[]", library_of("ring")?));
    run(&mut check)
}

/// Runs the tests of the I/O layer, the store, the command and the server on the portable form.
pub fn test() -> Result<()> {
    // With the whole workspace named, the dependencies are those that `cargo test --workspace` built.
    let mut tests = cargo(root());
    tests.args(["test", "--workspace", "--no-fail-fast"]).args(TESTS).env("UDEPOT_PORTABLE", "1");
    run(tests.args(["--", "--quiet"]).args(LINUX_ONLY.iter().flat_map(|name| ["--skip", name])))
}

/// The name under which a package's build script can be overridden.
fn library_of(package: &str) -> Result<String> {
    let metadata = output(cargo(root()).args([
        "metadata",
        "--format-version=1",
        "--locked",
        "--filter-platform",
        TRIPLE,
    ]))?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let links = packages.find(|one| one["name"] == package).and_then(|one| one["links"].as_str());
    Ok(links.with_context(|| format!("{package} links no library"))?.to_owned())
}
