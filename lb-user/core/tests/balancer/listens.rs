//! The directory finds every listen, and nothing else, up to the limit.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use fastrand::Rng;
use lb_common::flow::Segment;
use lb_core::config::{Listen, Protocol};

use crate::rig::{Rig, Tuple};

const SERVICES: usize = 8;

fn backend(service: usize) -> IpAddr {
    [10, 0, 0, service as u8 + 1].into()
}

/// Listens on even ports, so that the odd ones around them are free.
fn listens(count: usize, per_address: usize, random: &mut Rng) -> Vec<Listen> {
    let listen = |nth: usize| {
        let host = (nth / per_address) as u32;
        let address = match host % 2 {
            0 => Ipv4Addr::from(0xc612_0001 + host).into(),
            _ => Ipv6Addr::from(0x2001_0db8 << 96 | u128::from(host) << (host % 96) | 1).into(),
        };
        let protocol = if nth.is_multiple_of(2) { Protocol::Tcp } else { Protocol::Udp };
        let first_port = 2 + (nth % per_address / 2) as u16 * 6;
        let is_range = per_address > 1000 || random.bool();
        Listen { address, protocol, first_port, last_port: first_port + 2 * u16::from(is_range) }
    };
    let mut listens: Vec<_> = (0..count).map(listen).collect();
    listens.sort_by_key(|listen| (listen.address, listen.protocol, listen.first_port));
    listens.dedup_by_key(|listen| (listen.address, listen.protocol, listen.first_port));
    listens
}

#[test]
fn every_listen_leads_to_its_service_and_no_other_port_does() {
    let mut random = Rng::with_seed(1);
    for (count, per_address) in [(8, 1), (30, 3), (64, 2), (500, 1), (16_384, 1), (16_384, 16_384)]
    {
        let listens = listens(count, per_address, &mut random);
        let service = |nth| {
            let own = listens.iter().skip(nth).step_by(SERVICES);
            let own: String = own.map(|listen| format!("'{listen}',")).collect();
            let backend = backend(nth);
            format!(
                "[service.s{nth}]\nlisten = [{own}]\nforward = 'ipip'\nbackends = '{backend}'\ntable_size = 7\n"
            )
        };
        let rig =
            Rig::new(&format!("max_flows = 8\n{}", (0..SERVICES).map(service).collect::<String>()));

        for (nth, listen) in listens.iter().enumerate() {
            for port in listen.first_port - 1..=listen.last_port + 1 {
                let service = SocketAddr::new(listen.address, port);
                let tuple = Tuple { client: service, service, protocol: listen.protocol };
                let expected = listen.ports().contains(&port).then(|| backend(nth % SERVICES));
                assert_eq!(rig.send(tuple, Segment::Data), expected, "{tuple:?} of {count}");
            }
        }
    }
}
