//! Where the program is attached for each configured interface, and how frames arrive there.

use std::collections::BTreeSet;

use super::{Kind, Link, Network, Vlan};
use crate::config::{At, Config, ConfigError};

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

/// What only trying shows about an attach point. Once the picture has it, another try may work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Obstacle {
    /// Its driver strips tags for good, or it is a bond that cannot have native XDP.
    #[error("XDP cannot see VLAN tags there, so each VLAN is served from its own device")]
    HiddenTags(u32),
    #[error("the driver wants other numbers of queues for native XDP")]
    FewQueues(u32),
}

impl Obstacle {
    pub fn device(self) -> u32 {
        let (Self::HiddenTags(device) | Self::FewQueues(device)) = self;
        device
    }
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
                if matches!(self.kind(lower), Kind::Hardware | Kind::Veth { .. } | Kind::Bond)
                    && !self.obstacles.contains(&Obstacle::HiddenTags(lower)) =>
            {
                (lower, Some(vlan))
            }
            _ => (index, None),
        }
    }

    pub fn attach_points(&self, config: &Config) -> BTreeSet<u32> {
        self.interfaces(&config.interfaces).map(|interface| interface.device).collect()
    }

    /// Refuses a VLAN whose frames the program would already meet further down, without their tag.
    pub fn check_attach_points(&self, config: &Config) -> Result<(), ConfigError> {
        let points = self.attach_points(config);
        for name in &config.interfaces {
            if let Some((index, &Link { kind: Kind::Vlan(_), lower: Some(lower), .. })) =
                self.link_named(name)
                && points.contains(&index)
                && points.contains(&lower)
            {
                let (vlan, lower) = (&name.value, self.name(lower));
                let message = format!(
                    "on {lower}, XDP cannot tell the frames of {vlan} from untagged ones; name \
                     only one of the two"
                );
                return Err(ConfigError::at(&name.location, message));
            }
        }
        Ok(())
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
    fn a_vlan_on_a_device_that_hides_tags_is_served_alone() {
        let mut network = host();
        let both = config("['bond0', 'bond0.30']", "");
        assert_eq!(network.check_attach_points(&both), Ok(()));
        network.obstacles.insert(Obstacle::HiddenTags(BOND));
        assert_eq!(network.attach_point(7), (7, None));
        let error = network.check_attach_points(&both).unwrap_err().to_string();
        assert!(error.ends_with("name only one of the two"), "{error}");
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
