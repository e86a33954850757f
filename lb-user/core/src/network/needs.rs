//! The settings that devices must have, or traffic is lost.

use std::{collections::BTreeMap, fmt, net::IpAddr, net::Ipv6Addr};

use serde::{Deserialize, Serialize};

use super::{Interface, Kind, Network, Obstacle, Owned};
use crate::config::{Config, Forward};

/// The most multicast groups that are joined on one link. The kernel keeps them in a list.
const MOST_GROUPS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Need {
    pub place: Place,
    pub setting: Setting,
    pub harm: Harm,
    /// The configured interface that would suffer.
    pub interface: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Device(u32),
    /// The peer of `veth`, which is `index` in another namespace and so not Turnout's to set.
    Peer {
        veth: u32,
        namespace: i32,
        index: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Setting {
    On(Feature),
    Off(Feature),
    /// As many as the driver wants for native XDP.
    Queues,
    AllMulticast,
    /// Membership of the group that this address's neighbour solicitations go to, by a proxy entry.
    Solicited(Ipv6Addr),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Feature {
    Gro,
    HardwareGro,
    Lro,
    /// Without it the kernel cuts up segments too.
    TxChecksum,
    StripCTag,
    StripSTag,
    InsertCTag,
    InsertSTag,
}

/// What happens without a setting, gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Harm {
    HiddenTags,
    Unsent,
    Unfinished,
    Merged,
    NoQueues,
    Unheard,
    /// It matters only if another VLAN carries packets for a service's address.
    MixedVlans,
}

/// A device's queues, as `ethtool -l` counts them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Queues {
    pub rx: u32,
    pub tx: u32,
    pub combined: u32,
}

impl Feature {
    /// The kernel's name, and a word that `ethtool -K` takes.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Gro => ("rx-gro", "gro"),
            Self::HardwareGro => ("rx-gro-hw", "rx-gro-hw"),
            Self::Lro => ("rx-lro", "lro"),
            Self::TxChecksum => ("tx-checksum-ip-generic", "tx"),
            Self::StripCTag => ("rx-vlan-hw-parse", "rxvlan"),
            Self::StripSTag => ("rx-vlan-stag-hw-parse", "rx-vlan-stag-hw-parse"),
            Self::InsertCTag => ("tx-vlan-hw-insert", "txvlan"),
            Self::InsertSTag => ("tx-vlan-stag-hw-insert", "tx-vlan-stag-hw-insert"),
        }
    }
}

impl fmt::Display for Harm {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::HiddenTags => "XDP cannot see VLAN tags",
            Self::Unsent => "frames that XDP sends are lost",
            Self::Unfinished => "packets arrive too long, or with unfinished checksums",
            Self::Merged => "segments arrive merged, and too long to forward",
            Self::NoQueues => "the driver lacks the queues for native XDP",
            Self::Unheard => "neighbour solicitations for claimed addresses may not arrive",
            Self::MixedVlans => "frames of other VLANs look untagged",
        })
    }
}

impl Queues {
    /// A veth needs a receive queue for each that its peer sends on. A NIC that is short wants
    /// as many again for XDP to send on.
    pub fn for_xdp(self, most: Self, is_veth: bool) -> Self {
        let half = |now: u32, most: u32| now.min((most / 2).max(1));
        match is_veth {
            true => Self { rx: most.rx, ..self },
            false => Self {
                rx: half(self.rx, most.rx),
                tx: half(self.tx, most.tx),
                combined: half(self.combined, most.combined),
            },
        }
    }
}

impl Network {
    /// Sorted. A setting that several interfaces need is there for each.
    pub fn needs(&self, config: &Config, is_generic: bool) -> Vec<Need> {
        let mut needs = self.multicast_needs(config);
        let rewrites = config.services.iter().any(|service| service.forward != Forward::L2);
        for interface in self.interfaces(&config.interfaces) {
            let lacks_queues = self.obstacles.contains(&Obstacle::FewQueues(interface.device));
            let mut add = |place, setting, harm| {
                needs.push(Need { place, setting, harm, interface: interface.index });
            };
            for device in self.stack(interface.device) {
                let (here, peer) = (Place::Device(device), self.peer(device));
                // Generic XDP turns GRO off on its own device alone.
                if is_generic && device != interface.device {
                    add(here, Setting::Off(Feature::Gro), Harm::Merged);
                }
                if !matches!(self.kind(device), Kind::Hardware | Kind::Veth { .. }) {
                    continue;
                }
                // Most drivers refuse native XDP with these.
                add(here, Setting::Off(Feature::Lro), Harm::Merged);
                add(here, Setting::Off(Feature::HardwareGro), Harm::Merged);
                if lacks_queues && !is_generic {
                    add(here, Setting::Queues, Harm::NoQueues);
                }
                for (strip, insert, harm) in self.tag_offloads(interface) {
                    add(here, Setting::Off(strip), harm);
                    // A veth hands over a frame as it was sent, with the tag beside it.
                    peer.into_iter().for_each(|peer| add(peer, Setting::Off(insert), harm));
                }
                let Some(peer) = peer else { continue };
                if !is_generic {
                    add(peer, Setting::On(Feature::Gro), Harm::Unsent);
                }
                // In generic mode `l2` leaves all that the kernel knows of a packet true.
                if !is_generic || rewrites {
                    add(peer, Setting::Off(Feature::TxChecksum), Harm::Unfinished);
                }
            }
        }
        needs.sort();
        needs
    }

