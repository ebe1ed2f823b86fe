#![no_main]
libfuzzer_sys::fuzz_target!(|input: &[u8]| perfx_fuzz::lists(input));
libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, largest: usize, seed: u32| {
    perfx_fuzz::mutate(data, size, largest, seed, libfuzzer_sys::fuzzer_mutate)
});
