use udepot_core::{Error, Part, PoolOptions, Shortage, Store};

use crate::{Site, bytes, read};

#[tokio::test(flavor = "multi_thread")]
async fn a_load_takes_values_of_any_length_in_order_and_in_few_commits() {
    let site = Site::new();
    let store = site.builder().capacity(64 << 20).create().unwrap();
    let entries = (0..50_000_u64).map(|number| match number {
        10 | 20 => ("twice".to_owned(), bytes(number, 3 << 20)),
        21 => ("twice".to_owned(), b"last".to_vec()),
        30 => ("large".to_owned(), bytes(number, 1_048_577)),
        _ => (number.to_string(), bytes(number, 50)),
    });
    let loader = store.clone();
    assert_eq!(
        tokio::spawn(async move { loader.load(entries).await }).await.unwrap().unwrap(),
        50_000
    );
    assert!(store.stats().commits < 100, "{}", store.stats().commits);

    let killed = site.copy();
    let killed = killed.open();
    assert_eq!(killed.stats().keys, 49_998);
    assert_eq!(read(&killed, "twice").unwrap(), b"last");
    assert!(read(&killed, "large").unwrap() == bytes(30, 1_048_577));
    assert_eq!(read(&killed, "49999").unwrap(), bytes(49_999, 50));
}

#[test]
fn an_endless_load_stops_at_the_quota_with_exactly_a_prefix_stored() {
    let store = Store::temporary().unwrap().blocking();
    let pool = store.create_pool("p", PoolOptions::new().quota(5 << 20).ordered(true)).unwrap();
    let error = pool.load((0_u64..).map(|number| (number.to_be_bytes(), [0; 100]))).unwrap_err();
    assert!(
        matches!(error.cause, Error::Full { cause: Shortage::Quota, .. }) && error.stored > 20_000
    );
    assert!(pool.range_keys(..).map(Result::unwrap).eq((0..error.stored).map(u64::to_be_bytes)));
}

#[test]
fn a_load_stops_just_before_a_key_that_is_too_long() {
    let store = Store::temporary().unwrap().blocking();
    let key = |number: usize| if number == 777 { "k".repeat(70_000) } else { number.to_string() };
    let error = store.load((0..1000).map(|number| (key(number), ""))).unwrap_err();
    assert!(matches!(error.cause, Error::TooLarge { part: Part::Key, .. }), "{error}");
    assert_eq!((error.stored, store.stats().keys), (777, 777));
}

#[test]
fn a_load_fits_its_batches_to_a_store_that_pads_its_records() {
    // This store pads each record to 512 bytes, and its commits hold 2.25 MiB.
    let site = Site::new();
    let builder = site.builder().capacity(64 << 20).max_capacity(32 << 40).max_keys(17_000);
    let store = builder.create().unwrap().blocking();
    assert_eq!(store.load((0..13_000).map(|number| (number.to_string(), ""))).unwrap(), 13_000);
    assert_eq!(store.stats().keys, 13_000);
}
