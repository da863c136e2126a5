//! The plugins of one pool, ready to run.

use std::borrow::Cow;
use std::sync::Arc;

use tokio::sync::Semaphore;
use udepot_core::Store;
use udepot_core::extension::Transact;

use crate::error::Halt;
use crate::host::Host;
use crate::native::{self, Native};
use crate::plugin_metadata::Attachment;
use crate::queue::Queue;
use crate::session::{Input, Session};
use crate::{Error, Result};

/// How many invocations may run on their callers' threads, most of them waiting for reads, and how
/// many on the plugins' own.
const SEATS: [usize; 2] = [64, 32];

/// A module as it is stored. Text is not, since only the binary format is sure to stay readable.
pub(crate) fn to_binary(module: &[u8]) -> Result<Cow<'_, [u8]>> {
    #[cfg(feature = "wasm")]
    if !module.is_empty() {
        let binary = crate::wasm::assemble(module)?;
        Error::check_length("module", binary.len(), crate::MAX_PLUGIN_BYTES)?;
        return Ok(binary);
    }
    Ok(module.into())
}

enum Code {
    Native(Arc<dyn Native>),
    #[cfg(feature = "wasm")]
    Wasm(Box<crate::wasm::Module>),
}

pub(crate) struct Layer {
    pub(crate) name: Arc<str>,
    attachment: Attachment,
    code: Code,
}

impl Layer {
    /// Compiling takes a while, so this is for the thread that compiles.
    pub(crate) fn load(host: &Host, attachment: Attachment) -> Result<Arc<Self>> {
        let name = &attachment.info.name[..];
        let missing = |cause| Error::NoSuchPlugin { cause };
        let code = match attachment.module()? {
            None => Code::Native(host.options.natives.get(name).cloned().ok_or_else(|| {
                missing(format!("this program has no native plugin called {name:?}"))
            })?),
            #[cfg(feature = "wasm")]
            Some(bytes) => {
                Code::Wasm(Box::new(crate::wasm::Module::new(&bytes, host.options.memory_bytes)?))
            }
            #[cfg(not(feature = "wasm"))]
            Some(_) => Err(missing(format!(
                "the plugin {name:?} is WebAssembly, and this program was built without the feature \"wasm\""
            )))?,
        };
        Ok(Arc::new(Self { name: name.into(), attachment, code }))
    }

    /// One that was valid when it was attached, perhaps under other limits.
    fn load_stored(host: &Host, attachment: Attachment) -> Result<Arc<Self>> {
        let name = attachment.info.name.clone();
        Self::load(host, attachment).map_err(|error| match error {
            Error::InvalidArgument { cause } => Error::NoSuchPlugin {
                cause: format!("the plugin {name:?} cannot run here: {cause}"),
            },
            other => other,
        })
    }

    pub(crate) async fn run<H: Transact>(
        &self,
        input: Input<'_>,
        session: &mut Session<'_, H>,
    ) -> Result<(), Halt> {
        match &self.code {
            Code::Native(plugin) => Box::pin(native::run(&**plugin, input, session)).await,
            #[cfg(feature = "wasm")]
            Code::Wasm(module) => module.run(input, session).await,
        }
    }

    pub(crate) fn drop_idle(&self) {
        match &self.code {
            Code::Native(_) => {}
            #[cfg(feature = "wasm")]
            Code::Wasm(module) => module.drop_idle(),
        }
    }
}

pub(crate) struct Stack {
    pub(crate) pool: Store,
    /// In the order in which they run.
    pub(crate) layers: Vec<Arc<Layer>>,
    /// Whether a layer was attached with an ordered index.
    pub(crate) needs_order: bool,
    pub(crate) queue: Arc<Queue>,
    /// For short runs, and for long ones.
    pub(crate) seats: [Semaphore; 2],
}

/// What passes from a pool's stack to its next.
#[derive(Default)]
pub(crate) struct Parts {
    pub(crate) layers: Vec<Arc<Layer>>,
    /// Invocations that have begun may yet schedule work.
    pub(crate) queue: Arc<Queue>,
}

impl Stack {
    /// If any layer cannot run, none does: the others may rely on it.
    pub(crate) fn load(
        host: &Host,
        pool: Store,
        attachments: Vec<Attachment>,
        parts: Parts,
    ) -> Result<Self> {
        let Parts { layers, queue } = parts;
        let needs_order = attachments.iter().any(|one| one.info.options.has_ordered_index);
        let load = |attachment| match layers.iter().find(|layer| layer.attachment == attachment) {
            Some(layer) => Ok(layer.clone()),
            None => Layer::load_stored(host, attachment),
        };
        let layers: Vec<_> = attachments.into_iter().map(load).collect::<Result<_>>()?;
        queue.serve_only(layers.iter().map(|layer| layer.name.clone()).collect());
        Ok(Self { pool, layers, needs_order, queue, seats: SEATS.map(Semaphore::new) })
    }
}
