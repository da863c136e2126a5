//! How the files were made.

use std::collections::BTreeSet;
use std::os::unix::fs::FileExt;

use futures_util::TryStreamExt;
use udepot_ado::{Context, Plugin, PluginOptions, Refusal};
use udepot_core::{Batch, Condition, Expiry, KeyHash, PoolOptions, PutOptions};
use udepot_log::commit::Commit;
use udepot_log::record::{Kind, Record};
use udepot_log::superblock::Superblock;

use super::*;

pub(crate) const VICTIM: &[u8] = b"a key that is damaged";

struct Quiet;

impl Plugin for Quiet {
    async fn invoke(&self, _: &mut Context, _: &[u8], _: &[u8]) -> Result<(), Refusal> {
        Ok(())
    }
}

pub(crate) fn options(options: Options) -> Options {
    options.native("quiet", Quiet)
}

/// The kinds of the records after the checkpoint of a store on one device, and those of the notes.
fn kinds(image: &[u8]) -> BTreeSet<(u8, u8)> {
    let (Superblock { geometry, salt, checkpoint, .. }, _) =
        Superblock::choose([image, &image[128 << 10..]]).unwrap();
    let (from, mut kinds) = (|at| &image[geometry.device_offset(at) as usize..], BTreeSet::new());
    for segment in geometry.segments() {
        let mut next = geometry.first_commit(segment);
        while let Some(commit) = Commit::decode(from(next), salt, &geometry, next)
            .filter(|commit| commit.sequence > checkpoint.cut)
        {
            let mut start = geometry.commit_header_bytes();
            while start < commit.bytes as usize {
                let at = commit.at.plus(start);
                let record = Record::decode(from(at), salt, commit.generation, at).unwrap();
                let note = (record.header.kind == Kind::Catalog)
                    .then(|| from(at)[record.value_range().start]);
                kinds.insert((record.header.kind as u8, note.unwrap_or(0)));
                start += geometry.to_grains(record.bytes());
            }
            next = commit.end(&geometry);
        }
    }
    kinds
}

pub(crate) fn has_every_kind(image: &[u8]) -> bool {
    kinds(image) == [(1, 0), (2, 0), (3, 0), (4, 0), (5, 1), (5, 2), (5, 3)].into()
}

async fn before_the_checkpoint(store: &Store) -> udepot_ado::Result<()> {
    for (key, value) in [("", ""), ("plain", "value"), ("replaced", "old"), ("deleted", "gone")] {
        store.put(key, value).await?;
    }
    store.put([255; 65_536], pattern(1 << 20)).await?;
    store.put("was large", pattern(1_100_000)).await?;
    let pool = store.create_pool("größe", PoolOptions::new().quota(9 << 20)).await?;
    pool.clear_at(Expiry::At(far())).await?;
    pool.put("large", pattern(1_300_000)).await?;
    for name in ["cleared", "dropped"] {
        store.create_pool(name, PoolOptions::new()).await?.put("old", "gone").await?;
    }
    let (pool, plugins) = (
        store.create_pool("plugins", PoolOptions::new()).await?,
        Plugins::open(store, options(Options::new()))?,
    );
    let module =
        std::fs::read(std::env::var("UDEPOT_TEST_PLUGINS").unwrap() + "/udepot_versions.wasm")
            .unwrap();
    plugins.attach(&pool, "versions", module, PluginOptions::new()).await?;
    plugins.invoke_put(&pool, "report", "draft", "save").await.map(drop)
}

async fn after_the_checkpoint(store: &Store) -> udepot_ado::Result<()> {
    store.put("replaced", "new").await?;
    store.delete("deleted").await?;
    store
        .put_with("expired", "gone", PutOptions::new().expiry(Expiry::After(Duration::ZERO)))
        .await?;
    store.apply(Batch::new().put("batch 1", "one").put("batch 2", "two")).await?;
    store.put("was large", "small").await?;
    let (pool, marks) =
        (store.pool("größe")?, PutOptions::new().flags(7).stale(true).claimed(true));
    pool.put_with("marked", "all", marks.expiry(Expiry::At(far())).version(42.into())).await?;
    pool.put_range("large", 700_000, "patch", Condition::Always).await?;
    pool.put("later", pattern(1_100_000)).await?;
    store.pool("cleared")?.clear().await?;
    store.pool("cleared")?.put("new", "since").await?;
    store.drop_pool("dropped").await?;
    let (pool, plugins) = (store.pool("plugins")?, Plugins::open(store, options(Options::new()))?);
    plugins.attach_native(&pool, "quiet", PluginOptions::new().ordered_index(true)).await?;
    plugins.invoke_put(&pool, "report", "final", "save").await?;
    // The sweeps and the reaping follow by themselves.
    tokio::time::sleep(Duration::from_secs(1)).await;
    Ok(store.flush().await?)
}

/// `None` if a checkpoint came at the wrong moment.
async fn killed() -> udepot_ado::Result<Option<Vec<u8>>> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("killed");
    let (builder, image) =
        (Store::builder(&path).capacity(64 << 20), || std::fs::read(&path).unwrap());
    let store = builder.clone().create()?;
    store.put(VICTIM, "lost").await?;
    for _ in 0..12 {
        store.put([0], [0; 200_000]).await?;
    }
    before_the_checkpoint(&store).await?;
    store.close().await?;
    let at = image().windows(VICTIM.len()).position(|bytes| bytes == VICTIM).unwrap();
    std::fs::File::options()
        .write(true)
        .open(&path)
        .unwrap()
        .write_all_at(b"?", at as u64)
        .unwrap();

    // The cleaner comes upon the damage only when it needs space, and that segment is mostly garbage.
    let (store, mut rng) = (builder.open()?, fastrand::Rng::new());
    while !kinds(&image()).contains(&(Kind::Lost as u8, 0)) {
        for _ in 0..4 {
            store.put([rng.u8(..140)], [0; 200_000]).await?;
        }
    }
    for key in 0..140 {
        store.delete([key]).await?;
    }
    after_the_checkpoint(&store).await?;
    Ok(Some(image()).filter(|image| has_every_kind(image)))
}

#[tokio::test]
#[ignore = "it makes the files in an empty folder, with UDEPOT_TEST_PLUGINS from `cargo xtask plugins --build`"]
async fn make() -> udepot_ado::Result<()> {
    let save = |name: &str, bytes: &[u8]| {
        let mut file =
            std::fs::File::create_new(folder().join(name).with_extension("zlib")).unwrap();
        std::io::Write::write_all(&mut file, &miniz_oxide::deflate::compress_to_vec_zlib(bytes, 9))
            .unwrap();
    };
    let directory = tempfile::tempdir().unwrap();
    let [first, second] = ["first", "second"].map(|name| directory.path().join(name));
    let store =
        Store::builder(&first).device(&second).capacity(32 << 20).hash(KeyHash::City).create()?;
    before_the_checkpoint(&store).await?;
    after_the_checkpoint(&store).await?;
    save("backup", &store.backup().try_collect::<Vec<_>>().await?.concat());
    store.close().await?;
    save("first", &std::fs::read(first).unwrap());
    save("second", &std::fs::read(second).unwrap());
    loop {
        if let Some(image) = killed().await? {
            save("killed", &image);
            return Ok(());
        }
    }
}
