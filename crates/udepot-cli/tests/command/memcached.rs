//! `cargo xtask memcached` imports from the real one. These are the replies that it seldom gives.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use crate::{Ran, Site};

/// Imports from a server that says one thing on each connection.
fn import(site: &Site, listing: &str, items: &str) -> Ran {
    let listener = UnixListener::bind(site.path("socket")).unwrap();
    let ran = std::thread::scope(|scope| {
        scope.spawn(|| {
            let sockets = [listing, items].map(|script| {
                let mut socket = listener.accept().unwrap().0;
                _ = socket
                    .write_all(script.as_bytes())
                    .and(socket.shutdown(std::net::Shutdown::Write));
                socket
            });
            sockets.map(|mut socket| socket.read_to_end(&mut Vec::new()).is_ok())
        });
        let ran = site.run("import s --from-memcached ./socket --json");
        // It may have given up before its second connection.
        drop(UnixStream::connect(site.path("socket")));
        ran
    });
    std::fs::remove_file(site.path("socket")).unwrap();
    ran
}

#[test]
fn a_busy_locked_or_older_crawler_is_asked_again_and_a_key_may_be_gone() {
    let site = Site::new();
    let listing = &format!(
        "BUSY now\r\nERROR locked try again later\r\nBADCLASS invalid class id\r\nkey={} exp=-1\nkey=a%20b exp=-1\nkey=gone exp=-1\nEND\r\n",
        "%20".repeat(187)
    );
    let counts = import(&site, listing, "VA 2 f7 t-1 X W\r\nhi\r\nEN\r\n").ends(0, "").last();
    assert!(["stored", "gone", "skipped"].iter().all(|name| counts[name] == 1), "{counts}");
    assert_eq!(site.content("s"), [r#"{"key":"a b","value":"hi","flags":7,"stale":true}"#]);
}

#[test]
fn a_source_that_refuses_or_breaks_off_is_named_and_no_part_of_a_value_is_stored() {
    let site = Site::new();
    import(&site, "ERROR metadump not allowed\r\n", "").ends(7, "metadump not allowed");
    let cut = import(
        &site,
        "key=a exp=-1\nkey=b exp=-1\nEND\r\n",
        "VA 1 f0 t-1\r\nx\r\nVA 9 f0 t-1\r\nxy",
    );
    assert_eq!(cut.ends(7, "closed").last()["stored"], 1);
    assert_eq!(site.content("s"), [r#"{"key":"a","value":"x"}"#]);
    site.run("import s --from-memcached nonsense").ends(2, "HOST:PORT");
}
