//! Where the program is attached for each configured interface, and how frames arrive there.

use std::collections::BTreeSet;

use super::{Kind, Link, Network, Vlan};
use crate::config::{At, Config};

/// A configured interface that exists.
#[derive(Clone, Copy)]
pub struct Interface<'a> {
    pub index: u32,
    pub link: &'a Link,
    /// Its attach point.
    pub device: u32,
    /// The tag that its frames carry there.
    pub vlan: Option<Vlan>,
}

/// Frames that XDP sees on `device` with this tag belong to the configured interface `link`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Inlet {
    pub device: u32,
    pub vlan: Option<Vlan>,
    pub link: u32,
}

impl Network {
    pub fn interfaces(&self, names: &[At<String>]) -> impl Iterator<Item = Interface<'_>> {
        names.iter().filter_map(|name| self.link_named(name)).map(|(index, link)| {
            let (device, vlan) = self.attach_point(index);
            Interface { index, link, device, vlan }
        })
    }

    /// A VLAN is served from the device below it, where XDP can be native. That takes a device
    /// that gets frames first: the kernel takes the tag out before it hands one to another.
    pub fn attach_point(&self, index: u32) -> (u32, Option<Vlan>) {
        match self.links.get(&index) {
            Some(&Link { kind: Kind::Vlan(vlan), lower: Some(lower), .. })
                if matches!(self.kind(lower), Kind::Hardware | Kind::Veth { .. } | Kind::Bond) =>
            {
                (lower, Some(vlan))
            }
            _ => (index, None),
        }
    }

    pub fn attach_points(&self, config: &Config) -> BTreeSet<u32> {
        self.interfaces(&config.interfaces).map(|interface| interface.device).collect()
    }

    /// Sorted. In native mode a bond's frames are reported as its ports'.
    pub fn inlets(&self, config: &Config) -> Vec<Inlet> {
        let mut inlets = Vec::new();
        for Interface { index, device, vlan, .. } in self.interfaces(&config.interfaces) {
            let ports = self.ports(device).filter(|_| self.kind(device) == Kind::Bond);
            inlets.extend(ports.chain([device]).map(|device| Inlet { device, vlan, link: index }));
        }
        inlets.sort();
        inlets
    }

    pub fn kind(&self, index: u32) -> Kind {
        self.links.get(&index).map_or(Kind::Virtual, |link| link.kind)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::example::*, *};

    #[test]
    fn a_vlan_is_served_from_below_where_its_tag_can_be_seen() {
        let network = host();
        let point = |name| network.attach_point(network.link_named(name).unwrap().0);
        assert_eq!(point("lan0"), (LAN, None));
        assert_eq!(point("lan0.10"), (LAN, Some(tag(10))));
        assert_eq!(point("bond0.30"), (BOND, Some(tag(30))));
        assert_eq!(point("lan0.10.5"), (8, None));
        assert_eq!(point("br0.40"), (10, None));
    }

    #[test]
    fn a_bonds_ports_are_inlets() {
        let inlets = host().inlets(&config("['bond0.30', 'lan0']", ""));
        let tagged = |device| Inlet { device, vlan: Some(tag(30)), link: 7 };
        let plain = Inlet { device: LAN, vlan: None, link: LAN };
        assert_eq!(inlets, [plain, tagged(BOND), tagged(5), tagged(6)]);
    }

    #[test]
    fn naming_a_port_is_refused_with_its_master() {
        let error = host().check_host(&config("'port0'", "")).unwrap_err().to_string();
        assert!(
            error.ends_with("port of the bond bond0; name \"bond0\", or a VLAN on it"),
            "{error}"
        );
    }
}
