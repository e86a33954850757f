//! Service addresses on `lo`.

use std::net::IpAddr;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use ipnet::IpNet;
use rtnetlink::{
    Handle,
    packet_route::address::{
        AddressAttribute, AddressHeaderFlags, AddressMessage, AddressScope, CacheInfo,
    },
};

/// The same in every network namespace.
const LOOPBACK_INDEX: u32 = 1;
const FOREVER: u32 = u32::MAX;

/// The addresses of all this host's devices.
pub struct HostAddresses(Vec<AddressMessage>);

impl HostAddresses {
    pub async fn read(netlink: &Handle) -> Result<Self> {
        let all = netlink.address().get().execute().try_collect().await;
        all.map(Self).context("cannot list this host's addresses")
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.entries(address).next().is_some()
    }

    pub fn is_on(&self, device: u32, address: IpAddr) -> bool {
        self.entries(address).any(|entry| entry.header.index == device)
    }

    pub fn is_beyond_host_scope(&self, address: IpAddr) -> bool {
        self.entries(address).any(|entry| entry.header.scope != AddressScope::Host)
    }

    /// Takes off `lo` what [`add`] put there, if it still is.
    pub async fn remove(&self, netlink: &Handle, address: IpAddr) -> Result<()> {
        let ours = self.entries(address).find(|entry| {
            entry.header.index == LOOPBACK_INDEX && entry.header.prefix_len == full_length(address)
        });
        let Some(entry) = ours else { return Ok(()) };
        let removed = netlink.address().del(entry.clone()).execute().await;
        removed.with_context(|| format!("cannot remove {address} from lo"))
    }

    fn entries(&self, address: IpAddr) -> impl Iterator<Item = &AddressMessage> {
        self.0.iter().filter(move |entry| local_address(entry) == Some(address))
    }
}

pub async fn add(netlink: &Handle, address: IpAddr) -> Result<()> {
    let mut request = netlink.address().add(LOOPBACK_INDEX, address, full_length(address));
    let message = request.message_mut();
    if address.is_ipv4() {
        message.header.scope = AddressScope::Host;
    } else {
        message.header.flags = AddressHeaderFlags::Nodad;
        // IPv6 has no host scope. A deprecated address, too, is kept from being the source of
        // this host's own connections.
        let mut lifetimes = CacheInfo::default();
        (lifetimes.ifa_preferred, lifetimes.ifa_valid) = (0, FOREVER);
        message.attributes.push(AddressAttribute::CacheInfo(lifetimes));
    }
    request.execute().await.with_context(|| match address {
        IpAddr::V4(_) => format!("cannot add {address} to lo"),
        IpAddr::V6(_) => format!("cannot add {address} to lo (is IPv6 enabled on it?)"),
    })
}

fn full_length(address: IpAddr) -> u8 {
    IpNet::from(address).prefix_len()
}

/// `Address` is the peer's wherever there is also a `Local`.
fn local_address(entry: &AddressMessage) -> Option<IpAddr> {
    entry.attributes.iter().fold(None, |found, attribute| match *attribute {
        AddressAttribute::Local(address) => Some(address),
        AddressAttribute::Address(address) => found.or(Some(address)),
        _ => found,
    })
}
