//! Which plugins are loaded for which pool. The store's plugin metadata are the truth, and this follows them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use tokio::sync::Mutex;
use udepot_core::Store;
use udepot_core::extension::{Site, Transact, set_plugin_metadata, start_order};
use udepot_types::sync::RwLock;

use crate::host::{Host, Task};
use crate::plugin_metadata::{self, Attachment, MAX_LAYERS};
use crate::queue::Queue;
use crate::stack::{Layer, Parts, Stack};
use crate::{Error, Result, background};

const TIDY_INTERVAL: Duration = Duration::from_secs(5);
/// How often the plugins of a replica look whether it leads.
const ROLE_INTERVAL: Duration = Duration::from_millis(100);
/// The modules of all pools, uncompressed. Their compiled code takes up to 16 times that.
const MAX_MODULES_BYTES: u64 = 64 << 20;

struct Loaded {
    pool: Store,
    plugin_metadata: Arc<[u8]>,
    module_bytes: u64,
    stack: Result<Arc<Stack>>,
    queue: Arc<Queue>,
    _background: Option<Task>,
}

impl Loaded {
    fn into_parts(self) -> Parts {
        let layers = self.stack.map(|stack| stack.layers.clone()).unwrap_or_default();
        Parts { layers, queue: self.queue }
    }
}

fn module_bytes(attachments: &[Attachment]) -> u64 {
    attachments.iter().map(|one| one.info.module_bytes).sum()
}

pub(crate) struct Registry {
    pub(crate) host: Arc<Host>,
    store: Store,
    loaded: RwLock<HashMap<Arc<str>, Loaded>>,
    /// Held to change plugin metadata, or to load one.
    changing: Mutex<()>,
}

impl Registry {
    pub(crate) fn new(host: Host, store: Store) -> Self {
        let (loaded, changing) = Default::default();
        Self { host: Arc::new(host), store, loaded, changing }
    }

    pub(crate) fn pool(&self, site: Site<'_>) -> Result<Store> {
        site.within(&self.store)
            .ok_or_else(|| Error::invalid("the handle is of another store than the plugins"))
    }

    pub(crate) async fn stack(self: &Arc<Self>, site: Site<'_>) -> Result<Arc<Stack>> {
        if let Some(stack) = self.find(site)? {
            return Ok(stack);
        }
        let (registry, pool) = (self.clone(), self.pool(site)?);
        self.host.loader.offload(Box::pin(async move { registry.load(pool).await })).await?
    }

    /// `None` if it has yet to be loaded.
    fn find(&self, site: Site<'_>) -> Result<Option<Arc<Stack>>> {
        let plugin_metadata = site.plugin_metadata()?;
        if plugin_metadata.is_empty() {
            let pool = match &**site.name() {
                "" => "the default pool".into(),
                name => format!("the pool {name:?}"),
            };
            return Err(Error::NoSuchPlugin { cause: format!("{pool} has no plugin: attach one") });
        }
        let loaded = self.loaded.read();
        let loaded = loaded.get(site.name());
        let loaded = loaded.filter(|one| {
            Arc::ptr_eq(&one.plugin_metadata, &plugin_metadata) && one.pool.site().is(site)
        });
        loaded.map(|one| one.stack.clone()).transpose()
    }

    async fn load(&self, pool: Store) -> Result<Arc<Stack>> {
        let _changing = self.changing.lock().await;
        loop {
            if let Some(stack) = self.find(pool.site())? {
                return Ok(stack);
            }
            self.reload(&pool, None)?;
            self.order(&pool).await;
        }
    }

    fn reload(&self, pool: &Store, new: Option<Arc<Layer>>) -> Result<()> {
        let (name, plugin_metadata) = (pool.site().name(), pool.site().plugin_metadata()?);
        let old = self.loaded.write().remove(name);
        let old = old.filter(|old| old.pool.site().is(pool.site()));
        let mut parts = old.map(Loaded::into_parts).unwrap_or_default();
        parts.layers.extend(new);
        if !plugin_metadata.is_empty() {
            let (queue, attachments) =
                (parts.queue.clone(), plugin_metadata::decode(&plugin_metadata));
            let module_bytes = attachments.as_deref().map_or(0, module_bytes);
            let load = |attachments| Stack::load(&self.host, pool.clone(), attachments, parts);
            let stack = attachments.and_then(load).map(Arc::new);
            let work = |stack: &Arc<Stack>| {
                self.host.spawn(background::work(self.host.clone(), stack.clone()))
            };
            let _background = stack.as_ref().ok().map(work);
            self.loaded.write().insert(
                name.clone(),
                Loaded {
                    pool: pool.clone(),
                    plugin_metadata,
                    module_bytes,
                    stack,
                    queue,
                    _background,
                },
            );
        }
        Ok(())
    }

