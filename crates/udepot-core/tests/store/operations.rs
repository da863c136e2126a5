use std::time::{Duration, SystemTime};

use udepot_core::{
    Change, Condition, Error, Expiry, KeyHash, MAX_KEY_BYTES, MAX_RECORD_VALUE_BYTES,
    MAX_VALUE_BYTES, PutOptions, Value,
};

use crate::{LEVELS, Site, bytes, read};

#[test]
fn keys_and_values_of_every_size_come_back_before_and_after_reopening() {
    let sizes = [0, 1, 7, 8, 487, 488, 489, 4096, MAX_KEY_BYTES];
    let pairs = sizes.iter().zip([
        MAX_RECORD_VALUE_BYTES,
        0,
        1,
        511,
        4008,
        4096,
        16385,
        600_000,
        MAX_RECORD_VALUE_BYTES,
    ]);
    let pairs: Vec<_> =
        pairs.map(|(&key, value)| (bytes(1, key), bytes(key as u64, value))).collect();
    for (level, hash) in LEVELS.into_iter().zip([KeyHash::Sip13, KeyHash::City, KeyHash::Sip13]) {
        let site = Site::new();
        let store = site.builder().durability(level).hash(hash).create().unwrap().blocking();
        for (key, value) in &pairs {
            store.put(key, "first").unwrap();
            store.put(key, value).unwrap();
            assert_eq!(read(&store, key).as_ref(), Some(value));
        }
        drop(store);
        let store = site.open();
        assert_eq!(store.stats().keys, pairs.len() as u64);
        for (key, value) in &pairs {
            assert_eq!(read(&store, key).as_ref(), Some(value));
            assert!(store.delete(key).unwrap());
            assert_eq!(read(&store, key), None);
        }
        assert_eq!((store.stats().keys, store.stats().used_bytes), (0, 0));
    }
}

#[test]
fn an_oversized_key_or_value_is_refused_by_name_and_changes_nothing() {
    let site = Site::new();
    let store = site.open();
    store.put("k", "v").unwrap();
    let error = store.put("k", vec![0; MAX_VALUE_BYTES as usize + 1]).unwrap_err();
    assert_eq!(error.to_string(), "the value has 4294967297 bytes, and the limit is 4294967296");
    let long = vec![0; MAX_KEY_BYTES + 1];
    assert!(matches!(
        store.put(&long, "v"),
        Err(Error::TooLarge { part: udepot_core::Part::Key, .. })
    ));
    assert!(matches!(store.get(&long), Err(Error::TooLarge { part: udepot_core::Part::Key, .. })));
    assert_eq!(read(&store, "k").unwrap(), b"v");
}

#[test]
fn conditions_decide_puts_and_deletes() {
    for level in LEVELS {
        let site = Site::new();
        let store = site.open_with(level);
        let put =
            |value, condition| store.put_with("k", value, PutOptions::new().condition(condition));
        assert!(matches!(
            put("a", Condition::Present),
            Err(Error::ConditionFailed { current: None, .. })
        ));
        let first = put("b", Condition::Absent).unwrap();
        assert!(
            matches!(put("c", Condition::Absent), Err(Error::ConditionFailed { current, .. }) if current == Some(first))
        );
        let second = put("d", Condition::Version(first)).unwrap();
        assert!(put("e", Condition::Version(first)).is_err());
        assert!(store.delete_if("k", Condition::Version(first)).is_err());
        assert_eq!(read(&store, "k").unwrap(), b"d");
        assert!(store.delete_if("k", Condition::Version(second)).unwrap());
        assert!(!store.delete("k").unwrap());
    }
}

#[test]
fn touch_keeps_the_value_the_flags_and_the_version() {
    let site = Site::new();
    let store = site.open();
    let version = store.put_with("k", "v", PutOptions::new().flags(u32::MAX)).unwrap();
    let deadline = SystemTime::UNIX_EPOCH + Duration::from_secs(1 << 33);
    assert!(store.touch("k", Expiry::At(deadline)).unwrap());
    assert!(!store.touch("other", Expiry::Never).unwrap());
    drop(store);
    let store = site.open();
    let value = store.get("k").unwrap().unwrap();
    assert_eq!(
        (&*value, value.flags(), value.version(), value.expiry()),
        (&b"v"[..], u32::MAX, version, Some(deadline))
    );
    assert_ne!(store.put("k", "v").unwrap(), version);
}

#[test]
fn an_expired_key_is_absent_to_every_operation() {
    let site = Site::new();
    let store = site.open();
    for expiry in [Expiry::After(Duration::ZERO), Expiry::At(SystemTime::UNIX_EPOCH)] {
        store.put("k", "old").unwrap();
        store.put_with("k", "new", PutOptions::new().expiry(expiry)).unwrap();
        assert_eq!(read(&store, "k"), None);
        assert!(!store.touch("k", Expiry::Never).unwrap());
        store
            .put_with("k", "again", PutOptions::new().condition(Condition::Absent).expiry(expiry))
            .unwrap();
        assert!(!store.delete("k").unwrap());
    }
    store.put_with("k", "v", PutOptions::new().expiry(Expiry::After(Duration::MAX))).unwrap();
    assert!(store.get("k").unwrap().unwrap().expiry().unwrap() > SystemTime::now());
}

