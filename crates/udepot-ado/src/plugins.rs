//! The public handle.

use std::sync::Arc;

use bytes::Bytes;
use udepot_core::extension::{Site, Transact};
use udepot_core::{LocalStore, MAX_KEY_BYTES, MAX_RECORD_VALUE_BYTES, Store};

use self::sealed::Pass;
use crate::host::{Hold, Host};
use crate::invocation::{Invocation, run_long};
use crate::plugin_metadata::{self, Attachment};
use crate::registry::Registry;
use crate::session::Deadline;
use crate::stack::to_binary;
use crate::threads::Thread;
use crate::{
    Error, MAX_PLUGIN_BYTES, MAX_PLUGIN_REQUEST_BYTES, Options, PluginInfo, PluginOptions, Result,
    background,
};

const MAX_THREADS: usize = 8;

/// A [`Store`] or a [`LocalStore`]. It names the pool, and does the reads and the writes.
pub trait Handle: sealed::Sealed {}

impl Handle for Store {}
impl Handle for LocalStore {}

mod sealed {
    use udepot_core::extension::Transact;

    /// No other crate can make one, and so none reaches [`Transact`] through a handle.
    pub struct Pass(pub(super) ());

    pub trait Sealed {
        type Pool: Transact;

        fn transact(&self, pass: Pass) -> &Self::Pool;
    }

    impl<H: Transact> Sealed for H {
        type Pool = H;

        fn transact(&self, _: Pass) -> &H {
            self
        }
    }
}

fn site(pool: &impl Handle) -> Site<'_> {
    pool.transact(Pass(())).site()
}

/// The plugins of all of a store's pools. It is cheap to clone, and works on any executor. Open one
/// for each store.
///
/// It keeps the store open. Dropping the last clone stops the background work, and waits for that.
#[derive(Clone)]
pub struct Plugins {
    registry: Arc<Registry>,
    _threads: Arc<(Thread, Vec<Thread>)>,
}

impl Plugins {
    /// Starts the plugins that are attached to the store's pools, and their threads: one that
    /// compiles, and half as many that run as the process may use cores, at most 8. If the system
    /// refuses a thread, that is [`Error::Overloaded`].
    pub fn open(store: &Store, options: Options) -> Result<Self> {
        Self::open_with_hold(store, options, Box::new(|| Box::pin(async { false })))
    }

    /// As [`open`](Self::open), with background jobs that wait for as long as `hold` gives true. This
    /// is for the server, and is not a stable interface.
    #[doc(hidden)]
    pub fn open_with_hold(store: &Store, options: Options, hold: Hold) -> Result<Self> {
        options.check()?;
        let start = |name| {
            let cause = "the system refuses the plugins a thread, as under a limit on processes";
            Thread::start(name).map_err(|_| Error::Overloaded { cause })
        };
        let loader = start("udepot-compile")?;
        let runners = (0..(udepot_io::usable_cores() / 2).clamp(1, MAX_THREADS))
            .map(|_| start("udepot-plugins"))
            .collect::<Result<Vec<_>>>()?;
        let host = Host::new(
            options,
            runners.iter().map(Thread::executor).collect(),
            loader.executor(),
            hold,
        );
        let registry = Arc::new(Registry::new(host, store.clone()));
        registry.host.loader.0.spawn(registry.clone().keep());
        Ok(Self { registry, _threads: Arc::new((loader, runners)) })
    }

    /// Waits for the background jobs that are running.
    #[doc(hidden)]
    pub async fn finish_jobs(&self) {
        drop(self.registry.host.working.write().await);
    }

    /// Drops the queued jobs and calls the plugins to schedule them again, as a restart does.
    #[doc(hidden)]
    pub fn restart_work(&self) {
        self.registry.stacks().iter().for_each(|stack| background::restart(stack));
    }

    /// Attaches a WebAssembly module, binary or text, to the handle's pool. It becomes the last
    /// layer, or takes the place of the plugin of its name. It stays through restarts, clears and
    /// backups, and is as durable as a write. This needs the feature `wasm`.
    ///
    /// If the future is dropped, the plugin may still be attached.
    pub async fn attach(
        &self,
        pool: &impl Handle,
        name: &str,
        module: impl AsRef<[u8]>,
        options: PluginOptions,
    ) -> Result<()> {
        Error::check_length("module", module.as_ref().len(), MAX_PLUGIN_BYTES)?;
        if module.as_ref().is_empty() {
            return Err(Error::invalid("the module is not valid: it is empty"));
        }
        self.add(self.registry.pool(site(pool))?, name.into(), module.as_ref().to_vec(), options)
            .await
    }

