//! `top`.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use udepot_client::BlockingClient;
use udepot_server::TemporaryServer;

use crate::Site;

#[test]
fn top_shows_what_a_server_is_doing_now() {
    let (site, server) = (Site::of_size("32M"), TemporaryServer::start().unwrap());
    let client = BlockingClient::connect(server.address()).unwrap();
    client.put("k", "v").unwrap();
    let top = |flags: &str| site.run(&format!("top {} --interval 300ms {flags}", server.address()));
    let is_done = AtomicBool::new(false);
    let (json, text) = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                client.get("k").unwrap();
            }
        });
        let ran = (top("--count 2 --json"), top("--count 1"));
        is_done.store(true, Relaxed);
        ran
    });
    let (json, text) = (json.ends(0, ""), text.ends(0, ""));
    assert_eq!((json.objects().len(), json.figures(["keys", "connections"])), (2, [1, 2]));
    let requests = json.last()["requests"].as_array().unwrap().clone();
    assert!(requests.iter().map(|one| &one["operation"]).eq(["get", "other"]), "the put is past");
    assert!(
        requests[0]["per_second"].as_f64() > Some(0.0)
            && requests[0]["p99_us"].as_u64() >= Some(16)
    );
    for part in ["durability sync", "\nget ", "hits 100.0%", "\nSpace ", "\nCleaning "] {
        assert!(text.text().contains(part) && !text.text().contains('\x1b'), "{}", text.text());
    }
    let address = server.address().to_owned();
    drop(server);
    site.run(&format!("top {address}")).ends(9, "cannot reach");
}
