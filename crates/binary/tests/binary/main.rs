//! Tests of one executable image, on programs that they build.

mod cache;
mod debuginfod;
mod demangle;
mod dwarf;
mod fixtures;
mod instructions;
mod jit;
mod kernel;
mod locate;
mod symbolizer;
mod symbols;
mod unwind;
