//! Attaching plugins to a pool.

/// The options of a plugin that is attached. The default asks for no ordered index.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct PluginOptions {
    /// See [`ordered_index`](Self::ordered_index).
    pub has_ordered_index: bool,
}

impl PluginOptions {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps the pool's keys in order in memory, so that plugins can find them by prefix.
    pub fn ordered_index(self, has_ordered_index: bool) -> Self {
        Self { has_ordered_index }
    }
}

/// A plugin that is attached.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PluginInfo {
    /// Its name.
    pub name: String,
    /// The length of its WebAssembly module in the binary format, or 0 if it is native.
    pub module_bytes: u64,
    /// What it was attached with.
    pub options: PluginOptions,
}
