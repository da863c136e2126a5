//! `repair` corrects what a checksum locates, and doubts no more than the evidence calls for.

use memchr::memmem::rfind;
use udepot_core::{Batch, BlockingStore};

use crate::{Site, TWO_BITS};

/// A plain record's header ends with its value's length and its shape, and its key follows.
const SHAPE_BEFORE_KEY: usize = 4;
const RECORD_HEADER_BYTES: usize = 24;
const COMMIT_HEADER_BYTES: usize = 64;

fn put_many(store: &BlockingStore, count: usize) {
    for first in (0..count).step_by(5000) {
        let mut batch = Batch::new();
        (first..count.min(first + 5000)).for_each(|key| _ = batch.put(format!("old-{key}"), "v"));
        store.apply(&batch).unwrap();
    }
}

/// A store that was killed, with 100 keys in its checkpoint and the writes of `tail` after that.
fn killed(tail: impl FnOnce(&BlockingStore)) -> (Site, Vec<String>) {
    let site = Site::of_size("32M");
    put_many(&site.open("s"), 100);
    let store = site.open("s");
    tail(&store);
    // This commit says that those before it were durable.
    store.put("last", "v").unwrap();
    let image = site.read("s");
    drop(store);
    site.edit(|closed| *closed = image);
    let content = site.content("s");
    (site, content)
}

#[test]
fn one_flipped_bit_is_corrected_wherever_it_is() {
    let (site, content) = killed(|store| {
        store.put("a-new-key", "a-new-value").unwrap();
        store.delete("old-42").unwrap();
        store.create_pool("a-new-pool", Default::default()).unwrap().put("k", "v").unwrap();
    });
    let image = site.read("s");
    let find = |needle: &str| rfind(&image, needle.as_bytes()).unwrap();
    let key = find("a-new-key");
    for (at, named) in [
        (key, Some("a-new-key")),
        (key - SHAPE_BEFORE_KEY, Some("a-new-key")),
        (find("a-new-value"), Some("a-new-key")),
        (find("old-77"), Some("old-77")),
        (key - RECORD_HEADER_BYTES - COMMIT_HEADER_BYTES + 9, None),
        (find("old-42"), None),
        (find("a-new-pool"), None),
        (find("uDCP") + 200, None),
    ] {
        site.edit(|bytes| {
            bytes.clone_from(&image);
            bytes[at] ^= 4;
        });
        let check = site.run("check s --json").ends(4, "");
        let repair = site.ok("repair s new --force --json");
        for ran in [check, repair] {
            assert_eq!(ran.figures(["correctable", "damaged", "lost", "gaps"]), [1, 0, 0, 0]);
            assert!(named.is_none_or(|key| ran.keys_of("correctable") == [key]), "{named:?}");
        }
        assert!(site.content("new") == content, "{at}");
    }
}

#[test]
fn an_unreadable_record_that_was_replaced_casts_no_doubt() {
    let (site, content) = killed(|store| {
        store.put("old-7", "overwritten").unwrap();
        store.put("old-8", "deleted-later").unwrap();
        store.put("old-7", "new").unwrap();
        store.delete("old-8").unwrap();
    });
    site.edit(|image| {
        let at = rfind(image, b"old-7overwritten").unwrap();
        image[at] ^= TWO_BITS;
        let sector = rfind(image, b"deleted-later").unwrap() / 4096 * 4096;
        image[sector..][..4096].fill(0);
    });
    assert_eq!(site.ok("repair s new --json").figures(["damaged", "doubtful"]), [2, 0]);
    assert!(site.content("new") == content);
}

#[test]
fn records_whose_commit_lost_its_header_cast_no_doubt() {
    let (site, content) = killed(|store| {
        store.apply(Batch::new().put("a-new-key", "v").delete("old-7")).unwrap();
    });
    site.edit(|image| {
        let sector = rfind(image, b"a-new-key").unwrap() / 4096 * 4096;
        image[sector..][..COMMIT_HEADER_BYTES].fill(0);
    });
    site.ok("repair s new");
    assert!(site.content("new") == content);
}

#[test]
fn only_values_older_than_a_missing_record_are_doubtful() {
    let (site, _) = killed(|store| {
        store.apply(Batch::new().put("before", "v").delete("old-7").put("after", "v")).unwrap();
    });
    site.invert(b"old-7", TWO_BITS);
    let doubtful = site.run("repair s new --json").ends(8, "").keys_of("doubtful");
    let is_doubted = |key| doubtful.iter().any(|one| one == key);
    assert_eq!(["old-7", "before", "after", "last"].map(is_doubted), [true, true, false, false]);

    // A cache gives the latest value or a miss.
    site.ok("convert s --mode cache");
    site.run("repair s cache").ends(8, "");
    assert_eq!(site.content("cache").len(), 2);
}

#[test]
fn the_readable_blocks_of_a_checkpoint_vouch_for_their_keys() {
    const KEYS: usize = 38_000;
    const BLOCK_BYTES: usize = 256 << 10;
    let site = Site::of_size("32M");
    let store = site.open("s");
    put_many(&store, KEYS);
    store.put("a-hole-in-the-log", "v").unwrap();
    drop(store);
    site.invert(b"a-hole-in-the-log", TWO_BITS);
    site.edit(|image| {
        let blocks = memchr::memmem::find_iter(image, b"uDCP").collect::<Vec<_>>();
        let pair = blocks.windows(2).find(|pair| pair[1] - pair[0] == BLOCK_BYTES).unwrap();
        image[pair[1]..][..512].fill(0);
    });
    let [keys, doubtful] =
        site.run("repair s new --json").ends(8, "").figures(["keys", "doubtful"]);
    // The first block holds over 35,000 entries.
    assert!(keys == KEYS as u64 && (1..3000).contains(&doubtful), "{keys}, {doubtful}");
}