    /// For each kind of tag that may arrive, the offloads that hide it at either end of a link.
    fn tag_offloads(&self, interface: Interface) -> impl Iterator<Item = (Feature, Feature, Harm)> {
        let is_trunk =
            self.links.keys().any(|index| matches!(self.attach_point(*index), (below, Some(_)) if below == interface.device));
        let kinds = [
            (0x8100, Feature::StripCTag, Feature::InsertCTag),
            (0x88a8, Feature::StripSTag, Feature::InsertSTag),
        ];
        kinds.into_iter().filter(move |_| is_trunk).map(move |(protocol, strip, insert)| {
            let is_own = interface.vlan.is_some_and(|vlan| vlan.protocol == protocol);
            (strip, insert, if is_own { Harm::HiddenTags } else { Harm::MixedVlans })
        })
    }

    fn peer(&self, veth: u32) -> Option<Place> {
        match self.kind(veth) {
            Kind::Veth { peer, namespace: None } => Some(Place::Device(peer)),
            Kind::Veth { peer: index, namespace: Some(namespace) } => {
                Some(Place::Peer { veth, namespace, index })
            }
            _ => None,
        }
    }

    /// Joining a group tells snooping switches as well as the NIC, so the shortest runs, which
    /// services' addresses are, get that.
    fn multicast_needs(&self, config: &Config) -> Vec<Need> {
        let mut runs = self.owned(config);
        runs.retain(|run| run.first.is_ipv6());
        runs.sort_by_key(Owned::count);
        let (mut needs, mut counts) = (Vec::new(), BTreeMap::<u32, usize>::new());
        for (run, claim) in runs.into_iter().filter_map(|run| Some((run, run.claim?))) {
            let (place, interface) = (Place::Device(claim.link), claim.link);
            let need = |setting| Need { place, setting, harm: Harm::Unheard, interface };
            let count = counts.entry(claim.link).or_default();
            let was_full = *count > MOST_GROUPS;
            *count += run.count();
            if *count <= MOST_GROUPS {
                needs.extend(run.addresses().filter_map(|address| match address {
                    IpAddr::V6(address) => Some(need(Setting::Solicited(stand_in(address)))),
                    IpAddr::V4(_) => None,
                }));
            } else if !was_full {
                needs.push(need(Setting::AllMulticast));
            }
        }
        needs
    }
}

/// An address of the discard prefix (RFC 6666) in the same group, which goes by the last 24 bits
/// (RFC 4291, 2.7.1). With `proxy_ndp` the kernel answers for a proxy entry, and for the address
/// itself it would do so while another member holds the claim.
fn stand_in(address: Ipv6Addr) -> Ipv6Addr {
    Ipv6Addr::from_bits(0x100 << 112 | address.to_bits() & 0xff_ffff)
}

#[cfg(test)]
mod tests {
    use super::{super::example::*, Feature::*, Setting::*, *};

    fn places(
        network: &Network,
        config: &Config,
        is_generic: bool,
        setting: Setting,
    ) -> Vec<Place> {
        let needs = network.needs(config, is_generic).into_iter();
        needs.filter(|need| need.setting == setting).map(|need| need.place).collect()
    }

    #[test]
    fn tags_stay_in_frames_on_a_trunks_nics() {
        let stripping = |names| places(&host(), &config(names, ""), false, Off(StripCTag));
        assert_eq!(stripping("'bond0.30'"), [5, 6].map(Place::Device));
        assert_eq!(stripping("'lan0'"), [Place::Device(LAN)]);
        assert_eq!(stripping("'lan0.10.5'"), []);
    }

    #[test]
    fn nothing_below_a_generic_attach_point_merges() {
        let config = config("'lan0.10.5'", "");
        assert_eq!(places(&host(), &config, true, Off(Gro)), [LAN, 2].map(Place::Device));
        assert_eq!(places(&host(), &config, true, Off(Lro)), [Place::Device(LAN)]);
    }

    #[test]
    fn a_veths_peer_matters_unless_generic_mode_forwards_by_l2() {
        let (mut network, config) = (host(), config("'lan0'", ""));
        network.links.get_mut(&LAN).unwrap().kind = Kind::Veth { peer: 7, namespace: Some(0) };
        for setting in [On(Gro), Off(TxChecksum)] {
            let peer = Place::Peer { veth: LAN, namespace: 0, index: 7 };
            assert_eq!(places(&network, &config, false, setting), [peer]);
            assert_eq!(places(&network, &config, true, setting), []);
        }
    }

    #[test]
    fn a_large_prefix_takes_all_multicast_and_leaves_services_their_groups() {
        let service = "[service.web]\nlisten = '[fd00:1::80]:80'\nforward = 'full-nat'\n\
                       backends = 'fd00:1::11'\nsource = 'fd00:1::1:0/112'";
        let needs = host().multicast_needs(&config("'lan0'", service));
        let settings: Vec<_> = needs.iter().map(|need| need.setting).collect();
        assert_eq!(settings, [Solicited("100::80".parse().unwrap()), AllMulticast]);
    }

    #[test]
    fn a_nic_gives_up_half_of_its_queues() {
        let combined = |combined| super::Queues { rx: 0, tx: 0, combined };
        assert_eq!(combined(8).for_xdp(combined(8), false), combined(4));
        assert_eq!(combined(2).for_xdp(combined(8), false), combined(2));
    }
}
