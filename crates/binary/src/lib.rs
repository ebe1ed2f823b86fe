//! One executable image: finding it, its symbols, lines, unwind rules and instructions.
