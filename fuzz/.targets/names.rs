#![no_main]
libfuzzer_sys::fuzz_target!(|input: &[u8]| perfx_fuzz::names(input));
