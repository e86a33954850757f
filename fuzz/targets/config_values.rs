//! Any text in place of each value that has a syntax of its own.
#![no_main]

mod config;

/// The values lie between backticks.
const FILE: &str = "\
interface = '`lan0`'
max_flows = `1024`
[service.'`web`']
listen = ['`192.0.2.1:80`', '192.0.2.`2:443/udp`', '[2001:db8::`1]:80-90`', '192.0.2.3:`*`']
forward = '`full-nat`'
backends = [
    { address = '`10.0.0.1`', id = '`0x0a`', name = '`one`' },
    { address = '10.0.0.2`:8080`', id = `2`, weight = `3` },
    { address = '[fd00::`3]:80`', id = 3 },
]
quic_lb = { id_length = `3` }
source = ['`10.1.0.0/24`', 'fd00:1::`/120`']
table_size = `257`
idle_timeout = { tcp = '`15m`', udp = '`30s`' }
drain_timeout = '`1h`'
check = { type = '`http`', interval = '`1s`', path = '/``', host = '`a`', status = `'200-299'` }
";

libfuzzer_sys::fuzz_target!(init: {
    lb_core::config::parse(&FILE.replace('`', "")).unwrap();
}, |bytes: &[u8]| {
    let Some((which, value)) = bytes.split_first() else { return };
    let mut parts = Vec::from_iter(FILE.split('`').map(str::as_bytes));
    let values = parts.len() / 2;
    parts[usize::from(*which) % values * 2 + 1] = value;
    config::check(&parts.concat());
});
