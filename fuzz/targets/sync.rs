//! Whatever a peer sends is read or refused, and a balancer that follows it stays whole.
#![no_main]

mod nat_table;

use std::sync::Arc;

use bytemuck::Zeroable;
use lb_core::{
    config,
    flows::Sweep,
    image,
    simulate::{Offline, World},
    state::{Blueprint, Scope},
    sync::{
        Exchange, Store,
        wire::{Message, Request, Wire},
    },
};

/// It is its own key.
const FILE: &str = "interface = 'lan0'
max_flows = 16
sync = { listen = '0.0.0.0', key_file = 'turnout.toml', peers = [] }
[service.a]
listen = ['192.0.2.1:80', '192.0.2.1:80/udp']
forward = 'ipip'
table_size = 7
backends = ['10.0.0.1', '10.0.0.2']
[service.b]
listen = '192.0.2.1:81'
forward = 'dnat'
sticky = '1m'
table_size = 7
backends = '10.0.0.1'";

// Each message follows a byte with its length.
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let blueprint = Arc::new(Blueprint::new(config::parse(FILE).unwrap(), None));
    let nat = nat_table::NatTable::for_config(&blueprint.config);
    let peer = ([10, 9, 0, 1], 7400).into();
    let mut host = Offline::start(&blueprint, World::default(), Zeroable::zeroed());
    let mut exchange = Exchange::new(0, &host.balancer, true, host.world.moment());
    exchange.set_peers(&[peer].into(), true);
    exchange.connected(peer);

    // What a peer like itself would say first, so that the rest has lanes to name.
    let mut prelude = None;
    let mut rest = bytes;
    while let Some((message, after)) =
        rest.split_first().and_then(|(length, rest)| rest.split_at_checked((*length).into()))
    {
        rest = after;
        host.world.now += 1;
        let (world, now) = (&host.world, host.world.moment());
        let tables = nat.tables(world);
        let header = image::header(host.memory.bytes()).unwrap();
        let store = Store { tables, header, clocks: world, counts: world };
        prelude.get_or_insert_with(|| {
            exchange.subscribe(0, &store);
            while let Some(message) = exchange.next_message(0, &store) {
                exchange.receive(peer, message, &store);
            }
        });

        if let Ok(request) = Request::decode(message) {
            assert_eq!(Request::decode(&request.encode()).unwrap(), request);
            exchange.hear(0, &request);
        }
        if let Ok(message) = Message::decode(message) {
            assert_eq!(Message::decode(&message.encode()).unwrap(), message);
            exchange.receive(peer, message, &store);
        }
        exchange.collect(&store);
        while exchange.next_request(peer, now).is_some()
            || exchange.next_message(0, &store).is_some()
        {}
        Sweep::new(&host.balancer).run(&host.balancer, tables, 0..tables.lines());
        if let Some(news) = exchange.news(now) {
            host.commit(host.stepped(&host.balancer.follow_peers(&news, now), Scope::Deadlines));
            exchange.follow(&host.balancer, now);
            image::adopt(host.memory.bytes()).expect("the next controller can read it");
        }
    }
});
