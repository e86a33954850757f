//! Reads and writes one setting of one device.

use std::net::Ipv6Addr;

use anyhow::{Result, bail};
use lb_core::network::{Queues, Setting};
use rtnetlink::{
    packet_core::NLM_F_CREATE,
    packet_route::{
        AddressFamily,
        RouteNetlinkMessage::{DelNeighbour, GetLink, GetNeighbour, NewNeighbour, SetLink},
        link::{LinkFlags, LinkHeader, LinkMessage},
        neighbour::{NeighbourAddress, NeighbourAttribute, NeighbourFlags, NeighbourMessage},
    },
};
use serde::{Deserialize, Serialize};

use super::ethtool;
use crate::host::netlink::request;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Value {
    Flag(bool),
    Queues(Queues),
}

pub struct Reading {
    pub now: Value,
    pub wanted: Value,
    /// The driver offers no choice.
    pub is_fixed: bool,
}

impl Reading {
    pub fn is_right(&self) -> bool {
        self.now == self.wanted
    }
}

pub fn read(device: u32, setting: Setting, is_veth: bool) -> Result<Reading> {
    let flag = |now, wanted, is_fixed| Reading {
        now: Value::Flag(now),
        wanted: Value::Flag(wanted),
        is_fixed,
    };
    Ok(match setting {
        Setting::On(feature) | Setting::Off(feature) => {
            let state = ethtool::feature(device, feature)?;
            let (is_on, is_fixed) = state.map_or((false, true), |s| (s.is_on, s.is_fixed));
            flag(is_on, matches!(setting, Setting::On(_)), is_fixed)
        }
        Setting::Queues => {
            let (now, most) = ethtool::queues(device)?;
            let wanted = Value::Queues(now.for_xdp(most, is_veth));
            Reading { now: Value::Queues(now), wanted, is_fixed: false }
        }
        Setting::AllMulticast => {
            let header = LinkHeader::parse(&request::route(GetLink(link(device)), 0)?.concat())?;
            flag(header.flags.contains(LinkFlags::Allmulti), true, false)
        }
        Setting::Solicited(address) => {
            match request::route(GetNeighbour(proxy(device, address)), 0) {
                Err(refusal) if refusal.is(libc::ENOENT) => flag(false, true, false),
                found => found.map(|_| flag(true, true, false))?,
            }
        }
    })
}

pub fn write(device: u32, setting: Setting, value: Value) -> Result<()> {
    let (message, flags) = match (setting, value) {
        (Setting::On(feature) | Setting::Off(feature), Value::Flag(on)) => {
            return Ok(ethtool::set_feature(device, feature, on)?);
        }
        (Setting::Queues, Value::Queues(queues)) => {
            return Ok(ethtool::set_queues(device, queues)?);
        }
        (Setting::AllMulticast, Value::Flag(on)) => {
            let mut message = link(device);
            message.header.change_mask = LinkFlags::Allmulti;
            message.header.flags.set(LinkFlags::Allmulti, on);
            (SetLink(message), 0)
        }
        (Setting::Solicited(address), Value::Flag(true)) => {
            (NewNeighbour(proxy(device, address)), NLM_F_CREATE)
        }
        (Setting::Solicited(address), Value::Flag(false)) => {
            (DelNeighbour(proxy(device, address)), 0)
        }
        _ => bail!("{value:?} is no value of {setting:?}"),
    };
    Ok(request::route(message, flags).map(drop)?)
}

/// What a person would run to do the same.
pub fn command(name: &str, setting: Setting, value: Value) -> String {
    let on = value == Value::Flag(true);
    let switch = if on { "on" } else { "off" };
    match (setting, value) {
        (_, Value::Queues(Queues { rx, tx, combined })) => {
            let counts = [("rx", rx), ("tx", tx), ("combined", combined)].into_iter();
            let counts = counts.filter(|(_, n)| *n > 0).map(|(kind, n)| format!(" {kind} {n}"));
            format!("ethtool -L {name}{}", counts.collect::<String>())
        }
        (Setting::On(feature) | Setting::Off(feature), _) => {
            format!("ethtool -K {name} {} {switch}", feature.names().1)
        }
        (Setting::Solicited(address), _) => {
            format!("ip neighbour {} proxy {address} dev {name}", if on { "add" } else { "delete" })
        }
        (Setting::AllMulticast | Setting::Queues, _) => {
            format!("ip link set {name} allmulticast {switch}")
        }
    }
}

fn link(device: u32) -> LinkMessage {
    let mut message = LinkMessage::default();
    message.header.index = device;
    message
}

/// A proxy entry makes the kernel join the address's solicited-node group, with or without
/// `proxy_ndp`. An `autojoin` address would too, but once its link has been down, its group can
/// never be left.
fn proxy(device: u32, address: Ipv6Addr) -> NeighbourMessage {
    let mut message = NeighbourMessage::default();
    message.header.family = AddressFamily::Inet6;
    message.header.ifindex = device;
    message.header.flags = NeighbourFlags::Proxy;
    message.attributes.push(NeighbourAttribute::Destination(NeighbourAddress::Inet6(address)));
    message
}
