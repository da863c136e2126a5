//! Ordered pools, and the commands that go through many keys.

use udepot_core::extension::start_order;
use udepot_core::{Batch, PoolOptions, Store};

use crate::remote::served;
use crate::{Site, bytes};

fn fill(site: &Site) {
    let (store, mut batch) = (site.open("s"), Batch::new());
    (0..9000).for_each(|number| _ = batch.put(format!("many:{number}"), ""));
    ["a", "b:1", "b:2", "b:3", "c"].iter().for_each(|key| _ = batch.put(key, ""));
    store.apply(&batch).unwrap();
    store.create_pool("plain", PoolOptions::new()).unwrap().apply(&batch).unwrap();
}

fn list_and_delete(site: &Site, at: &str) {
    let list = |flags: &str| site.ok(&format!("list {at} {flags}")).text().replace('\n', " ");
    site.run(&format!("list {at} --reverse")).ends(2, "udepot pool order");
    assert_eq!(list("--limit 3").split(' ').count(), 4);
    assert_eq!(site.ok(&format!("pool order {at} '' --json")).last()["ordered"], true);
    assert_eq!(site.ok(&format!("pool create {at} feed --ordered --json")).last()["ordered"], true);
    assert_eq!(list("--limit 3"), "a b:1 b:2 ");
    assert_eq!(list("--from b:2 --to c"), "b:2 b:3 ");
    assert_eq!(list("--prefix b: --reverse --limit 2"), "b:3 b:2 ");
    assert_eq!(list("--prefix b: --reverse --after b:2"), "b:1 ");
    site.run(&format!("delete {at} --prefix ''")).ends(2, "udepot pool clear");
    for pool in ["''", "plain"] {
        let deleted = site.ok(&format!("delete {at} --pool {pool} --prefix many: --json"));
        assert_eq!(deleted.figures(["deleted"]), [9000]);
        assert_eq!(site.ok(&format!("list {at} --pool {pool}")).text().lines().count(), 5);
    }
    assert_eq!(site.ok(&format!("pool order {at} '' --remove --json")).last()["ordered"], false);
}

#[test]
fn a_file_lists_ranges_and_deletes_prefixes() {
    let site = Site::new();
    fill(&site);
    list_and_delete(&site, "s");
    site.ok("check s");
}

#[test]
fn a_server_lists_ranges_and_deletes_prefixes() {
    let site = Site::new();
    fill(&site);
    served(&site, None, |address| list_and_delete(&site, address));
}

#[test]
fn an_export_reads_many_pools_in_one_pass_and_groups_their_lines() {
    let site = Site::new();
    let store = site.open("s");
    let pools: Vec<_> = (0..40)
        .map(|pool| store.create_pool(&format!("{pool:02}"), PoolOptions::new()).unwrap())
        .collect();
    for key in 0..5u8 {
        pools.iter().for_each(|pool| _ = pool.put([key], bytes(1, 20_000)).unwrap());
    }
    drop((store, pools));
    served(&site, None, |address| {
        let client = udepot_client::BlockingClient::connect(address).unwrap();
        let read_bytes = || client.stats().unwrap().number("device_read_bytes").unwrap();
        let (before, lines) = (read_bytes(), site.ok(&format!("export {address}")).objects());
        assert!(read_bytes() - before < 3 * 200 * 20_000);
        assert!(lines.len() == 200 && lines.is_sorted_by_key(|line| line["pool"].to_string()));
    });
}

#[test]
fn a_pool_whose_order_is_unfinished_is_not_listed_out_of_order() {
    let site = Site::new();
    fill(&site);
    let is_unfinished = |_| {
        let store = Store::builder(site.path("s")).open().unwrap();
        store.blocking().set_ordered(false).unwrap();
        pollster::block_on(start_order(&store)).unwrap();
        store.blocking().close().unwrap();
        let reader = Store::builder(site.path("s")).read_only(true).open().unwrap().blocking();
        reader.range_keys(..).next().unwrap().is_err()
    };
    assert!((0..50).any(is_unfinished), "each build ended before the store closed");
    site.run("list s --limit 3").ends(2, "still being put in order");
    site.ok("pool order s ''");
    assert_eq!(site.ok("list s --limit 3").text(), "a\nb:1\nb:2\n");
}
