//! From a module's bytes to something that can run, or to the reason why not.

use std::borrow::Cow;
use std::sync::Arc;

use udepot_plugin::host::{MODULE, SIGNATURES};
use wasmi::{CompilationMode, Config, Engine, ExternType, FuncType, Linker, Module, ValType};
use wasmparser::{Parser, Payload, Validator, WasmFeatures};

use super::imports::{Guest, link};
use super::instance::Instance;
use crate::error::{Halt, as_text};
use crate::memory::Memory;
use crate::{Error, Result};

const MAX_CALL_DEPTH: usize = 4096;
/// The engine charges a block's fuel on entry, so what follows a call runs with no look at the fuel
/// as the calls return. This bounds that: the depth, times the largest function.
const MAX_STACKED_CODE_BYTES: usize = 64 << 20;
const MAX_STACK_BYTES: usize = 512 << 10;
/// All that a module may use. The engine's own set follows its cargo features, which an application
/// can add to, and a stored module must run in every program. With multiple values, each branch would
/// compile to that many copies.
const FEATURES: WasmFeatures = WasmFeatures::WASM2
    .difference(WasmFeatures::MULTI_VALUE.union(WasmFeatures::SIMD))
    .union(WasmFeatures::TAIL_CALL.union(WasmFeatures::EXTENDED_CONST));

pub(super) struct Compiled {
    module: Module,
    linker: Linker<Guest>,
    overhead_bytes: u64,
    /// What a new instance is charged.
    pub(super) instance_bytes: u64,
    pub(super) has_work: bool,
}

fn invalid(cause: impl ToString) -> Error {
    Error::invalid(format!("the module is not valid: {}", as_text(cause.to_string().as_bytes())))
}

/// From the binary format or the text format to the first.
pub(crate) fn assemble(module: &[u8]) -> Result<Cow<'_, [u8]>> {
    // Editors on Windows start text with a byte order mark.
    wat::parse_bytes(module.strip_prefix("\u{feff}".as_bytes()).unwrap_or(module)).map_err(invalid)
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

fn call_depth(binary: &[u8]) -> usize {
    let bytes = |section| match section {
        Payload::CodeSectionEntry(body) => body.range().len(),
        _ => 0,
    };
    let largest = Parser::new(0).parse_all(binary).map_while(Result::ok).map(bytes).max();
    MAX_CALL_DEPTH.min(MAX_STACKED_CODE_BYTES / largest.unwrap_or(0).max(1))
}

fn engine(call_depth: usize) -> Engine {
    let mut config = Config::default();
    config
        .consume_fuel(true)
        .compilation_mode(CompilationMode::Eager)
        .ignore_custom_sections(true)
        .set_max_recursion_depth(call_depth)
        .set_max_stack_height(MAX_STACK_BYTES)
        // It would run outside any transaction and any limit.
        .allow_start_fn(false);
    Engine::new(&config)
}

/// What each instance of a valid module takes beside its memory and its tables.
fn overhead_bytes(binary: &[u8]) -> u64 {
    let bytes = |section| match section {
        Payload::ImportSection(imports) => 128 * u64::from(imports.count()),
        Payload::FunctionSection(functions) => 64 * u64::from(functions.count()),
        Payload::GlobalSection(globals) => 64 * u64::from(globals.count()),
        Payload::ExportSection(exports) => {
            128 * u64::from(exports.count()) + exports.range().len() as u64
        }
        Payload::DataSection(segments) => 64 * u64::from(segments.count()),
        Payload::ElementSection(segments) => {
            64 * u64::from(segments.count()) + 8 * segments.range().len() as u64
        }
        _ => 0,
    };
    MAX_STACK_BYTES as u64
        + Parser::new(0).parse_all(binary).map_while(Result::ok).map(bytes).sum::<u64>()
}

impl Compiled {
    pub(super) fn new(binary: &[u8], limit_bytes: u64) -> Result<Self> {
        Validator::new_with_features(FEATURES).validate_all(binary).map_err(invalid)?;
        let engine = engine(call_depth(binary));
        let module = Module::new(&engine, binary).map_err(invalid)?;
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
        let (has_work, overhead_bytes) = (has_entry(&module, "work")?, overhead_bytes(binary));
        let compiled =
            Self { linker: link(&engine), module, overhead_bytes, instance_bytes: 0, has_work };
        // With memory of its own, the verdict does not depend on what else runs.
        match compiled.instantiate(&Memory::new(limit_bytes, u64::MAX)) {
            Ok(instance) => Ok(Self { instance_bytes: instance.bytes(), ..compiled }),
            Err(Halt::Stopped(cause)) => Err(invalid(cause)),
            Err(other) => unreachable!("no code has run, and yet {other:?}"),
        }
    }

    pub(super) fn instantiate(&self, memory: &Arc<Memory>) -> Result<Instance, Halt> {
        Instance::new(&self.module, &self.linker, Guest::new(memory.share(), self.overhead_bytes))
    }
}
