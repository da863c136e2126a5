//! All that a module can reach: its imports, and more memory.

use std::fmt::{self, Display, Formatter};

use udepot_plugin::host::{Call, MODULE, SIGNATURES, Signature};
use wasmi::errors::{HostError, TableError};
use wasmi::{Caller, Engine, FuncType, Linker, Memory, ResourceLimiter, TrapCode, Val, ValType};
use wasmi_core::LimiterError;

use crate::MAX_PLUGIN_BYTES;
use crate::error::Halt;
use crate::memory::Share;

/// What the host's side of a call is charged, so that a loop of calls leaves the caller's thread too.
const CALL_FUEL: u64 = 300;
const SLOW_CALL_FUEL: u64 = 10_000;
pub(super) const BYTES_PER_FUEL: u64 = 8;
const TABLE_ENTRY_BYTES: u64 = 8;
const MAX_TABLES: usize = 16;

/// The host's state for one instance.
pub(super) struct Guest {
    pub(super) memory: Option<Memory>,
    pub(super) share: Share,
    overhead_bytes: u64,
    memory_bytes: u64,
    table_bytes: u64,
    /// The same, before the latest growth.
    earlier_table_bytes: u64,
    /// The call that it is suspended for.
    pub(super) call: Option<Call>,
    /// What `take` copies.
    pub(super) result: Vec<u8>,
    /// Why the host has ended it.
    pub(super) halt: Option<Halt>,
}

/// Ends the engine's run. [`Guest`] says why.
#[derive(Debug)]
struct Suspend;

impl Display for Suspend {
    fn fmt(&self, formatter: &mut Formatter<'_>) -> fmt::Result {
        formatter.write_str("it was suspended")
    }
}

impl HostError for Suspend {}

impl Guest {
    pub(super) fn new(share: Share, overhead_bytes: u64) -> Self {
        let (memory, memory_bytes, table_bytes, call, result, halt) = Default::default();
        Self {
            memory,
            share,
            overhead_bytes,
            memory_bytes,
            table_bytes,
            earlier_table_bytes: 0,
            call,
            result,
            halt,
        }
    }

    /// Sets what `take` copies.
    pub(super) fn offer(&mut self, result: Vec<u8>) -> Result<(), Halt> {
        self.result = result;
        self.account(self.memory_bytes, self.table_bytes)
    }

    fn account(&mut self, memory_bytes: u64, table_bytes: u64) -> Result<(), Halt> {
        self.share
            .grow_to(memory_bytes + table_bytes + self.overhead_bytes + self.result.len() as u64)?;
        (self.memory_bytes, self.table_bytes) = (memory_bytes, table_bytes);
        Ok(())
    }

    /// The guest is not told of a refusal: most languages would abort, and the cause would be lost.
    fn afford(&mut self, memory_bytes: u64, table_bytes: u64) -> Result<bool, LimiterError> {
        self.account(memory_bytes, table_bytes).map(|()| true).map_err(|halt| {
            self.halt = Some(halt);
            LimiterError::ResourceLimiterDeniedAllocation
        })
    }
}

impl ResourceLimiter for Guest {
    fn memory_growing(
        &mut self,
        _: usize,
        desired: usize,
        most: Option<usize>,
    ) -> Result<bool, LimiterError> {
        if most.is_some_and(|most| desired > most) {
            return Ok(false);
        }
        self.afford(desired as u64, self.table_bytes)
    }

    fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        most: Option<usize>,
    ) -> Result<bool, LimiterError> {
        if most.is_some_and(|most| desired > most) {
            return Ok(false);
        }
        let more = (desired - current) as u64 * TABLE_ENTRY_BYTES;
        self.earlier_table_bytes = self.table_bytes;
        self.afford(self.memory_bytes, self.table_bytes + more)
    }

    /// A growth that runs out of fuel is asked for again.
    fn table_grow_failed(&mut self, _: &TableError) -> Result<(), LimiterError> {
        self.table_bytes = self.earlier_table_bytes;
        Ok(())
    }

    fn instances(&self) -> usize {
        1
    }

    fn tables(&self) -> usize {
        MAX_TABLES
    }

    fn memories(&self) -> usize {
        1
    }
}

/// The imports, which are all that a module can reach.
pub(super) fn link(engine: &Engine) -> Linker<Guest> {
    let mut linker = Linker::new(engine);
    for signature in SIGNATURES {
        let strings = std::iter::repeat_n(ValType::I32, 2 * signature.strings);
        let parameters: Vec<_> =
            strings.chain(std::iter::repeat_n(ValType::I64, signature.numbers)).collect();
        let import = move |caller: Caller<'_, Guest>, arguments: &[Val], _: &mut [Val]| {
            suspend(caller, signature, arguments)
        };
        let shape = FuncType::new(parameters, [ValType::I64]);
        linker.func_new(MODULE, signature.name, shape, import).expect("each has its own name");
    }
    linker.func_wrap(MODULE, "take", take).expect("no call has its name");
    linker
}

fn take(mut caller: Caller<'_, Guest>, into: u32) -> Result<(), wasmi::Error> {
    let memory = caller.data().memory.expect("it was instantiated");
    let (memory, guest) = memory.data_and_store_mut(&mut caller);
    let result = std::mem::take(&mut guest.result);
    let place = memory.get_mut(into as usize..).and_then(|rest| rest.get_mut(..result.len()));
    place.ok_or(TrapCode::MemoryOutOfBounds)?.copy_from_slice(&result);
    Ok(())
}

fn suspend(
    mut caller: Caller<'_, Guest>,
    signature: &Signature,
    arguments: &[Val],
) -> Result<(), wasmi::Error> {
    let memory = caller.data().memory.expect("it was instantiated");
    let (memory, guest) = memory.data_and_store_mut(&mut caller);
    let (pairs, rest) = arguments.split_at(2 * signature.strings);
    let (mut strings, mut numbers) = <([Vec<u8>; 2], [u64; 2])>::default();
    for (string, pair) in strings.iter_mut().zip(pairs.as_chunks().0) {
        let [start, bytes] =
            pair.each_ref().map(|one: &Val| one.i32().expect("it was checked") as u32);
        if let Err(halt) = Halt::check("the bytes of an argument", bytes.into(), MAX_PLUGIN_BYTES) {
            guest.halt = Some(halt);
            return Err(wasmi::Error::host(Suspend));
        }
        let place = memory.get(start as usize..).and_then(|rest| rest.get(..bytes as usize));
        *string = place.ok_or(TrapCode::MemoryOutOfBounds)?.to_vec();
    }
    for (number, argument) in numbers.iter_mut().zip(rest) {
        *number = argument.i64().expect("it was checked") as u64;
    }
    let bytes = (strings[0].len() + strings[1].len()) as u64;
    let call = (signature.call)(strings, numbers);
    let is_slow = matches!(call, Call::Find { .. } | Call::Trace { .. });
    let fuel = if is_slow { SLOW_CALL_FUEL } else { CALL_FUEL } + bytes / BYTES_PER_FUEL;
    guest.call = Some(call);
    caller.set_fuel(caller.get_fuel()?.saturating_sub(fuel))?;
    Err(wasmi::Error::host(Suspend))
}
