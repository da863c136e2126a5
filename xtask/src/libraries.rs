//! `cargo xtask libraries`: unmodified clients against `udepot-memcached`.
//!
//! Each program takes the ports of an open server, of one with `-S`, and of one with `-Y`.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::clients::virtualenv;
use crate::server::Server;
use crate::workspace;

/// Lints each program, and runs it.
pub fn run(binary: &Path) -> Result<()> {
    let (target, assets) = (workspace::target()?, workspace::root().join("xtask/assets"));
    let directory = tempfile::tempdir_in(&target)?;
    let users = directory.path().join("users");
    fs::write(&users, "user:secret\n")?;
    let users = users.to_string_lossy();
    let start = |name: &str, flags: &[&str]| {
        Server::start_memcached(binary, &directory.path().join(name), "64M", flags)
    };
    let servers = [
        start("open", &[])?,
        start("sasl", &["-S", "-B", "binary", "-Y", &users])?,
        start("text", &["-Y", &users])?,
    ];
    let ports = servers.each_ref().map(|server| server.address().port().to_string());
    let tool = |place: &Path, program: &dyn AsRef<OsStr>, arguments: &[&str]| {
        let mut command = Command::new(program);
        command.current_dir(place).args(arguments);
        command
    };

    workspace::run(tool(&assets, &virtualenv(&target, &assets)?, &["libraries.py"]).args(&ports))?;

    let go = assets.join("go");
    ensure!(
        workspace::output(&mut tool(&go, &"gofmt", &["-l", "."]))?.is_empty(),
        "run gofmt in {go:?}"
    );
    workspace::run(&mut tool(&go, &"go", &["vet", "."]))?;
    workspace::run(tool(&go, &"go", &["run", "."]).args(&ports))?;

    // A copy, so that the packages are not installed into the checkout.
    let node = target.join("clients-node");
    fs::create_dir_all(&node)?;
    for file in ["package.json", "eslint.config.mjs", "memjs.mjs"] {
        fs::copy(assets.join("node").join(file), node.join(file))?;
    }
    workspace::run(&mut tool(
        &node,
        &"npm",
        &["install", "--silent", "--ignore-scripts", "--no-audit"],
    ))?;
    workspace::run(&mut tool(&node, &"node", &["node_modules/eslint/bin/eslint.js", "."]))?;
    workspace::run(tool(&node, &"node", &["memjs.mjs"]).args(&ports))?;

    workspace::run(&mut tool(&assets, &"phpcs", &["--standard=PSR12", "memcached.php"]))?;
    workspace::run(tool(&assets, &"php", &["memcached.php"]).args(&ports))?;
    servers.into_iter().try_for_each(|server| server.close().map(drop))
}
