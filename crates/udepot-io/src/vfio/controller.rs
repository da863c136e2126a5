//! A controller's life: start-up, recovery from trouble, and shutdown.
//!
//! The admin queue's lock comes before those of the channels, and the channels' are taken in order.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use udepot_types::sync::Mutex;

use super::admin::Admin;
use super::channel::{Common, PairChannel, Trouble};
use super::description::Description;
use super::dma::Region;
use super::function::Function;
use crate::Process;
use crate::queue::shared::{Channel, ChannelSet};

/// Each pair locks half a MiB. Threads beyond this number share pairs.
const MAX_PAIRS: usize = 128;
/// The pairs beside one for each core are for maintenance, cleaning and scans.
const SPARE_PAIRS: usize = 3;

#[derive(Clone, Copy)]
pub(super) struct Settings {
    /// With none, the drive must have just one.
    pub(super) namespace: Option<u32>,
    /// How long a command may take.
    pub(super) timeout: Duration,
    /// Whether every write must be durable, because the drive's cache may not outlast this process.
    pub(super) forces_writes: bool,
}

pub(super) struct Controller {
    /// `None` once the drive is shut down or given up.
    admin: Mutex<Option<Admin>>,
    channels: Vec<Mutex<PairChannel>>,
    common: Arc<Common>,
    pub(super) description: Description,
    /// A forked child has a copy of all this, and must leave the drive to its parent.
    process: Process,
}

impl Controller {
    pub(super) fn start(function: Box<dyn Function>, settings: Settings) -> io::Result<Self> {
        let mut admin = Admin::start(function, settings.timeout)?;
        match Self::set_up(&mut admin, settings) {
            Ok((description, common, channels)) => {
                let (admin, process) = (Mutex::new(Some(admin)), Process::current());
                Ok(Self { admin, channels, common, description, process })
            }
            Err(cause) => {
                // A drive that is refused is left as a kernel would leave it.
                _ = admin.registers.shut_down(settings.timeout);
                Err(cause)
            }
        }
    }

    fn set_up(
        admin: &mut Admin,
        settings: Settings,
    ) -> io::Result<(Description, Arc<Common>, Vec<Mutex<PairChannel>>)> {
        let description = Description::read(admin, settings.namespace)?;
        let memory = &crate::arena::arena().ok_or(io::ErrorKind::OutOfMemory)?.memory;
        let (start, len, function) =
            (memory.as_mut_ptr(), memory.len(), &mut *admin.registers.function);
        // SAFETY: a command names only the buffer of its own operation.
        let address = unsafe { function.map(start, len) }?;
        let arena = Region::new(function, (start, len), address)?;
        let (namespace, write_cache) = (description.namespace, Default::default());
        let Settings { timeout, forces_writes, .. } = settings;
        if forces_writes && namespace.has_volatile_cache {
            tracing::warn!(
                "the kernel may power the drive down if this process dies, so every write goes past the \
                 drive's cache: for more speed, load vfio-pci with disable_idle_d3=1"
            );
        }
        let common = Arc::new(Common { namespace, arena, write_cache, timeout, forces_writes });
        let pairs =
            admin.reserve_pairs((crate::usable_cores() + SPARE_PAIRS).min(MAX_PAIRS) as u16)?;
        let channel = |number| PairChannel::new(admin, number, common.clone()).map(Mutex::new);
        let channels = (1..=pairs).map(channel).collect::<io::Result<_>>()?;
        Ok((description, common, channels))
    }

    /// Resets the controller and starts it again. If that fails, the drive is given up.
    fn reset(&self, slot: &mut Option<Admin>, cause: &str) {
        let Some(admin) = slot else { return };
        tracing::warn!("resetting an NVMe drive, since {cause}");
        let mut channels: Vec<_> = self.channels.iter().map(Mutex::lock).collect();
        let mut restart = || {
            admin.registers.disable()?;
            self.common.write_cache.note_reset();
            channels.iter_mut().for_each(|channel| channel.forget(cause));
            admin.enable()?;
            if Description::read(admin, Some(self.description.namespace.id))? != self.description {
                return Err(io::Error::other("the drive or its namespace is not the same"));
            }
            admin.reserve_pairs(channels.len() as u16)?;
            channels.iter().try_for_each(|channel| channel.recreate(admin))
        };
        if let Err(failure) = restart() {
            let cause =
                format!("the drive is given up: {cause}, and after a reset {failure}").into();
            tracing::error!("{cause}");
            *slot = None;
            channels.iter_mut().for_each(|channel| channel.close(&cause));
        }
    }

    /// Waits for what is in flight, shuts the drive down, and lets another process have it.
    pub(super) fn shut_down(&self) {
        if self.process != Process::current() {
            return;
        }
        let (mut slot, mut channels) = loop {
            for (index, channel) in self.channels.iter().enumerate() {
                let is_troubled = channel.lock().turn();
                if is_troubled {
                    self.attend(index);
                }
            }
            let slot = self.admin.lock();
            let channels: Vec<_> = self.channels.iter().map(Mutex::lock).collect();
            if channels.iter().all(|channel| channel.is_idle()) {
                break (slot, channels);
            }
            drop((channels, slot));
            std::thread::yield_now();
        };
        let Some(mut admin) = slot.take() else { return };
        let deleted = channels.iter().try_for_each(|channel| admin.delete(channel.number()));
        if let Err(cause) =
            admin.registers.shut_down(self.description.shutdown_timeout).and(deleted)
        {
            tracing::warn!(%cause, "an NVMe drive did not shut down in good order");
        }
        drop(admin);
        let cause = "the drive has been released".into();
        channels.iter_mut().for_each(|channel| channel.close(&cause));
    }
}

impl ChannelSet for Controller {
    type Channel = PairChannel;

    #[inline]
    fn channels(&self) -> &[Mutex<PairChannel>] {
        &self.channels
    }

    fn attend(&self, channel: usize) {
        let mut slot = self.admin.lock();
        let Some(admin) = &mut *slot else { return };
        // Another thread may have reset the controller meanwhile, which ends every trouble.
        let (pair, trouble) = {
            let mut channel = self.channels[channel].lock();
            (channel.number(), channel.take_trouble())
        };
        let verdict = admin.registers.check_health().and_then(|()| match trouble {
            None | Some(Trouble::Slow) => Ok(()),
            Some(Trouble::Overdue(id)) => {
                tracing::warn!(timeout = ?self.common.timeout, "aborting an NVMe command that is late");
                admin.abort(pair, id)
            }
            Some(Trouble::Stuck) => Err(io::Error::other("a command neither completes nor aborts")),
            Some(Trouble::Garbled) => Err(io::Error::other("it completes commands that it was not sent")),
        });
        if let Err(cause) = verdict {
            self.reset(&mut slot, &cause.to_string());
        }
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        if self.process == Process::current() {
            self.shut_down();
        } else {
            std::mem::forget(self.admin.get_mut().take());
        }
    }
}
