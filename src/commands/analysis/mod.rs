//! What the commands that read a recording share: groups of options, the settings that each fills, and the reading.

mod browse;
pub mod build_ids;
mod call_graph;
mod code;
mod columns;
mod events;
mod filter;
mod header;
mod input;
mod modes;
mod recording;
mod sources;
mod symbols;
mod table;
mod times;

pub use browse::{Browsing, Interface};
pub use code::CodeOptions;
pub use filter::{FilterOptions, NameList};
pub use header::HeaderOptions;
pub use input::{Input, Opened};
pub use recording::Recording;
pub use sources::{Folded, NO_SAMPLES, Needed, SourceOptions, Sources};
pub use symbols::SymbolOptions;
pub use table::{MEMORY_KEYS, TableOptions};

/// Why the options for Intel PT, CoreSight and SPE are refused.
pub const NO_TRACES: &str = "hardware traces are not decoded";
