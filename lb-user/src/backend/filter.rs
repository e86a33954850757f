//! The tc filter that unwraps tunnels. It is attached through netlink, so the kernel keeps it
//! without pins, and a fixed priority and handle find it again.

use std::{mem, net::IpAddr};

use anyhow::{Context, Result};
use aya::{
    Ebpf, EbpfLoader,
    maps::lpm_trie::{Key, LpmTrie},
    programs::{
        Link, SchedClassifier, TcAttachType,
        tc::{self, NlOptions, SchedClassifierLink, TcAttachOptions},
    },
};
use futures_util::TryStreamExt;
use lb_common::unwrap::{TunnelAddress, TunnelKey};
use rtnetlink::{
    Handle,
    packet_route::tc::{TcAttribute, TcFilterBpfOption, TcHandle, TcMessage, TcOption},
};

use super::record::Held;

pub const PRIORITY: u16 = 20;
const HANDLE: tc::TcHandle = tc::TcHandle::new(0, 1);
const PROGRAM: &str = "turnout_unwrap";
const MAP: &str = "TUNNELS";

/// The program with its tunnels, verified but not attached.
pub struct Unwrapper(Ebpf);

impl Unwrapper {
    /// `None` if `held` allows no tunnels.
    pub fn load(held: &Held) -> Result<Option<Self>> {
        let keys = keys(held);
        if keys.is_empty() {
            return Ok(None);
        }
        let unwrapper = Self::with_keys(&keys).context(
            "cannot load the unwrapping program, which needs Linux 6.1 or later and, in a \
             container, CAP_BPF and CAP_NET_ADMIN",
        )?;
        Ok(Some(unwrapper))
    }

    fn with_keys(keys: &[Key<KeyBytes>]) -> Result<Self> {
        let object = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/unwrap"));
        let mut ebpf =
            EbpfLoader::new().map_max_entries(MAP, keys.len().try_into()?).load(object)?;
        let mut tunnels = LpmTrie::try_from(ebpf.map_mut(MAP).context("the map is missing")?)?;
        for key in keys {
            tunnels.insert(key, 0_u8, 0)?;
        }
        let mut unwrapper = Self(ebpf);
        unwrapper.program()?.load()?;
        Ok(unwrapper)
    }

    fn program(&mut self) -> Result<&mut SchedClassifier> {
        Ok(self.0.program_mut(PROGRAM).context("the program is missing")?.try_into()?)
    }
}

type KeyBytes = [u8; size_of::<TunnelKey>()];

fn keys(held: &Held) -> Vec<Key<KeyBytes>> {
    let tunnel_address = |address| match address {
        IpAddr::V4(address) => TunnelAddress::v4(address.octets()),
        IpAddr::V6(address) => TunnelAddress::v6(address.octets()),
    };
    let tunnels = held.iter().flat_map(|(&to, sources)| sources.iter().map(move |from| (to, from)));
    tunnels
        .map(|(to, from)| {
            let key = TunnelKey {
                inner_destination: tunnel_address(to),
                outer_source: tunnel_address(from.network()),
            };
            Key::new(TunnelKey::prefix_len(from.prefix_len()), bytemuck::cast(key))
        })
        .collect()
}

/// What is at [`PRIORITY`].
#[derive(Clone, Copy, PartialEq)]
pub enum Occupant {
    Nobody,
    Unwrapper,
    Stranger,
}

/// An interface's tc ingress hook.
pub struct Ingress<'a> {
    pub netlink: &'a Handle,
    pub name: &'a str,
    pub index: u32,
}

impl Ingress<'_> {
    pub async fn occupant(&self) -> Result<Occupant> {
        let mut filters = self.filters(TcAttachType::Ingress).await?;
        filters.retain(|filter| filter.header.info >> 16 == u32::from(PRIORITY));
        Ok(match filters.as_slice() {
            [] => Occupant::Nobody,
            filters if filters.iter().any(is_unwrapper) => Occupant::Unwrapper,
            _ => Occupant::Stranger,
        })
    }

    pub fn attach(&self, mut unwrapper: Unwrapper, occupant: Occupant) -> Result<()> {
        let program = unwrapper.program()?;
        let link = if occupant == Occupant::Unwrapper {
            program.attach_to_link(self.link()?)
        } else {
            let place = NlOptions { priority: PRIORITY, handle: HANDLE, classid: None };
            let options = TcAttachOptions::Netlink(place);
            program.attach_with_options(self.name, TcAttachType::Ingress, options)
        };
        let link = link.with_context(|| {
            format!("cannot attach a tc filter to {} (is the cls_bpf module there?)", self.name)
        })?;
        // Dropping the link would detach the filter.
        mem::forget(program.take_link(link)?);
        Ok(())
    }

    pub fn detach(&self) -> Result<()> {
        self.link()?.detach().with_context(|| format!("cannot remove {}'s tc filter", self.name))
    }

    fn link(&self) -> Result<SchedClassifierLink> {
        Ok(SchedClassifierLink::attached(self.name, TcAttachType::Ingress, PRIORITY, HANDLE, None)?)
    }

    /// `clsact` or the older `ingress`: either takes the filter.
    pub async fn has_qdisc(&self) -> Result<bool> {
        let qdiscs: Vec<_> = (self.netlink.qdisc().get().execute().try_collect().await)
            .context("cannot list the qdiscs")?;
        Ok(qdiscs.iter().any(|TcMessage { header, .. }| {
            header.index == self.index.cast_signed() && header.parent == TcHandle::INGRESS
        }))
    }

    pub fn add_qdisc(&self) -> Result<()> {
        tc::qdisc_add_clsact(self.name).with_context(|| {
            format!("cannot add a clsact qdisc to {} (is the sch_ingress module there?)", self.name)
        })
    }

    /// Others' filters would go with the qdisc, so it stays for as long as there are any.
    pub async fn remove_qdisc_if_unused(&self) -> Result<()> {
        let is_unused = self.filters(TcAttachType::Ingress).await?.is_empty()
            && self.filters(TcAttachType::Egress).await?.is_empty();
        if is_unused && self.has_qdisc().await? {
            let mut request = self.netlink.qdisc().del(self.index.cast_signed());
            request.message_mut().header.parent = TcHandle::INGRESS;
            let removed = request.execute().await;
            removed.with_context(|| format!("cannot remove {}'s clsact qdisc", self.name))?;
        }
        Ok(())
    }

    async fn filters(&self, direction: TcAttachType) -> Result<Vec<TcMessage>> {
        let request = self.netlink.traffic_filter(self.index.cast_signed()).get();
        let request =
            if direction == TcAttachType::Ingress { request.ingress() } else { request.egress() };
        let filters = request.execute().try_collect().await;
        filters.with_context(|| format!("cannot list {}'s tc filters", self.name))
    }
}

fn is_unwrapper(filter: &TcMessage) -> bool {
    let name = TcOption::Bpf(TcFilterBpfOption::ProgName(PROGRAM.into()));
    let has_name =
        |attribute: &_| matches!(attribute, TcAttribute::Options(all) if all.contains(&name));
    u32::from(filter.header.handle) == u32::from(HANDLE) && filter.attributes.iter().any(has_name)
}
