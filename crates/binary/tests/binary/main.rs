//! Tests of one executable image, on programs that they build.

mod dwarf;
mod instructions;
mod symbolizer;
mod unwind;
