//! Tests of one executable image, on programs that they build.

mod dwarf;
mod symbolizer;
mod unwind;
