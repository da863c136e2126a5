//! uDepot with plain threads: `cargo run -p udepot-examples --example blocking`.
#![forbid(unsafe_code)]

use std::error::Error;
use std::thread;

use udepot_core::{Change, Store, Value};

const THREADS: u64 = 4;
const VISITS_EACH: u64 = 25;

fn main() -> Result<(), Box<dyn Error>> {
    let directory = tempfile::tempdir()?;
    let path = directory.path().join("app.udepot");
    let store = Store::builder(&path).capacity(64 << 20).open_or_create()?;

    // The blocking form has the same methods as `Store`, and needs no runtime.
    let blocking = store.blocking();
    blocking.put("k", "v")?;
    assert_eq!(blocking.get("k")?.as_deref(), Some(&b"v"[..]));
    assert!(blocking.delete("k")?);

    // `Store` is `Send` and `Sync`, so threads can share it.
    thread::scope(|scope| {
        let visitors: Vec<_> = (0..THREADS).map(|_| scope.spawn(|| visit(&store))).collect();
        visitors.into_iter().try_for_each(|visitor| visitor.join().expect("a visitor panicked"))
    })?;
    blocking.close()?;

    let reopened = Store::builder(&path).open()?.blocking();
    assert!(reopened.get("k")?.is_none());
    let visits = count(reopened.get("visits")?.as_ref());
    assert_eq!(visits, THREADS * VISITS_EACH);
    println!("blocking: {visits} visits, on {}", reopened.stats().backend);
    Ok(reopened.close()?)
}

/// `update` is atomic, so no thread's increment is lost.
fn visit(store: &Store) -> Result<(), udepot_core::Error> {
    let store = store.blocking();
    for _ in 0..VISITS_EACH {
        store.update("visits", |visits| Change::put((count(visits) + 1).to_le_bytes().to_vec()))?;
    }
    Ok(())
}

fn count(value: Option<&Value>) -> u64 {
    value.map_or(0, |bytes| u64::from_le_bytes(bytes[..].try_into().expect("a count is 8 bytes")))
}
