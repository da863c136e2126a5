//! Plugins on real files: native ones for what a transaction promises, and modules in the text
//! format for the sandbox.

mod attaching;
mod background;
mod callbacks;
mod isolation;
mod ordering;
mod sandbox;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use udepot_ado::{Context, Error, Options, Plugin, PluginOptions, Plugins, Refusal, Stop};
use udepot_core::{Builder, Store};

struct Site(tempfile::TempDir);

impl Site {
    fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn builder(&self) -> Builder {
        Store::builder(self.path("store")).capacity(64 << 20).threads(1)
    }

    fn open(&self, options: Options) -> (Store, Plugins) {
        let store = self.builder().open_or_create().unwrap();
        (store.clone(), Plugins::open(&store, options).unwrap())
    }

    /// With this plugin on the default pool, and an ordered index.
    async fn with(&self, plugin: impl Plugin) -> (Store, Plugins) {
        let (store, plugins) = self.open(Options::new().native("test", plugin));
        plugins
            .attach_native(&store, "test", PluginOptions::new().ordered_index(true))
            .await
            .unwrap();
        (store, plugins)
    }
}

type Body = for<'a> fn(&'a mut Context, &'a [u8], &'a [u8]) -> BoxFuture<'a, Result<(), Refusal>>;

/// A plugin that is one function.
struct Function(Body);

impl Plugin for Function {
    async fn invoke(
        &self,
        context: &mut Context,
        key: &[u8],
        request: &[u8],
    ) -> Result<(), Refusal> {
        self.0(context, key, request).await
    }
}

macro_rules! plugin {
    (|$context:pat_param, $key:pat_param, $request:pat_param| $body:expr) => {
        $crate::Function(|$context, $key, $request| {
            Box::pin(async move {
                $body;
                Ok(())
            })
        })
    };
}
use plugin;

async fn value(store: &Store, key: impl AsRef<[u8]>) -> Option<Vec<u8>> {
    store.get(key).await.unwrap().map(|value| value.to_vec())
}

fn number(bytes: Option<Vec<u8>>) -> u64 {
    bytes.map_or(0, |bytes| u64::from_le_bytes(bytes[..8].try_into().unwrap()))
}

#[track_caller]
fn stopped<T: std::fmt::Debug>(result: Result<T, Error>) -> Stop {
    match result {
        Err(Error::Stopped { cause, .. }) => cause,
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn fails<T: std::fmt::Debug>(result: Result<T, Error>, cause: &str) {
    let text = result.unwrap_err().to_string();
    assert!(text.contains(cause), "{text}");
}

async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < Duration::from_secs(60), "it never comes about");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

/// A module whose `invoke` has the key at 1024, and the request after it. `"own"` is at 0.
fn module(body: &str) -> String {
    format!(
        r#"(module
          (import "udepot_v1" "take" (func $take (param i32)))
          (import "udepot_v1" "respond" (func $respond (param i32 i32) (result i64)))
          (import "udepot_v1" "refuse" (func $refuse (param i32 i32) (result i64)))
          (import "udepot_v1" "put" (func $put (param i32 i32 i32 i32) (result i64)))
          (import "udepot_v1" "read" (func $read (param i32 i32 i64 i64) (result i64)))
          (import "udepot_v1" "create" (func $create (param i32 i32 i64) (result i64)))
          (import "udepot_v1" "open" (func $open (param i32 i32) (result i64)))
          (memory (export "memory") 1)
          (table $table 1 funcref)
          (data (i32.const 0) "own")
          (func $deeper (call $deeper))
          (func (export "invoke") (param $key i32) (param $request i32) (local $n i32)
            (call $take (i32.const 1024))
            {body}))"#
    )
}

/// Stores the request under the key, and responds with the value that was there.
const SWAP: &str = "
    (local.set $n (i32.wrap_i64 (call $read (i32.const 1024) (local.get $key) (i64.const 0) (i64.const 999))))
    (call $take (i32.const 8192))
    (if (i32.gt_s (local.get $n) (i32.const 0)) (then (drop (call $respond (i32.const 8192) (local.get $n)))))
    (drop (call $put (i32.const 1024) (local.get $key) (i32.add (i32.const 1024) (local.get $key)) (local.get $request)))";
