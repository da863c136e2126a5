//! Running a WebAssembly module.
//!
//! A run gets one slice of fuel on its caller's thread, which is all that a usual one needs. After
//! that it computes on the plugins' threads, slice by slice in turn with others, and comes back only
//! to make a call. So a loop holds up no caller, and dropping the run's future ends it.

mod compile;
mod instance;

use std::sync::Arc;

use parking_lot::Mutex;
use udepot_core::extension::Transact;

use crate::Result;
use crate::error::Halt;
use crate::memory::Memory;
use crate::session::{Input, Session};
use compile::Compiled;
use instance::{Instance, Pause};

/// A unit is about one instruction, and a nanosecond.
const FIRST_SLICE: u64 = 100_000;
const LATER_SLICE: u64 = 500_000;
const MAX_IDLE: usize = 64;
/// An instance that has grown by more is not used again, so a leak never reaches the limit.
const MAX_IDLE_GROWTH_BYTES: u64 = 512 << 10;

pub(crate) struct Module {
    compiled: Compiled,
    /// Instances whose last run returned.
    idle: Mutex<Vec<Instance>>,
}

impl Module {
    pub(crate) fn new(bytes: &[u8], memory: &Arc<Memory>) -> Result<Self> {
        Ok(Self { compiled: Compiled::new(bytes, memory)?, idle: Mutex::default() })
    }

    pub(crate) fn drop_idle(&self) {
        drop(std::mem::take(&mut *self.idle.lock()));
    }

    pub(crate) async fn run<H: Transact>(
        &self,
        input: Input<'_>,
        session: &mut Session<'_, H>,
    ) -> Result<(), Halt> {
        if input.is_work && !self.compiled.has_work {
            return Ok(());
        }
        let host = session.deadline.host;
        let idle = self.idle.lock().pop();
        let mut instance = match idle {
            Some(instance) => instance,
            None => self.compiled.instantiate(&host.memory)?,
        };
        let mut pause = instance.start(input, FIRST_SLICE)?;
        loop {
            pause = match pause {
                Pause::Finished => break,
                Pause::Call(call, suspended) => {
                    instance.answer(suspended, session.serve(call).await?)?
                }
                mut pause @ Pause::Spent(_) => {
                    let computing = host.offload(async move {
                        while let Pause::Spent(suspended) = pause {
                            pause = instance.refuel(suspended, LATER_SLICE)?;
                            tokio::task::yield_now().await;
                        }
                        instance.set_fuel(FIRST_SLICE);
                        Ok::<_, Halt>((instance, pause))
                    });
                    (instance, pause) = session.wait(computing).await???;
                    pause
                }
            };
        }
        let mut idle = self.idle.lock();
        if idle.len() < MAX_IDLE
            && instance.growth_bytes() <= MAX_IDLE_GROWTH_BYTES
            && !host.memory.is_scarce()
        {
            idle.push(instance);
        }
        Ok(())
    }
}
