//! A module with its memory, which is suspended for each call and whenever its fuel is spent.

use std::fmt::{self, Display, Formatter};

use udepot_plugin::host::{Call, MODULE, Reply, SIGNATURES, Signature};
use wasmi::errors::HostError;
use wasmi::{
    Caller, Engine, FuncType, Linker, Memory, Module, ResourceLimiter, Store, TrapCode, TypedFunc,
    TypedResumableCall, TypedResumableCallHostTrap, TypedResumableCallOutOfFuel, Val, ValType,
};
use wasmi_core::LimiterError;

use crate::error::{Halt, as_text};
use crate::memory::Share;
use crate::session::Input;
use crate::{MAX_PLUGIN_BYTES, Stop};

/// What the host's side of a call is charged, so that a loop of calls leaves the caller's thread too.
const CALL_FUEL: u64 = 300;
const BYTES_PER_FUEL: u64 = 8;
/// What an instance is charged beside its memory and tables: its own tables, and its usual stack.
const OVERHEAD_BYTES: u64 = 128 << 10;
const TABLE_ENTRY_BYTES: u64 = 8;
const MAX_TABLES: usize = 16;

/// The host's state for one instance.
pub(super) struct Guest {
    memory: Option<Memory>,
    share: Share,
    memory_bytes: u64,
    table_bytes: u64,
    /// The call that it is suspended for.
    call: Option<Call>,
    /// What `take` copies.
    result: Vec<u8>,
    /// Why the host has ended it.
    halt: Option<Halt>,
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
    fn afford(&mut self, memory_bytes: u64, table_bytes: u64) -> Result<bool, LimiterError> {
        // The guest is not told: most languages would abort, and the cause would be lost.
        if let Err(halt) =
            self.share.grow_to(memory_bytes.saturating_add(table_bytes) + OVERHEAD_BYTES)
        {
            self.halt = Some(halt);
            return Err(LimiterError::ResourceLimiterDeniedAllocation);
        }
        (self.memory_bytes, self.table_bytes) = (memory_bytes, table_bytes);
        Ok(true)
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
        self.afford(self.memory_bytes, self.table_bytes + more)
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
    let fuel = CALL_FUEL + (bytes + hidden_bytes(&call)) / BYTES_PER_FUEL;
    guest.call = Some(call);
    caller.set_fuel(caller.get_fuel()?.saturating_sub(fuel))?;
    Err(wasmi::Error::host(Suspend))
}

/// What a call may have the host copy or search beside its arguments and its result.
fn hidden_bytes(call: &Call) -> u64 {
    match *call {
        Call::Create { bytes, .. } | Call::Resize { bytes, .. } => bytes.min(1 << 20),
        Call::Write { offset, .. } => offset.min(1 << 20),
        Call::Find { .. } | Call::Trace { .. } => 64 << 10,
        _ => 0,
    }
}

pub(super) enum Pause {
    Finished,
    Call(Call, TypedResumableCallHostTrap<()>),
    Spent(TypedResumableCallOutOfFuel<()>),
}

type Entry = TypedFunc<(u32, u32), ()>;

pub(super) struct Instance {
    store: Box<Store<Guest>>,
    invoke: Entry,
    work: Option<Entry>,
    first_bytes: u64,
}

fn failure(store: &mut Store<Guest>, error: &wasmi::Error) -> Halt {
    let trap = || Halt::Stopped(Stop::Trap(as_text(error.to_string().as_bytes())));
    store.data_mut().halt.take().unwrap_or_else(trap)
}

impl Instance {
    pub(super) fn new(module: &Module, linker: &Linker<Guest>, share: Share) -> Result<Self, Halt> {
        let (memory, call, result, halt) = Default::default();
        let guest = Guest { memory, share, memory_bytes: 0, table_bytes: 0, call, result, halt };
        let mut store = Box::new(Store::new(module.engine(), guest));
        store.limiter(|guest| guest);
        let instance = linker.instantiate_and_start(&mut *store, module);
        let instance = instance.map_err(|error| failure(&mut store, &error))?;
        store.data_mut().memory = instance.get_memory(&*store, "memory");
        let [invoke, work] =
            ["invoke", "work"].map(|name| instance.get_typed_func(&*store, name).ok());
        let first_bytes = store.data().memory_bytes + store.data().table_bytes;
        Ok(Self { invoke: invoke.expect("it was checked"), work, first_bytes, store })
    }

    pub(super) fn growth_bytes(&self) -> u64 {
        self.store.data().memory_bytes + self.store.data().table_bytes - self.first_bytes
    }

    pub(super) fn set_fuel(&mut self, fuel: u64) {
        self.store.set_fuel(fuel).expect("the engine counts fuel");
    }

    pub(super) fn start(
        &mut self,
        Input { key, request, is_work }: Input<'_>,
        fuel: u64,
    ) -> Result<Pause, Halt> {
        let entry = self.work.filter(|_| is_work).unwrap_or(self.invoke);
        self.store.data_mut().result = [key, request].concat();
        self.set_fuel(fuel);
        let step = entry.call_resumable(&mut *self.store, (key.len() as u32, request.len() as u32));
        self.pause(step)
    }

    pub(super) fn answer(
        &mut self,
        call: TypedResumableCallHostTrap<()>,
        reply: Reply,
    ) -> Result<Pause, Halt> {
        let fuel = self.store.get_fuel().expect("the engine counts fuel");
        self.set_fuel(fuel.saturating_sub(reply.bytes.len() as u64 / BYTES_PER_FUEL));
        self.store.data_mut().result = reply.bytes;
        let step = call.resume(&mut *self.store, &[Val::I64(reply.number)]);
        self.pause(step)
    }

    /// One instruction, such as a long copy, may need more than a slice.
    pub(super) fn refuel(
        &mut self,
        spent: TypedResumableCallOutOfFuel<()>,
        fuel: u64,
    ) -> Result<Pause, Halt> {
        self.set_fuel(fuel.saturating_add(spent.required_fuel()));
        let step = spent.resume(&mut *self.store);
        self.pause(step)
    }

    fn pause(&mut self, step: Result<TypedResumableCall<()>, wasmi::Error>) -> Result<Pause, Halt> {
        match step.map_err(|error| failure(&mut self.store, &error))? {
            TypedResumableCall::Finished(()) => {
                self.store.data_mut().result = Vec::new();
                Ok(Pause::Finished)
            }
            TypedResumableCall::OutOfFuel(spent) => Ok(Pause::Spent(spent)),
            TypedResumableCall::HostTrap(suspended) => match self.store.data_mut().call.take() {
                Some(call) => Ok(Pause::Call(call, suspended)),
                None => Err(failure(&mut self.store, suspended.host_error())),
            },
        }
    }
}
