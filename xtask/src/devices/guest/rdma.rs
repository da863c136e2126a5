//! The client's tests over libfabric's verbs provider, on the kernel's RoCE in software.

use std::path::Path;

use anyhow::Result;

use super::shell;
use crate::devices::Kit;
use crate::fabric;

/// The guest has no network but this dummy interface.
const ADDRESS: &str = "192.0.2.1";

pub(super) fn test(kit: &Kit, is_brief: bool) -> Result<()> {
    // libfabric finds the limits of a device by trial, and the kernel would print each error.
    shell(&format!(
        "dmesg -n 3
         ip address add {ADDRESS}/24 dev dummy0
         ip link set dummy0 mtu 9000 up
         rdma link add rxe0 type rxe netdev dummy0"
    ))?;
    fabric::command([&kit.server, &kit.command], Path::new("/tmp"), ADDRESS, "verbs")?;
    kit.fabric.run(&format!("verbs:{ADDRESS}"), is_brief)
}
