#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| evalctl_fuzz::shell(input));
