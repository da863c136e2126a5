//! From a module's bytes to something that can run, or to the reason why not.

use std::sync::Arc;

use udepot_plugin::host::{MODULE, SIGNATURES};
use wasmi::{CompilationMode, Config, Engine, ExternType, FuncType, Linker, Module, ValType};

use super::instance::{Guest, Instance, link};
use crate::error::{Halt, as_text};
use crate::memory::Memory;
use crate::{Error, Result};

const MAX_CALL_DEPTH: usize = 4096;
const MAX_STACK_BYTES: usize = 1 << 20;

pub(super) struct Compiled {
    module: Module,
    linker: Linker<Guest>,
    pub(super) has_work: bool,
}

fn invalid(cause: impl ToString) -> Error {
    Error::invalid(format!("the module is not valid: {}", as_text(cause.to_string().as_bytes())))
}

/// Whether the module exports a function of this name, which must then have the right type.
fn has_entry(module: &Module, name: &str) -> Result<bool> {
    match module.get_export(name) {
        None => Ok(false),
        Some(ExternType::Func(its)) if its == FuncType::new([ValType::I32; 2], []) => Ok(true),
        Some(_) => {
            Err(invalid(format!("its {name:?} must be a function of two i32, with no result")))
        }
    }
}

impl Compiled {
    /// It takes the binary format and the text format.
    pub(super) fn new(bytes: &[u8], memory: &Arc<Memory>) -> Result<Self> {
        let mut config = Config::default();
        config
            .consume_fuel(true)
            .compilation_mode(CompilationMode::Eager)
            // It would run outside any transaction and any limit.
            .allow_start_fn(false)
            .wasm_multi_memory(false)
            .ignore_custom_sections(true)
            .set_max_recursion_depth(MAX_CALL_DEPTH)
            .set_max_stack_height(MAX_STACK_BYTES);
        let engine = Engine::new(&config);
        // Editors on Windows start text with a byte order mark.
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let module = Module::new(&engine, bytes).map_err(invalid)?;
        for import in module.imports() {
            let (from, name) = (import.module(), import.name());
            if from != MODULE || name != "take" && SIGNATURES.iter().all(|call| call.name != name) {
                return Err(invalid(format!(
                    "it imports {name:?} from {from:?}, and may import only the calls of {MODULE:?}"
                )));
            }
        }
        if !matches!(module.get_export("memory"), Some(ExternType::Memory(_))) {
            return Err(invalid("it exports no \"memory\""));
        }
        if !has_entry(&module, "invoke")? {
            return Err(invalid("it exports no \"invoke\""));
        }
        let compiled =
            Self { has_work: has_entry(&module, "work")?, linker: link(&engine), module };
        match compiled.instantiate(memory) {
            // Others' memory says nothing about this module.
            Ok(_) | Err(Halt::Error(Error::Overloaded { .. })) => Ok(compiled),
            Err(Halt::Stopped(cause)) => Err(invalid(cause)),
            Err(other) => unreachable!("no code has run, and yet {other:?}"),
        }
    }

    pub(super) fn instantiate(&self, memory: &Arc<Memory>) -> Result<Instance, Halt> {
        Instance::new(&self.module, &self.linker, memory.share())
    }
}
