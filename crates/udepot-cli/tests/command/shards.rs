//! `rebalance` and `placement`, and a list of servers in place of a store.

use udepot_server::TemporaryServer;

use super::Site;
use super::remote::served;

#[test]
fn a_rebalance_moves_the_keys_and_an_old_list_still_finds_them() {
    let (site, servers) = (Site::new(), [0; 2].map(|_| TemporaryServer::start().unwrap()));
    let [a, b] = servers.each_ref().map(|server| format!("udepot://{}", server.address()));
    let (old, new) = (format!("a={a}"), format!("a={a},b*3={b}"));
    let records = (0..40).map(|number| format!("{{\"key\": \"k{number}\", \"value\": \"v\"}}\n"));
    site.feed(&format!("import {old}"), records.collect::<String>().as_bytes()).ends(0, "");
    site.run(&format!("get {new} k1")).ends(2, "udepot rebalance");
    site.run(&format!("rebalance {old} a={a},b*x={b}")).ends(2, "not a number");

    let ran = site.ok(&format!("rebalance {old} {new} --json"));
    let stages: Vec<_> =
        ran.objects().iter().filter_map(|one| one["stage"].as_str().map(String::from)).collect();
    assert_eq!(stages, ["checking", "preparing", "copying", "cleaning"]);
    let moved = site.ok(&format!("list {b}"));
    assert_eq!(ran.figures(["copied_keys"]), [moved.text().lines().count() as u64]);
    let key = moved.text().lines().next().unwrap();
    assert_eq!(site.ok(&format!("get {old} {key}")).text(), "v");
    site.run(&format!("get {a} {key}")).ends(2, "gives the key to \"b\"");
    assert_eq!(site.ok(&format!("list {old}")).text().lines().count(), 40);

    let shown = site.ok(&format!("placement show {new} --json")).last();
    assert_eq!(
        (&shown["placement"]["epoch"], &shown["placement"]["servers"]),
        (&2.into(), &new.clone().into())
    );
    site.ok(&format!("placement forget b={b}"));
    site.run(&format!("get {new} {key}")).ends(2, "udepot placement accept");
    site.ok(&format!("placement accept {new} b"));
    site.ok(&format!("get {new} {key}"));
    site.run(&format!("cluster status {a}")).ends(2, "not a member of a cluster");
}

#[test]
fn an_export_of_the_file_leaves_the_placement_out() {
    let site = Site::new();
    served(&site, None, |at| drop(site.ok(&format!("put a={at} k v"))));
    assert!(site.ok("pool list s").text().contains("udepot.placement"));
    assert_eq!(site.content("s").len(), 1);
}
