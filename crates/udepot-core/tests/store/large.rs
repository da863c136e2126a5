use std::io::{Read, Seek, SeekFrom, Write};
use std::time::Duration;

use udepot_core::{
    Change, Condition, Error, Expiry, Interruption, MAX_RECORD_VALUE_BYTES, PutOptions,
};

use crate::{LEVELS, Site, bytes, eventually, read};

const MIB: usize = 1 << 20;

#[test]
fn a_value_of_any_length_streams_in_pieces_of_any_length() {
    for (durability, piece) in LEVELS.into_iter().zip([1000, 300_001, 4 * MIB]) {
        let site = Site::new();
        let store = site.open_with(durability);
        for len in
            [0, 5, MAX_RECORD_VALUE_BYTES, MAX_RECORD_VALUE_BYTES + 1, 5 * 245_228, 5 * MIB + 7]
        {
            let value = bytes(len as u64, len);
            let mut writer = store.writer("k", PutOptions::new().flags(9)).unwrap();
            value.chunks(piece).for_each(|piece| writer.write_all(piece).unwrap());
            let version = writer.finish().unwrap();

            let (mut reader, mut copy) = (store.reader("k").unwrap().unwrap(), Vec::new());
            assert_eq!((reader.len(), reader.flags(), reader.version()), (len as u64, 9, version));
            reader.read_to_end(&mut copy).unwrap();
            assert!(copy == value && read(&store, "k").unwrap() == value);
            reader.seek(SeekFrom::End(-(len as i64) / 3)).unwrap();
            assert_eq!(reader.read_to_end(&mut copy).unwrap(), len / 3);
            assert!(copy.ends_with(&value[len - len / 3..]));
            assert!(reader.read_range(len as u64 / 5..u64::MAX).unwrap() == value[len / 5..]);
        }
        let (reader, before) =
            (store.reader("k").unwrap().unwrap(), store.stats().device_read_bytes);
        assert_eq!(reader.read_range(3_000_000..=3_000_009).unwrap().len(), 10);
        assert!(store.stats().device_read_bytes - before < 300_000);
    }
}

#[test]
fn an_abandoned_write_leaves_the_old_value_and_leaks_nothing() {
    let site = Site::new();
    let store = site.open();
    store.put("k", "old").unwrap();
    let used = store.stats().used_bytes;
    let mut writer = store.writer("k", PutOptions::new()).unwrap();
    writer.append(bytes(1, 8 * MIB)).unwrap();
    store.flush().unwrap();
    assert!(store.stats().used_bytes > used + 7 * MIB as u64);
    let killed = site.copy();
    drop(writer);

    let absent = PutOptions::new().condition(Condition::Absent);
    assert!(matches!(
        store.put_with("k", bytes(2, 9 * MIB), absent),
        Err(Error::ConditionFailed { .. })
    ));
    let mut writer = store.writer("k", PutOptions::new()).unwrap();
    assert!(matches!(writer.append(bytes(3, 20 * MIB)), Err(Error::Full { .. })));
    assert!(matches!(writer.finish(), Err(Error::Full { .. })));
    for store in [store, killed.open()] {
        assert_eq!(read(&store, "k").unwrap(), b"old");
        eventually(|| store.stats().used_bytes == used);
    }
}

#[test]
fn the_chunks_go_however_their_head_does() {
    let site = Site::new();
    let store = site.open();
    let ends: [&dyn Fn(); 4] = [
        &|| assert!(store.delete("k").unwrap()),
        &|| assert!(store.touch("k", Expiry::After(Duration::ZERO)).unwrap()),
        &|| store.clear().unwrap(),
        &|| assert!(store.put("k", "small").is_ok()),
    ];
    // Each needs the space of the one before.
    for (seed, end) in (0..).zip(ends.iter().cycle().take(9)) {
        store.put("k", bytes(seed, 10 * MIB)).unwrap();
        assert!(read(&store, "k").unwrap() == bytes(seed, 10 * MIB));
        end();
    }
    eventually(|| store.stats().used_bytes == 0);
}

#[test]
fn a_reader_outlasts_an_overwrite_until_a_write_needs_the_space() {
    let site = Site::new();
    let store = site.open();
    store.put("k", bytes(1, 5 * MIB)).unwrap();
    let reader = store.reader("k").unwrap().unwrap();
    store.put("k", bytes(2, 5 * MIB)).unwrap();
    // This moves the chunks about.
    (0..3000u16).for_each(|i| assert!(store.put((i % 50).to_le_bytes(), [0; 20_000]).is_ok()));
    assert!(reader.read_range(..).unwrap() == bytes(1, 5 * MIB));
    store.put("k", bytes(3, 5 * MIB)).unwrap();
    assert!(matches!(
        reader.read_range(..),
        Err(Error::Interrupted { cause: Interruption::Changed, .. })
    ));
}

#[test]
fn ranges_are_overwritten_in_place_and_touch_and_update_take_large_values() {
    for durability in LEVELS {
        let site = Site::new();
        let (store, mut value) = (site.open_with(durability), bytes(1, 4 * MIB));
        let first = store.put_with("k", &value, PutOptions::new().flags(3)).unwrap();
        let (reader, before) =
            (store.reader("k").unwrap().unwrap(), store.stats().device_write_bytes);
        assert!(store.touch("k", Expiry::After(Duration::from_secs(3600))).unwrap());
        for (offset, len) in [(MIB, MIB), (4 * MIB - 3, 3), (7, 0)] {
            value[offset..][..len].copy_from_slice(&bytes(2, len));
            store.put_range("k", offset as u64, bytes(2, len), Condition::Present).unwrap();
        }
        store.flush().unwrap();
        assert!(store.stats().device_write_bytes - before < 2 * MIB as u64);
        assert!(reader.read_range(..1000).unwrap() == value[..1000]);
        assert!(matches!(reader.read_range(..), Err(Error::Interrupted { .. })));
        assert!(matches!(
            store.put_range("k", 0, "x", Condition::Version(first)),
            Err(Error::ConditionFailed { .. })
        ));
        assert!(matches!(
            store.put_range("k", 4 << 20, "x", Condition::Always),
            Err(Error::OutOfRange { .. })
        ));
        drop(reader);

        store.update("k", |old| Change::put([old.unwrap(), &b"!"[..]].concat())).unwrap();
        value.push(b'!');
        drop(store);
        let found = site.open().get("k").unwrap().unwrap();
        assert!(*found == value && found.flags() == 3 && found.expiry().is_some());
        let limited = site.builder().max_get_bytes(4 << 20).open().unwrap().blocking();
        assert!(matches!(limited.get("k"), Err(Error::TooLarge { .. })));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn writers_readers_and_streams_move_between_threads() {
    use futures_util::TryStreamExt;

    let site = Site::new();
    let store = site.builder().create().unwrap();
    let work = tokio::spawn(async move {
        let pool = store.create_pool("p", Default::default()).await?;
        let mut writer = pool.writer("k", PutOptions::new())?;
        writer.append(bytes(1, 2 * MIB)).await?;
        writer.finish().await?;
        pool.put_range("k", 0, "", Condition::Always).await?;
        pool.update("k", |_| Change::Keep).await?;
        pool.apply(udepot_core::Batch::new().put("other", "v")).await?;
        let reader = pool.reader("k").await?.unwrap();
        assert!(
            reader.read_range(..).await?
                == reader.parts(..).try_collect::<Vec<_>>().await?.concat()
        );
        assert_eq!(pool.keys("").try_collect::<Vec<_>>().await?.len(), 2);
        pool.clear().await
    });
    work.await.unwrap().unwrap();
}