    /// This is for the thread that compiles, as is [`detach`](Self::detach).
    pub(crate) async fn attach(&self, pool: Store, new: Attachment) -> Result<()> {
        self.change(pool, |attachments| {
            let layer = Layer::load(&self.host, new.clone())?;
            match attachments.iter().position(|old| old.info.name == new.info.name) {
                Some(place) => attachments[place] = new,
                None if attachments.len() < MAX_LAYERS => attachments.push(new),
                None => {
                    return Err(Error::invalid(format!("a pool has at most {MAX_LAYERS} plugins")));
                }
            }
            Ok(Some(layer))
        })
        .await
    }

    pub(crate) async fn detach(&self, pool: Store, name: &str) -> Result<()> {
        self.change(pool, |attachments| {
            let place = attachments.iter().position(|old| old.info.name == name);
            let cause = format!("the pool has no plugin called {name:?}");
            attachments.remove(place.ok_or(Error::NoSuchPlugin { cause })?);
            Ok(None)
        })
        .await
    }

    /// `change` gives the layer that it has added, if any.
    async fn change(
        &self,
        pool: Store,
        change: impl FnOnce(&mut Vec<Attachment>) -> Result<Option<Arc<Layer>>>,
    ) -> Result<()> {
        let _changing = self.changing.lock().await;
        let mut attachments = plugin_metadata::decode(&pool.site().plugin_metadata()?)?;
        let before = module_bytes(&attachments);
        let new = change(&mut attachments)?;
        let after = module_bytes(&attachments);
        if after > before && after + self.module_bytes_beside(pool.site()) > MAX_MODULES_BYTES {
            return Err(Error::invalid(format!(
                "a store's modules may take {MAX_MODULES_BYTES} bytes: detach some"
            )));
        }
        set_plugin_metadata(&pool, plugin_metadata::encode(&attachments)).await?;
        let plugins: Vec<_> = attachments.iter().map(|one| &one.info.name).collect();
        tracing::info!(pool = ?pool.site().name(), ?plugins, "changed a pool's plugins");
        self.reload(&pool, new)?;
        self.order(&pool).await;
        Ok(())
    }

    /// Starts to build the order that the pool's plugins need. If that fails, their first search tries
    /// again, and has the error.
    async fn order(&self, pool: &Store) {
        let needs_order =
            self.find(pool.site()).is_ok_and(|stack| stack.is_some_and(|stack| stack.needs_order));
        if needs_order && pool.site().info().is_ok_and(|info| !info.is_ordered) {
            start_order(pool).await.ok();
        }
    }

    fn module_bytes_beside(&self, site: Site<'_>) -> u64 {
        let is_other = |one: &&Loaded| !one.pool.site().is(site) && !one.pool.site().is_gone();
        self.loaded.read().values().filter(is_other).map(|one| one.module_bytes).sum()
    }

    /// The plugins of each pool that has them loaded.
    pub(crate) fn stacks(&self) -> Vec<Arc<Stack>> {
        self.loaded.read().values().filter_map(|one| one.stack.clone().ok()).collect()
    }

    /// Loads every pool's plugins, so that their work resumes.
    async fn load_all(&self) {
        for info in self.store.pools() {
            let has_plugins = |pool: &Store| {
                pool.site()
                    .plugin_metadata()
                    .is_ok_and(|plugin_metadata| !plugin_metadata.is_empty())
            };
            if let Some(pool) = self.store.pool(&info.name).ok().filter(has_plugins)
                && let Err(error) = self.load(pool).await
            {
                tracing::warn!(pool = ?info.name, error = ?error.to_string(), "cannot load the plugins");
            }
        }
    }

    /// Keeps the plugins loaded for as long as the store takes writes, and frees what is no longer
    /// used. In a replicated group, only the leader does the plugins' work.
    pub(crate) async fn keep(self: Arc<Self>) {
        let (mut has_led, mut tidied) = (false, Instant::now());
        loop {
            let leads = self.store.site().leads();
            match (std::mem::replace(&mut has_led, leads != Some(false)), leads) {
                (_, Some(false)) => drop(std::mem::take(&mut *self.loaded.write())),
                (false, _) => self.load_all().await,
                (true, _) => {}
            }
            tokio::time::sleep(leads.map_or(TIDY_INTERVAL, |_| ROLE_INTERVAL)).await;
            if tidied.elapsed() < TIDY_INTERVAL {
                continue;
            }
            tidied = Instant::now();
            let gone: Vec<_> =
                self.loaded.write().extract_if(|_, one| one.pool.site().is_gone()).collect();
            drop(gone);
            self.stacks()
                .iter()
                .flat_map(|stack| &stack.layers)
                .for_each(|layer| layer.drop_idle());
        }
    }
}
