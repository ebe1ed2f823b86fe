//! What the commands that read a recording share: groups of options, and the settings that each fills.

mod browse;
mod call_graph;
mod code;
mod draft;
mod filter;
mod input;
mod modes;
mod symbols;
mod table;
mod times;

pub use browse::{Browsing, Interface};
pub use code::CodeOptions;
pub use draft::Draft;
pub use filter::{FilterOptions, NameList};
pub use input::{HeaderOptions, Input, Opened, Recording};
pub use symbols::SymbolOptions;
pub use table::{MEMORY_KEYS, TableOptions};
