//! The routes that a BGP daemon advertises. They are black holes, since the XDP program takes
//! their packets before the kernel could route them.

use std::{collections::BTreeSet, net::IpAddr};

use anyhow::{Context, Result};
use ipnet::IpNet;
use libc::{
    AF_INET, AF_INET6, EEXIST, ENOENT, ESRCH, RTA_DST, RTA_PRIORITY, RTA_TABLE, RTM_DELROUTE,
    RTM_GETROUTE, RTM_NEWROUTE, RTN_BLACKHOLE,
};
use rtnetlink::{
    packet_core::{NLM_F_CREATE, NLM_F_EXCL, parse_ip},
    sys::protocols::NETLINK_ROUTE,
};
use xxhash_rust::xxh3::xxh3_64;

use super::request::{self, Refusal, attribute, number, payload, tolerating};
use crate::instance::Instance;

/// No daemon in linux/rtnetlink.h has this number. One that had it would remove the routes.
const PROTOCOL: u8 = 84;
/// FRR reads a metric's top byte as a distance.
const METRICS: u64 = 1 << 16;
/// The length of a `struct rtmsg`.
const HEADER: usize = 12;

/// A table, and an address that has a route in it.
pub type Announced = (u32, IpAddr);

/// One instance's routes, which the protocol and the metric tell from all others.
pub struct AnnouncedRoutes {
    metric: u32,
}

impl AnnouncedRoutes {
    pub fn of(instance: &Instance) -> Self {
        Self { metric: (1 + xxh3_64(instance.name().as_bytes()) % METRICS) as u32 }
    }

    pub fn list(&self, tables: &BTreeSet<u32>) -> Result<BTreeSet<Announced>> {
        let mut routes = BTreeSet::new();
        for (&table, family) in tables.iter().flat_map(|it| [(it, AF_INET), (it, AF_INET6)]) {
            // A table exists only once it has had a route.
            let answers = tolerating(ENOENT, request::list(RTM_GETROUTE, &head(family, 0, table)))
                .with_context(|| format!("cannot list the routes in table {table}"))?;
            let own =
                answers.iter().filter(|it| number(it, HEADER, RTA_PRIORITY) == Some(self.metric));
            let addresses = own.filter_map(|it| parse_ip(&attribute(it, HEADER, RTA_DST)?).ok());
            routes.extend(addresses.map(|address| (table, address)));
        }
        Ok(routes)
    }

    pub fn add(&self, route @ (table, address): Announced) -> Result<()> {
        tolerating(EEXIST, self.send(RTM_NEWROUTE, NLM_F_CREATE | NLM_F_EXCL, route))
            .with_context(|| format!("cannot add a route for {address} to table {table}"))
    }

    pub fn remove(&self, route @ (table, address): Announced) -> Result<()> {
        tolerating(ESRCH, self.send(RTM_DELROUTE, 0, route))
            .with_context(|| format!("cannot remove the route for {address} from table {table}"))
    }

    fn send(&self, kind: u16, flags: u16, (table, address): Announced) -> Result<(), Refusal> {
        let (family, octets) = match address {
            IpAddr::V4(v4) => (AF_INET, v4.octets().to_vec()),
            IpAddr::V6(v6) => (AF_INET6, v6.octets().to_vec()),
        };
        let head = head(family, IpNet::from(address).prefix_len(), table);
        let route =
            payload(&payload(&head, RTA_DST, &octets), RTA_PRIORITY, &self.metric.to_ne_bytes());
        request::send(NETLINK_ROUTE, kind, flags, &route).map(drop)
    }
}

fn head(family: i32, prefix_length: u8, table: u32) -> Vec<u8> {
    let header: [u8; HEADER] =
        [family as u8, prefix_length, 0, 0, 0, PROTOCOL, 0, RTN_BLACKHOLE, 0, 0, 0, 0];
    payload(&header, RTA_TABLE, &table.to_ne_bytes())
}
