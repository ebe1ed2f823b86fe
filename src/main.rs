//! The command line of perfx.

fn main() {}
