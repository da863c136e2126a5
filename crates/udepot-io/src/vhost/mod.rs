//! The back end for a vhost-user-blk target, such as SPDK's: polled queues in shared memory, with
//! no kernel on the way to the drive. The target reads and writes our buffers in place.

mod channel;
mod claim;
mod memory;
mod session;

use std::io;
use std::path::Path;
use std::sync::Arc;

use udepot_types::sync::Mutex;

use crate::device::{Abilities, Access, Medium, unsuitable};
use crate::os::MAX_ALIGNMENT;
use crate::queue::Queue;
use crate::queue::shared::{ChannelSet, Client};
use crate::{Backend, Doorbell};
use channel::TargetQueue;
use claim::Claim;
use session::{Offer, Session};

pub(crate) struct VhostMedium(Arc<Target>);

struct Target {
    offer: Offer,
    /// They are dropped before the session, as they must be.
    channels: Vec<Mutex<TargetQueue>>,
    session: Mutex<Option<(Session, Claim)>>,
}

impl ChannelSet for Target {
    type Channel = TargetQueue;

    fn channels(&self) -> &[Mutex<TargetQueue>] {
        &self.channels
    }
}

impl VhostMedium {
    pub(crate) fn connect(path: &Path, access: Access) -> io::Result<Self> {
        let text = path.to_str().ok_or_else(|| unsuitable("a target's path must be UTF-8"))?;
        let claim = Claim::new(path)?;
        let (session, offer, queues) = Session::start(text.to_owned(), access.writes())?;
        let channel = |queue| TargetQueue::new(queue, offer, session.pulse.clone()).map(Mutex::new);
        let channels = queues.into_iter().map(channel).collect::<io::Result<_>>()?;
        let target = Target { offer, channels, session: Mutex::new(Some((session, claim))) };
        let sector_bytes = offer.sector_bytes;
        if !sector_bytes.is_power_of_two() || !(512..=MAX_ALIGNMENT).contains(&sector_bytes) {
            return Err(unsuitable(format!(
                "its sectors have {sector_bytes} bytes, not 512 to 4096"
            )));
        }
        Ok(Self(Arc::new(target)))
    }
}

impl Medium for VhostMedium {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.offer.size_bytes)
    }

    fn abilities(&self) -> Abilities {
        Abilities {
            block_bytes: self.0.offer.block_bytes.max(self.0.offer.sector_bytes),
            // virtio-blk has only the flush.
            has_durable_writes: false,
            discards: self.0.offer.max_discard_bytes > 0,
            is_polled: true,
            ..Abilities::raw(self.0.offer.sector_bytes)
        }
    }

    fn backend(&self) -> Backend {
        Backend::Spdk
    }

    fn read_blocking(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        Client::join(&self.0).read_blocking(offset, into)
    }

    fn release(&self) {
        self.0.channels.iter().for_each(|channel| channel.lock().drain_and_close());
        self.0.session.lock().take();
    }

    fn queue(&self, _: &Doorbell) -> io::Result<Box<dyn Queue>> {
        Ok(Box::new(Client::join(&self.0)))
    }
}
