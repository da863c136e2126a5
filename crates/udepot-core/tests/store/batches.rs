use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use udepot_core::{Batch, Condition, Error, MAX_BATCH_BYTES, Part, PutOptions};

use crate::{LEVELS, Site, read};

#[test]
fn conditions_see_the_store_before_the_batch_and_one_failure_stops_all() {
    for durability in LEVELS {
        let site = Site::new();
        let store = site.open_with(durability);
        let (kept, absent) =
            (store.put("kept", "1").unwrap(), PutOptions::new().condition(Condition::Absent));
        store.put("gone", "1").unwrap();
        let mut batch = Batch::new();
        batch.put("new", "first").put_with("new", "last", absent).delete("gone").delete("never");
        batch.require("kept", Condition::Version(kept));
        let failed = store.apply(batch.clone().put_with("kept", "2", absent)).unwrap_err();
        assert!(
            matches!(failed, Error::ConditionFailed { position: 5, current, .. } if current == Some(kept))
        );
        assert_eq!((read(&store, "new"), read(&store, "gone")), (None, Some(b"1".to_vec())));

        let versions = store.apply(&batch).unwrap();
        let new = store.get("new").unwrap().unwrap();
        assert_eq!(versions, [Some(new.version()), Some(new.version()), None, None, Some(kept)]);
        assert_eq!((&*new, read(&store, "gone")), (&b"last"[..], None));
        assert_eq!(store.apply(&Batch::new()).unwrap(), []);
    }
}

#[test]
fn a_batch_of_the_stated_size_fits_the_smallest_store_and_one_byte_more_is_refused() {
    let site = Site::new();
    let (store, mut batch) = (site.open(), Batch::new());
    (0..20_000u32)
        .for_each(|i| _ = batch.put_with(i.to_le_bytes(), "v", PutOptions::new().flags(1)));
    batch.put("", vec![0; MAX_BATCH_BYTES - batch.bytes() - 80]);
    (0..20).for_each(|_| assert_eq!(store.apply(&batch).unwrap().len(), 20_001));
    let error = store.apply(batch.put("k", "v")).unwrap_err();
    assert_eq!(error.to_string(), "the batch has 2097234 bytes, and the limit is 2097152");
    let large = store.apply(Batch::new().put("k", vec![0; (1 << 20) + 1]));
    assert!(matches!(large, Err(Error::TooLarge { part: Part::Value, .. })));
    assert_eq!((store.stats().keys, read(&store, "k")), (20_001, None));
}

#[test]
fn a_full_store_refuses_a_whole_batch_and_takes_one_of_deletes() {
    let site = Site::new();
    let store = site.open();
    let batch = |first: u32| {
        let mut batch = Batch::new();
        (first..first + 100).for_each(|i| _ = batch.put(i.to_le_bytes(), [0; 4000]));
        batch
    };
    let batches = (0..).take_while(|i| store.apply(&batch(i * 100)).is_ok()).count() as u32;
    assert_eq!(store.stats().keys, u64::from(batches) * 100);
    let mut deletes = Batch::new();
    (0..batches * 100).for_each(|i| _ = deletes.delete(i.to_le_bytes()));
    store.apply(&deletes).unwrap();
    assert_eq!(store.stats().used_bytes, 0);
}

#[test]
fn a_reader_who_has_seen_a_batchs_first_key_sees_its_last() {
    for durability in LEVELS {
        let site = Site::new();
        let (store, is_done) = (
            site.builder().durability(durability).read_cache(1 << 20).create().unwrap().blocking(),
            AtomicBool::new(false),
        );
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for round in 1..=40 {
                    let mut batch = Batch::new();
                    (0..5000u16).for_each(|key| _ = batch.put(key.to_le_bytes(), [round]));
                    store.apply(&batch).unwrap();
                }
                is_done.store(true, Relaxed);
            });
            while !is_done.load(Relaxed) {
                let [first, last] = [0u16, 4999].map(|key| read(&store, key.to_le_bytes()));
                assert!(first <= last, "{first:?} and then {last:?}");
            }
        });
    }
}
