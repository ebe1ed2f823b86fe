//! Draws what [`perfx_profile`] computes.
//!
//! [`report`] prints tables and call trees, and [`script`] prints samples, both in perf's layouts. Names come from
//! recordings and programs that the user may not trust, so each passes through [`text::escape`] on its way out.

pub mod annotate;
pub mod data_types;
pub mod diff;
pub mod export;
pub mod flamegraph;
pub mod header;
pub mod report;
pub mod script;
pub mod source;
pub mod summary;
pub mod text;
pub mod top;
pub mod tui;
