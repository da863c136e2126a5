use std::collections::BTreeMap;

use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use udepot_core::{BlockingTypedPool, Error, PoolOptions, Store, TypedPool, TypedRange};

use crate::read;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Post {
    text: String,
}

fn post(text: &str) -> Post {
    Post { text: text.into() }
}

#[tokio::test(flavor = "multi_thread")]
async fn typed_ranges_page_through_one_prefix_from_any_task() {
    let store = Store::temporary().unwrap();
    let pool = store.create_pool("feed", PoolOptions::new().ordered(true)).await.unwrap();
    let feed = TypedPool::<(String, i64), Post, _>::new(pool);
    let task = tokio::spawn(async move {
        for key in [("ann", -5), ("ann", 300), ("ann", 2), ("anna", 1), ("an", 9)] {
            feed.put(&(key.0.into(), key.1), &post(key.0)).await?;
        }
        feed.update(&("ann".into(), 7), |old| old.or(Some(post("new")))).await?;
        let newest = TypedRange::prefix(&"ann".to_owned()).reverse().limit(3);
        let mut page: Vec<_> = feed.range(newest.clone()).try_collect().await?;
        let rest: Vec<_> = feed.range(newest.after(&page[2].0)).try_collect().await?;
        page.extend(rest);
        assert_eq!(feed.entries().try_collect::<Vec<_>>().await?.len(), 6);
        Ok::<_, Error>(page)
    });
    assert!(task.await.unwrap().unwrap().iter().map(|((_, time), _)| *time).eq([300, 7, 2, -5]));
}

#[test]
fn snapshots_and_transactions_are_typed_too() {
    let store = Store::temporary().unwrap().blocking();
    let posts = BlockingTypedPool::<u8, Post, _>::new(store.clone());
    posts.put(&1, &post("one")).unwrap();
    let then = BlockingTypedPool::<u8, Post, _>::new(store.snapshot().unwrap());
    let moved = store.transaction(|tx| {
        let posts = BlockingTypedPool::<u8, Post, _>::new(tx);
        posts.put(&2, &posts.get(&1)?.unwrap())?;
        posts.delete(&1)
    });
    moved.unwrap();
    let all = [posts.get(&1), posts.get(&2), then.get(&1), then.get(&2)].map(Result::unwrap);
    assert_eq!(all, [None, Some(post("one")), Some(post("one")), None]);
}

#[test]
fn the_stored_form_of_values_is_fixed_and_a_struct_can_gain_a_field() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Liked {
        text: String,
        #[serde(default)]
        likes: u32,
    }
    let store = Store::temporary().unwrap().blocking();
    let posts = BlockingTypedPool::<String, Post, _>::new(store.clone());
    posts.put("cbor", &post("a")).unwrap();
    posts.json().put("json", &post("a")).unwrap();
    assert_eq!(read(&store, "cbor").unwrap(), b"\xd9\xd9\xf7\xa1\x64text\x61a");
    assert_eq!(read(&store, "json").unwrap(), br#"{"text":"a"}"#);
    let liked = BlockingTypedPool::<String, Liked, _>::new(store).get("cbor").unwrap();
    assert_eq!(liked, Some(Liked { text: "a".into(), likes: 0 }));
}

#[test]
fn values_that_json_lacks_and_large_ones_come_back_whole() {
    type Odd = (BTreeMap<(u8, u8), u128>, Option<f64>, String);
    let pool = BlockingTypedPool::<u8, Odd, _>::new(Store::temporary().unwrap().blocking());
    let value = ([((1, 2), u128::MAX)].into(), Some(f64::INFINITY), "x".repeat(2 << 20));
    pool.put(&0, &value).unwrap();
    assert!(pool.entries().map(Result::unwrap).eq([(0, value)]));
}

#[test]
fn a_counter_is_no_typed_number_and_a_long_name_of_a_field_comes_back() {
    let store = Store::temporary().unwrap().blocking();
    store.put("n", "7").unwrap();
    let number = BlockingTypedPool::<String, i64, _>::new(store.clone()).get("n");
    assert!(matches!(number, Err(Error::Encoding { .. })), "{number:?}");

    // A struct borrows the names of its fields, as a URL or a date borrows its text.
    let fields =
        BTreeMap::from([("text".to_owned(), "a".to_owned()), ("x".repeat(5000), "".into())]);
    BlockingTypedPool::<u8, _, _>::new(store.clone()).put(&0, &fields).unwrap();
    assert_eq!(BlockingTypedPool::<u8, Post, _>::new(store).get(&0).unwrap(), Some(post("a")));
}

#[test]
fn bytes_of_another_type_are_an_error_that_names_the_key_and_changes_nothing() {
    let store = Store::temporary().unwrap().blocking();
    store.set_ordered(true).unwrap();
    store.load([("a", "not a post"), ("too long", "")]).unwrap();
    let posts = BlockingTypedPool::<u8, Post, _>::new(store.clone());
    posts.put(&b'z', &post("z")).unwrap();
    let error = posts.update(&b'a', |_| None).unwrap_err();
    assert!(
        matches!(error, Error::Encoding { .. })
            && error.to_string().contains(r#""a" is not of type"#)
    );
    assert_eq!(read(&store, "a").unwrap(), b"not a post");
    assert!(posts.range(..).map(|item| item.is_ok()).eq([false, false, true]));
}
