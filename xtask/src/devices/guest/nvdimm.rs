//! The mapped back end, on emulated persistent memory.

use std::path::Path;

use anyhow::{Context, Result};
use serde_json::json;

use super::{eventually, shell};
use crate::devices::{Kit, plan};

pub(super) fn test(kit: &Kit, is_brief: bool) -> Result<()> {
    eventually("the NVDIMM", || Path::new("/dev/pmem0").exists().then_some(()))?;
    // As `ndctl create-namespace --mode fsdax` would.
    shell(
        "cd /sys/bus/nd/devices
         seed=$(cat region0/pfn_seed)
         echo namespace0.0 > ../drivers/nd_pmem/unbind
         cat /proc/sys/kernel/random/uuid > $seed/uuid
         echo ram > $seed/mode
         echo namespace0.0 > $seed/namespace
         echo $seed > ../drivers/nd_pmem/bind
         make-ext4 -q -t ext4 -b 4096 /dev/pmem0
         mount -t ext4 -o dax /dev/pmem0 /mnt",
    )
    .context("cannot make a DAX filesystem")?;
    let expected = json!({ "default": "mapped", "direct_io": true, "durable_writes": true });
    kit.probe(Path::new("/mnt"), expected)?;
    kit.conform("mapped", Path::new("/mnt/scratch"))?;
    kit.kill(
        &[Path::new("/mnt/store")],
        plan(if is_brief { 2 } else { 4 }, [48, 16], if is_brief { 3 } else { 5 }, Some("auto")),
    )
}
