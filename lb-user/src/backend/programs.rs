//! The tc programs, loaded with what they must know of the held addresses.

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::{Context, Result};
use aya::{
    Ebpf, EbpfLoader,
    maps::{
        HashMap, Map,
        lpm_trie::{Key, LpmTrie},
    },
    programs::SchedClassifier,
};
use ipnet::IpNet;
use lb_common::{
    flow::Family,
    tunnel::Tunnel,
    unwrap::{TunnelAddress, TunnelKey},
};

use super::record::Held;
use crate::host::netlink::tc::{Hook, Identity};

const TUNNELS: &str = "TUNNELS";
const OVERHEADS: &str = "OVERHEADS";

type AddressBytes = [u8; size_of::<TunnelAddress>()];

/// On ingress it unwraps tunnels, and on egress it lowers the MSS.
pub fn identity(hook: Hook) -> Identity {
    let program = match hook {
        Hook::Ingress => "turnout_unwrap",
        Hook::Egress => "turnout_mss",
    };
    Identity { hook, handle: 1, program }
}

/// Verified but not attached.
pub struct Programs(Ebpf);

impl Programs {
    /// `None` if `held` allows no tunnels.
    pub fn load(held: &Held) -> Result<Option<Self>> {
        if held.values().all(BTreeSet::is_empty) {
            return Ok(None);
        }
        let programs = Self::with_tunnels(held).context(
            "cannot load the unwrapping program, which needs Linux 6.1 or later and, in a \
             container, CAP_BPF and CAP_NET_ADMIN",
        )?;
        Ok(Some(programs))
    }

    fn with_tunnels(held: &Held) -> Result<Self> {
        let object = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/unwrap"));
        let ebpf = EbpfLoader::new()
            .map_max_entries(TUNNELS, held.values().map(BTreeSet::len).sum::<usize>().try_into()?)
            .map_max_entries(OVERHEADS, held.len().try_into()?)
            .load(object)?;
        let mut programs = Self(ebpf);
        for (&address, sources) in held {
            programs.allow(tunnel_address(address), sources)?;
        }
        for hook in Hook::BOTH {
            programs.at(hook)?.load()?;
        }
        Ok(programs)
    }

    fn allow(&mut self, service: TunnelAddress, sources: &BTreeSet<IpNet>) -> Result<()> {
        let mut tunnels = LpmTrie::try_from(self.map(TUNNELS)?)?;
        for source in sources {
            let outer_source = tunnel_address(source.network());
            let key: [u8; size_of::<TunnelKey>()] =
                bytemuck::cast(TunnelKey { inner_destination: service, outer_source });
            tunnels.insert(&Key::new(TunnelKey::prefix_len(source.prefix_len()), key), 0_u8, 0)?;
        }
        // A backend is not told which tunnel the balancer uses, and GUE is the longest.
        let overheads =
            sources.iter().map(|source| Tunnel::Gue.overhead(Family::of(source.addr())));
        if let Some(overhead) = overheads.max() {
            let key: AddressBytes = bytemuck::cast(service);
            HashMap::<_, AddressBytes, u16>::try_from(self.map(OVERHEADS)?)?
                .insert(key, overhead, 0)?;
        }
        Ok(())
    }

    fn map(&mut self, name: &str) -> Result<&mut Map> {
        self.0.map_mut(name).context("a map is missing")
    }

    pub fn at(&mut self, hook: Hook) -> Result<&mut SchedClassifier> {
        Ok(self
            .0
            .program_mut(identity(hook).program)
            .context("a program is missing")?
            .try_into()?)
    }
}

fn tunnel_address(address: IpAddr) -> TunnelAddress {
    match address {
        IpAddr::V4(address) => TunnelAddress::v4(address.octets()),
        IpAddr::V6(address) => TunnelAddress::v6(address.octets()),
    }
}
