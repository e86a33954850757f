//! The control socket's requests that carry more than a name are answered or refused.
#![no_main]

mod nat_table;

use std::sync::Arc;

use bytemuck::Zeroable;
use lb_core::{
    config,
    explain::{Scene, Unexplained},
    image,
    simulate::{Offline, World},
    state::{Blueprint, Scope},
};

const FILE: &str = "interface = 'lan0'
max_flows = 16
[service.web]
listen = ['192.0.2.1:80-90', '[2001:db8::1]:*']
forward = 'gue'
scheduler = 'least-conn'
sticky = '1m'
table_size = 7
backends = ['10.0.0.1', { address = 'fd00::2', name = 'two' }]
[service.keys]
listen = '192.0.2.1:53/udp'
forward = 'full-nat'
hash = { offset = 2, until = ':' }
table_size = 7
backends = ['10.0.0.1:53', '10.0.0.2']
[service.quic]
listen = '192.0.2.1:443/udp'
forward = 'l2'
quic_lb = { id_length = 2 }
table_size = 7
backends = [{ address = '10.0.0.1', id = 1 }, { address = '10.0.0.2', id = 2 }]";

// What follows the first line is the payload to explain.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
    let (json, payload) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    if serde_json::from_slice::<serde_json::Value>(json).is_err() {
        return;
    }
    let blueprint = Arc::new(Blueprint::new(config::parse(FILE).unwrap(), None));
    let nat = nat_table::NatTable::for_config(&blueprint.config);
    let mut host = Offline::start(&blueprint, World::default(), Zeroable::zeroed());
    let (balancer, world, tables) = (&host.balancer, &host.world, nat.tables(&host.world));

    if let Ok(question) = serde_json::from_slice(json) {
        let question = lb_core::explain::Question { payload: payload.into(), ..question };
        let (network, image) = (&world.network, host.memory.bytes());
        let scene = Scene { balancer, network, image, tables, board: world, has_lease: true };
        assert!(!matches!(scene.explain(&question), Err(Unexplained::Damaged)));
    }
    if let Ok(filter) = serde_json::from_slice(json) {
        assert!(tables.list(balancer, &filter).map_or(true, |list| list.total == 0));
    }
    if let Ok(selection) = serde_json::from_slice(json)
        && let Ok(backends) = balancer.select(&selection, true)
    {
        let drained = balancer.with_drained(&backends, true, world.moment());
        host.commit(host.stepped(&drained, Scope::Deadlines));
        assert_eq!(host.balancer.drains(), backends);
        image::adopt(host.memory.bytes()).expect("the next controller can read it");
    }
});
