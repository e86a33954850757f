//! A blackhole route for each service address. While the host holds the address it has no effect.
//! If the address is lost, a host that forwards IP would otherwise route packets back to the
//! balancer, where another backend would answer its checks.

use std::net::IpAddr;

use anyhow::{Context, Result};
use ipnet::IpNet;
use rtnetlink::{
    RouteMessageBuilder,
    packet_core::NLM_F_CREATE,
    packet_route::{
        RouteNetlinkMessage,
        route::{RouteMessage, RouteType},
    },
};

use crate::host::netlink::request::{self, tolerating};

/// So high that any other route to the address comes first.
const METRIC: u32 = 2_000_000_000;

pub fn add(address: IpAddr) -> Result<()> {
    let added = request::route(RouteNetlinkMessage::NewRoute(route(address)?), NLM_F_CREATE);
    tolerating(libc::EEXIST, added.map(drop))
        .with_context(|| format!("cannot add a route for {address}"))
}

pub fn remove(address: IpAddr) -> Result<()> {
    let gone = request::route(RouteNetlinkMessage::DelRoute(route(address)?), 0);
    tolerating(libc::ESRCH, gone.map(drop))
        .with_context(|| format!("cannot remove the route for {address}"))
}

fn route(address: IpAddr) -> Result<RouteMessage> {
    let length = IpNet::from(address).prefix_len();
    let route = RouteMessageBuilder::<IpAddr>::new().destination_prefix(address, length)?;
    Ok(route.kind(RouteType::BlackHole).priority(METRIC).build())
}
