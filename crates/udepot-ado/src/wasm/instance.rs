//! A module with its memory, which is suspended for each call and whenever its fuel is spent.

use udepot_plugin::host::{Call, Reply};
use wasmi::{
    Linker, Module, Store, TypedFunc, TypedResumableCall, TypedResumableCallHostTrap,
    TypedResumableCallOutOfFuel, Val,
};

use super::imports::{BYTES_PER_FUEL, Guest};
use crate::error::Halt;
use crate::session::Input;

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
}

fn failure(store: &mut Store<Guest>, error: &wasmi::Error) -> Halt {
    let trap = || Halt::trap(error.to_string().as_bytes());
    store.data_mut().halt.take().unwrap_or_else(trap)
}

impl Instance {
    pub(super) fn new(module: &Module, linker: &Linker<Guest>, guest: Guest) -> Result<Self, Halt> {
        let mut store = Box::new(Store::new(module.engine(), guest));
        store.limiter(|guest| guest);
        let instance = linker.instantiate_and_start(&mut *store, module);
        let instance = instance.map_err(|error| failure(&mut store, &error))?;
        store.data_mut().memory = instance.get_memory(&*store, "memory");
        let [invoke, work] =
            ["invoke", "work"].map(|name| instance.get_typed_func(&*store, name).ok());
        Ok(Self { invoke: invoke.expect("it was checked"), work, store })
    }

    /// The most that it has been charged.
    pub(super) fn bytes(&self) -> u64 {
        self.store.data().share.bytes()
    }

    pub(super) fn fuel(&self) -> u64 {
        self.store.get_fuel().expect("the engine counts fuel")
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
        self.store.data_mut().offer([key, request].concat())?;
        self.set_fuel(fuel);
        let step = entry.call_resumable(&mut *self.store, (key.len() as u32, request.len() as u32));
        self.pause(step)
    }

    /// `moved_bytes` is what the host has copied for the call, beside the reply.
    pub(super) fn answer(
        &mut self,
        call: TypedResumableCallHostTrap<()>,
        reply: Reply,
        moved_bytes: u64,
    ) -> Result<Pause, Halt> {
        self.set_fuel(
            self.fuel().saturating_sub((reply.bytes.len() as u64 + moved_bytes) / BYTES_PER_FUEL),
        );
        self.store.data_mut().offer(reply.bytes)?;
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
