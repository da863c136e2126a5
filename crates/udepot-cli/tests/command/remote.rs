//! The command against a running server.

use std::sync::mpsc;
use std::thread;

use udepot_server::{Config, Endpoint, Listener, Service, Tokens};

use super::{Site, bytes, furnish};

/// Serves the store `s` while `body` runs, which gets its address.
pub(crate) fn served(site: &Site, tokens: Option<Tokens>, body: impl FnOnce(&str)) {
    let directory = tempfile::tempdir().unwrap();
    let (path, mut config) = (directory.path().join("socket"), Config::default());
    let address = format!("udepot://{}", path.display());
    config.listeners = vec![Listener::new(Service::Native, Endpoint::unix(path, 0o700))];
    (config.data, config.tokens) = (vec![site.path("s")], tokens);
    let ((ready, readiness), (stop, stopped)) =
        (mpsc::channel(), tokio::sync::oneshot::channel::<()>());
    let server = thread::spawn(move || {
        let serving =
            udepot_server::serve_and_announce(config, |_| ready.send(()).unwrap(), async {
                _ = stopped.await
            });
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
            .block_on(serving)
    });
    readiness.recv().unwrap();
    body(&address);
    drop(stop);
    server.join().unwrap().unwrap();
    site.run(&format!("info {address}")).ends(9, "cannot reach");
}

#[test]
fn a_served_store_gives_what_its_file_does_and_is_backed_up_live() {
    let site = Site::new();
    furnish(&site);
    let (content, pools) = (site.content("s"), site.ok("pool list s --json").last());
    let export = site.ok("export s").output;
    served(&site, None, |at| {
        site.run("get s greeting").ends(6, "udepot://HOST:PORT");
        assert!(site.content(at) == content);
        assert_eq!(site.ok(&format!("info {at} --json")).last()["pools"], pools["pools"]);
        assert!(
            site.ok(&format!("get {at} film --pool users --offset 1M")).output
                == bytes(1, 9 << 20)[1 << 20..]
        );
        site.ok(&format!("backup {at} live"));

        for change in [
            "pool drop @ users",
            "pool clear @ ''",
            "pool create @ new --quota 1K",
            "put @ k v --pool new",
            "delete @ k --pool new",
            "grow @ --size 128M",
        ] {
            site.ok(&change.replace('@', at));
        }
        assert_eq!(site.ok(&format!("list {at}")).text(), "");
        site.feed(&format!("import {at}"), &export).ends(0, "");
        for (arguments, status, cause) in [
            ("get @ none", 1, "absent"),
            ("list @ --pool none", 1, "no pool"),
            ("put @ greeting v --if-absent", 3, "condition"),
            ("put @ k --pool new --file live", 5, "quota"),
            ("check @", 2, "stop the server"),
            ("restore live @", 2, "not on a server"),
        ] {
            site.run(&arguments.replace('@', at)).ends(status, cause);
        }
    });
    site.ok("restore live copy");
    assert!(site.content("copy") == content && site.content("s") == content);
}

#[test]
fn a_token_comes_from_a_file_or_the_environment() {
    let site = Site::new();
    std::fs::write(site.path("tokens"), "[a]\ntoken = 'secret'\nwrite = ['']").unwrap();
    std::fs::write(site.path("token"), "\u{feff}secret\r\n").unwrap();
    served(&site, Some(Tokens::load(&site.path("tokens")).unwrap()), |at| {
        site.run(&format!("put {at} k v")).ends(10, "asks for a token");
        site.ok(&format!("put {at} k v --token-file token"));
        site.run(&format!("backup {at} b --token-file token")).ends(10, "admin");
        assert!(!site.path("b").exists());
        assert_eq!(
            site.command(&format!("get {at} k"))
                .env("UDEPOT_TOKEN", "secret")
                .output()
                .unwrap()
                .stdout,
            b"v"
        );
    });
}
