//! Nexthop objects, which routing daemons use and rtnetlink does not know.

use std::net::IpAddr;

use anyhow::{Context, Result};
use lb_core::network::Route;
use rtnetlink::{
    packet_core::{NLM_F_DUMP, parse_ip},
    sys::{AsyncSocket, AsyncSocketExt, TokioSocket, protocols::NETLINK_ROUTE},
};
use rustc_hash::FxHashMap;

use super::request::{self, attribute, number};

/// From linux/rtnetlink.h and linux/nexthop.h.
const RTM_GETNEXTHOP: u16 = 106;
const RTNLGRP_NEXTHOP: u32 = 32;
const HEADER: usize = 8;
const NHA_ID: u16 = 1;
const NHA_GROUP: u16 = 2;
const NHA_OIF: u16 = 5;
const NHA_GATEWAY: u16 = 6;

/// By id.
#[derive(Default)]
pub struct Nexthops(FxHashMap<u32, Nexthop>);

struct Nexthop {
    /// `None` for a group or a black hole.
    interface: Option<u32>,
    gateway: Option<IpAddr>,
    /// Ids and weights.
    members: Vec<(u32, u16)>,
}

impl Nexthops {
    pub fn read() -> Result<Self> {
        let answers = request::send(NETLINK_ROUTE, RTM_GETNEXTHOP, NLM_F_DUMP, &[0; HEADER]);
        let answers = answers.context("cannot list the nexthop objects")?;
        Ok(Self(answers.iter().filter_map(|answer| parse(answer)).collect()))
    }

    /// `shared` has what the route says for all its next hops.
    pub fn routes(&self, id: u32, shared: Route) -> Vec<Route> {
        let route = |&(id, weight): &(u32, u16)| {
            let Nexthop { interface, gateway, .. } = *self.0.get(&id)?;
            Some(Route { interface: interface?, gateway, weight, ..shared })
        };
        let members = self.0.get(&id).into_iter().flat_map(|nexthop| &nexthop.members);
        members.chain([&(id, 1)]).filter_map(route).collect()
    }
}

fn parse(payload: &[u8]) -> Option<(u32, Nexthop)> {
    let member = |&[a, b, c, d, low, high, _, _]: &[u8; 8]| {
        (u32::from_ne_bytes([a, b, c, d]), u16::from_le_bytes([low, high]).saturating_add(1))
    };
    let group = attribute(payload, HEADER, NHA_GROUP).unwrap_or_default();
    let nexthop = Nexthop {
        interface: number(payload, HEADER, NHA_OIF),
        gateway: attribute(payload, HEADER, NHA_GATEWAY).and_then(|bytes| parse_ip(&bytes).ok()),
        members: group.as_chunks().0.iter().map(member).collect(),
    };
    Some((number(payload, HEADER, NHA_ID)?, nexthop))
}

/// A change to one need not come with news of the routes that use it.
pub struct NexthopEvents(TokioSocket);

impl NexthopEvents {
    pub fn open() -> std::io::Result<Self> {
        let mut socket = TokioSocket::new(NETLINK_ROUTE)?;
        socket.socket_mut().bind_auto()?;
        socket.socket_mut().add_membership(RTNLGRP_NEXTHOP)?;
        Ok(Self(socket))
    }

    /// An error means that events were lost, which is a change too.
    pub async fn changed(&self) {
        let _ = self.0.recv_from_full().await;
    }
}