    /// The same for a plugin that was [registered](Options::native) under this name.
    pub async fn attach_native(
        &self,
        pool: &impl Handle,
        name: &str,
        options: PluginOptions,
    ) -> Result<()> {
        self.add(self.registry.pool(site(pool))?, name.into(), Vec::new(), options).await
    }

    async fn add(
        &self,
        pool: Store,
        name: String,
        module: Vec<u8>,
        options: PluginOptions,
    ) -> Result<()> {
        let registry = self.registry.clone();
        let attach = async move {
            let attachment = Attachment::new(&name, &to_binary(&module)?, options)?;
            registry.attach(pool, attachment).await
        };
        self.registry.host.loader.finish(attach).await?
    }

    /// Takes a plugin off the handle's pool. Its keys stay, and invocations that have begun finish.
    ///
    /// If the future is dropped, the plugin may still be detached.
    pub async fn detach(&self, pool: &impl Handle, name: &str) -> Result<()> {
        let (registry, pool, name) =
            (self.registry.clone(), self.registry.pool(site(pool))?, name.to_owned());
        self.registry.host.loader.finish(async move { registry.detach(pool, &name).await }).await?
    }

    /// The plugins of the handle's pool, in the order in which they run. It does no I/O.
    pub fn list(&self, pool: &impl Handle) -> Result<Vec<PluginInfo>> {
        Ok(plugin_metadata::decode(&site(pool).plugin_metadata()?)?
            .into_iter()
            .map(|one| one.info)
            .collect())
    }

    /// The module of one of the pool's plugins, as [`attach`](Self::attach) takes it, or `None` if the
    /// plugin is native. It does no I/O.
    pub fn module(&self, pool: &impl Handle, name: &str) -> Result<Option<Vec<u8>>> {
        let attachments = plugin_metadata::decode(&site(pool).plugin_metadata()?)?;
        let cause = format!("the pool has no plugin called {name:?}");
        let attachment = attachments.iter().find(|one| one.info.name == name);
        attachment.ok_or(Error::NoSuchPlugin { cause })?.module()
    }

    /// Runs the pool's plugins on a request about `key`, as one transaction, and gives their
    /// response. It returns once the writes are as durable as a put's.
    ///
    /// If the future is dropped, the writes may still happen, all or none.
    pub async fn invoke(
        &self,
        pool: &impl Handle,
        key: impl AsRef<[u8]>,
        request: impl AsRef<[u8]>,
    ) -> Result<Bytes> {
        self.run(pool.transact(Pass(())), key.as_ref(), None, request.as_ref()).await
    }

    /// As [`invoke`](Self::invoke), and the transaction starts by putting a value of up to
    /// [`MAX_RECORD_VALUE_BYTES`] under `key`. If a plugin refuses, that is not stored either.
    pub async fn invoke_put(
        &self,
        pool: &impl Handle,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        request: impl AsRef<[u8]>,
    ) -> Result<Bytes> {
        self.run(pool.transact(Pass(())), key.as_ref(), Some(value.as_ref()), request.as_ref())
            .await
    }

    async fn run(
        &self,
        pool: &impl Transact,
        key: &[u8],
        value: Option<&[u8]>,
        request: &[u8],
    ) -> Result<Bytes> {
        Error::check_length("key", key.len(), MAX_KEY_BYTES)?;
        Error::check_length("value", value.map_or(0, <[u8]>::len), MAX_RECORD_VALUE_BYTES)?;
        Error::check_length("request", request.len(), MAX_PLUGIN_REQUEST_BYTES)?;
        let (host, stack) = (&*self.registry.host, self.registry.stack(pool.site()).await?);
        let deadline = Deadline::after(host, host.options.time);
        let invocation = Invocation::of_client(pool, &stack, deadline, [key, request], value);
        if let Some(response) = invocation.run().await? {
            return Ok(response);
        }
        let at = deadline.at;
        Box::pin(run_long(self.registry.host.clone(), stack, at, [key, request], value)).await
    }
}

impl std::fmt::Debug for Plugins {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Plugins").field(&self.registry.host.options).finish()
    }
}
