//! Any bytes, as a whole file and as the rest of one.
#![no_main]

mod config;

const START: &[u8] = b"interface = 'lan0'\n[service.web]\nlisten = '192.0.2.1:80'\n\
    forward = 'l2'\nbackends = '10.0.0.1'\n";

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    config::check(bytes);
    config::check(&[START, bytes].concat());
});
