//! Who the server runs as, and with how many threads.

use anyhow::{Result, ensure};

use super::steps::{SMALL, fill, start};
use super::{Case, MIB};
use crate::sandbox::{Sandbox, is_root};

pub(super) const CASES: &[Case] = &[Case::new("user", user), Case::new("threads", threads)];

/// The other cases would prove less if the server kept any of root's powers.
fn user(sandbox: &Sandbox) -> Result<String> {
    let (server, _) = start(sandbox, &sandbox.path("store"), SMALL)?;
    let (users, groups) = (server.status("Uid")?, server.status("Groups")?);
    let capabilities = u64::from_str_radix(&server.status("CapEff")?, 16)?;
    let users: Vec<_> = users.split_whitespace().collect();
    ensure!(!users.contains(&"0"), "the server runs as root");
    ensure!(capabilities == 0, "the server has the capabilities {capabilities:#x}");
    ensure!(groups.is_empty() || !is_root(), "the server is in the groups {groups}");
    Ok(format!("uid {}, groups [{groups}], no capabilities", users[0]))
}

fn threads(sandbox: &Sandbox) -> Result<String> {
    const COUNTS: [u64; 7] = [1, 4, 2, 32, 3, 1, 8];
    let data = sandbox.path("store");
    let (server, _) = start(sandbox, &data, &[SMALL, &["--threads", "2"]].concat())?;
    let mut workload = fill(&server)?;
    server.close()?;
    for (round, count) in COUNTS.into_iter().enumerate() {
        let (server, mut client) = start(sandbox, &data, &["--threads", &count.to_string()])?;
        ensure!(client.stat("threads")? == count, "the server does not have {count} threads");
        workload.verify(&server)?;
        if round % 3 == 2 || round == COUNTS.len() - 1 {
            server.close()?;
        } else {
            workload.load_and_kill(server, 20 * MIB)?;
        }
    }
    Ok(format!("made with 2, and whole with {COUNTS:?}, after kills and clean stops"))
}
