//! Running a WebAssembly module.
//!
//! A run gets one slice of fuel on its caller's thread, which is all that a usual one needs. One that
//! needs more starts over on the plugins' threads, and there takes turns with the others, slice by
//! slice. So a loop holds up no caller.

mod compile;
mod imports;
mod instance;

use udepot_core::extension::Transact;
use udepot_types::sync::Mutex;

use crate::Result;
use crate::error::Halt;
use crate::session::{Deadline, Input, Session};
use compile::Compiled;
pub(crate) use compile::assemble;
use instance::{Instance, Pause};

/// A unit is about one instruction, and a nanosecond.
const SLICE_FUEL: u64 = 200_000;
/// A larger instance takes more than a slice to make.
const QUICK_INSTANCE_BYTES: u64 = 3 << 20;
const MAX_IDLE: usize = 64;
/// An instance that has grown by more is not used again, so a leak never reaches the limit.
const MAX_IDLE_GROWTH_BYTES: u64 = 512 << 10;

pub(crate) struct Module {
    compiled: Compiled,
    /// Instances whose last run returned.
    idle: Mutex<Vec<Instance>>,
}

/// Lets others have the thread.
async fn rest(is_long: bool, deadline: Deadline<'_>) -> Result<(), Halt> {
    if !is_long {
        return Err(Halt::Long);
    }
    tokio::task::yield_now().await;
    deadline.check()
}

impl Module {
    pub(crate) fn new(bytes: &[u8], limit_bytes: u64) -> Result<Self> {
        Ok(Self { compiled: Compiled::new(bytes, limit_bytes)?, idle: Mutex::default() })
    }

    pub(crate) fn drop_idle(&self) {
        drop(std::mem::take(&mut *self.idle.lock()));
    }

    pub(crate) async fn run<H: Transact>(
        &self,
        input: Input<'_>,
        session: &mut Session<'_, H>,
    ) -> Result<(), Halt> {
        let (compiled, memory) = (&self.compiled, &session.deadline.host.memory);
        if input.is_work && !compiled.has_work {
            return Ok(());
        }
        let idle = self.idle.lock().pop();
        let mut instance = match idle {
            Some(instance) => instance,
            None if compiled.instance_bytes > QUICK_INSTANCE_BYTES && !session.is_long => {
                return Err(Halt::Long);
            }
            None => compiled.instantiate(memory)?,
        };
        let mut pause = instance.start(input, SLICE_FUEL)?;
        loop {
            pause = match pause {
                Pause::Finished => break,
                Pause::Call(call, suspended) => {
                    // The engine looks at the fuel only where a block begins.
                    if instance.fuel() == 0 {
                        rest(session.is_long, session.deadline).await?;
                        instance.set_fuel(SLICE_FUEL);
                    }
                    let before = session.transaction.moved_bytes;
                    let reply = session.serve(call).await?;
                    instance.answer(suspended, reply, session.transaction.moved_bytes - before)?
                }
                Pause::Spent(suspended) => {
                    rest(session.is_long, session.deadline).await?;
                    instance.refuel(suspended, SLICE_FUEL)?
                }
            };
        }
        let mut idle = self.idle.lock();
        let is_lean = instance.bytes() <= compiled.instance_bytes + MAX_IDLE_GROWTH_BYTES;
        if is_lean && idle.len() < MAX_IDLE && !memory.is_scarce() {
            idle.push(instance);
        }
        Ok(())
    }
}
