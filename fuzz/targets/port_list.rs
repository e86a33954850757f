//! A list of ports in the kernel's form reads back as it is written.
#![no_main]

use lb_core::network::port_list;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Some(ports) = port_list::parse(text) {
        assert_eq!(port_list::parse(&port_list::format(&ports)), Some(ports));
    }
});
