//! A host with one of each kind of link, for tests.

use super::*;
use crate::config::Config;

pub const LAN: u32 = 1;
pub const BOND: u32 = 4;

pub fn tag(id: u16) -> Vlan {
    Vlan { protocol: 0x8100, id }
}

pub fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

/// A link's MAC address is its index, six times.
pub fn host() -> Network {
    let vlan = |id| Kind::Vlan(tag(id));
    let links = [
        ("lan0", Kind::Hardware, None, None),
        ("lan0.10", vlan(10), Some(LAN), None),
        ("lan0.20", vlan(20), Some(LAN), None),
        ("bond0", Kind::Bond, None, None),
        ("port0", Kind::Hardware, None, Some(BOND)),
        ("port1", Kind::Hardware, None, Some(BOND)),
        ("bond0.30", vlan(30), Some(BOND), None),
        ("lan0.10.5", vlan(5), Some(2), None),
        ("br0", Kind::Bridge, None, None),
        ("br0.40", vlan(40), Some(9), None),
    ];
    let links = (1..).zip(links).map(|(index, (name, kind, lower, master))| {
        let subnets = [format!("10.0.{index}.0/24"), format!("fd00:{index}::/64")];
        let subnets = subnets.map(|subnet| subnet.parse().unwrap()).into();
        let (name, mac) = (name.into(), Some([index as u8; 6]));
        (
            index,
            Link {
                name,
                mac,
                mtu: 1500,
                is_up: true,
                kind,
                master,
                lower,
                subnets,
                carrier_changes: 0,
            },
        )
    });
    Network {
        links: links.collect(),
        own_addresses: Arc::new([ip("10.0.1.2"), ip("fd00:1::2")].into()),
        default_gateways: vec![ip("10.0.1.1")],
        ..Network::default()
    }
}

/// `rest` follows the line that names the interfaces. If it is empty, any service will do.
pub fn config(interfaces: &str, rest: &str) -> Config {
    let any = "[service.web]\nlisten = '192.0.2.1:80'\nforward = 'l2'\nbackends = '10.0.1.11'";
    let rest = if rest.is_empty() { any } else { rest };
    crate::config::parse(&format!("interface = {interfaces}\n{rest}")).unwrap()
}
