#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    rbolt_fuzz::elf(bytes);
});