#[test]
fn updates_from_many_threads_lose_nothing_and_keep_the_flags() {
    let increment = |old: Option<&Value>| {
        let count = u32::from_le_bytes(old.unwrap()[..].try_into().unwrap());
        Change::put((count + 1).to_le_bytes().to_vec())
    };
    for level in LEVELS {
        let site = Site::new();
        let store = site.open_with(level);
        store.put_with("n", [0; 4], PutOptions::new().flags(9)).unwrap();
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    (0..100).for_each(|_| assert!(store.update("n", increment).unwrap().is_some()))
                });
            }
        });
        let value = store.get("n").unwrap().unwrap();
        assert_eq!((&*value, value.flags()), (&800u32.to_le_bytes()[..], 9));
        assert_eq!(store.update("n", |_| Change::Keep).unwrap(), Some(value.version()));
        assert_eq!(store.update("n", |_| Change::Delete).unwrap(), None);
        assert_eq!(read(&store, "n"), None);
    }
}

#[test]
fn a_hit_takes_one_read_and_a_miss_or_a_new_key_none() {
    let site = Site::new();
    let store = site.open_with(udepot_core::Durability::Write);
    let reads_of = |act: &dyn Fn(String)| {
        let before = store.stats().device_reads;
        (0..1000).for_each(|i| act(format!("key {i}")));
        store.stats().device_reads - before
    };
    assert!(reads_of(&|key| assert!(store.put(key, "v").is_ok())) <= 10);
    assert!((1000..=1010).contains(&reads_of(&|key| assert!(read(&store, key).is_some()))));
    assert!(reads_of(&|key| assert!(read(&store, key + "?").is_none())) <= 10);
}

#[test]
fn values_that_are_kept_starve_nobody_and_outlive_the_store() {
    let site = Site::new();
    let store = site.open();
    store.put("k", bytes(3, 5000)).unwrap();
    let kept: Vec<bytes::Bytes> =
        (0..3000).map(|_| store.get("k").unwrap().unwrap().into()).collect();
    store.put("k", "other").unwrap();
    drop(store);
    let expected = bytes(3, 5000);
    assert!(kept.iter().all(|value| *value == expected));
}

#[test]
fn many_keys_are_answered_in_their_order_and_each_on_its_own() {
    let site = Site::new();
    let store = site.open_with(udepot_core::Durability::Buffer);
    let key = |i: u64| i.to_string().into_bytes();
    for i in (0..1000).step_by(2) {
        store.put(key(i), bytes(i, 700)).unwrap();
        if i == 900 {
            store.flush().unwrap();
        }
    }
    let mut keys: Vec<_> = (0..3000).map(|i| key(i % 1000)).collect();
    keys.push(vec![0; udepot_core::MAX_KEY_BYTES + 1]);
    let mut values = store.get_many(&keys).unwrap();
    assert!(matches!(values.pop(), Some(Err(Error::TooLarge { .. }))));
    let values = values.into_iter().map(|value| value.unwrap().map(|value| value.to_vec()));
    assert!(values.eq((0..3000).map(|i| (i % 2 == 0).then(|| bytes(i % 1000, 700)))));

    let keys = vec!["absent"; udepot_core::MAX_KEYS_PER_CALL + 1];
    assert!(store.get_many(&keys[..0]).unwrap().is_empty());
    assert_eq!(store.get_many(&keys[1..]).unwrap().len(), keys.len() - 1);
    assert!(matches!(store.get_many(&keys), Err(Error::TooMany { .. })));
}

#[test]
fn marks_and_a_chosen_version_are_kept_and_an_update_sees_through_a_repeated_version() {
    let site = Site::new();
    let store = site.open();
    let options = PutOptions::new().version(7.into()).stale(true).claimed(true);
    assert_eq!(store.put_with("k", "a", options).unwrap(), 7.into());
    store.touch("k", Expiry::Never).unwrap();
    let killed = site.copy();
    let value = killed.open().get("k").unwrap().unwrap();
    assert_eq!((value.version(), value.is_stale(), value.is_claimed()), (7.into(), true, true));

    let append = |old: Option<&udepot_core::Value>| {
        if **old.unwrap() == *b"a" {
            std::thread::scope(|scope| _ = scope.spawn(|| store.put_with("k", "b", options)));
        }
        Change::put([old.unwrap(), &b"!"[..]].concat())
    };
    store.update("k", append).unwrap();
    let backup: Vec<u8> = store.backup().flat_map(Result::unwrap).collect();
    killed.builder().replace(true).restore(&backup[..]).unwrap();
    let value = killed.open().get("k").unwrap().unwrap();
    assert_eq!((&*value, value.is_stale(), value.is_claimed()), (&b"b!"[..], true, false));
    let large = store.put_with("k", vec![0; 2 << 20], options);
    assert!(matches!(large, Err(Error::InvalidArgument { .. })));
}
