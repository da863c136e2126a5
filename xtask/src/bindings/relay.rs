//! One store goes round the server and the three languages twice. Each checks what the others
//! have written so far, and writes a key of its own.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use udepot_client::{BlockingClient, Expiry, PoolOptions, PutOptions};

use super::c::{self, Linking};
use super::{Build, python, serve, source};
use crate::workspace;

const WRITERS: [&str; 4] = ["server", "c", "java", "python"];
const POOL: &str = "relais-é-📦";
const VALUE: &[u8] = b"\0\xff\n";
const FLAGS: u32 = 0x8000_0001;

pub(super) fn run(build: &Build, server: &Path, scratch: &Path) -> Result<()> {
    let (path, in_c) =
        (scratch.join("relay"), c::compile(build, "tests/relay.c", Linking::Shared)?);
    for (turn, writer) in WRITERS.repeat(2).into_iter().enumerate() {
        let earlier = &WRITERS[..turn.min(WRITERS.len())];
        let mut command;
        match writer {
            "c" => command = Command::new(&in_c),
            "java" => {
                command = Command::new("java");
                command.args(["-Dfile.encoding=UTF-8", "-cp"]);
                command.arg(build.directory.join("java/udepot-ycsb.jar"));
                command.arg(source("java/udepot/src/test/java/udepot/Relay.java"));
            }
            "python" => {
                command = Command::new(python::interpreter(build));
                command.arg(source("python/tests/relay.py"));
            }
            _ => {
                through_the_server(server, &path, earlier)?;
                continue;
            }
        }
        workspace::run(command.arg(&path).args(earlier))?;
    }
    println!("a store that the server, C, Java or Python wrote opens in the other three");
    Ok(())
}

fn through_the_server(binary: &Path, path: &Path, earlier: &[&str]) -> Result<()> {
    let (server, address) = serve(binary, path)?;
    let client = BlockingClient::connect(address)?;
    let pool = match earlier {
        [] => client.create_pool(POOL, PoolOptions::new())?,
        _ => client.pool(POOL)?,
    };
    for writer in earlier {
        let value = pool.get(writer)?;
        let is_right = value.as_ref().is_some_and(|value| {
            **value == *VALUE && value.flags() == FLAGS && value.expiry().is_some()
        });
        ensure!(is_right, "the server has {value:?} from {writer}");
    }
    let day = Expiry::After(Duration::from_secs(86_400));
    pool.put_with("server", VALUE, PutOptions::new().flags(FLAGS).expiry(day))?;
    server.close().map(drop)
}
