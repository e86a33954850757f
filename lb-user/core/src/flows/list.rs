//! The tracked flows, for people.

use std::net::SocketAddr;

use ipnet::IpNet;
use lb_common::tracking::Cell;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::FlowTable;
use crate::{
    config::Protocol,
    state::{Balancer, Selection, UnknownName},
    time::Now,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FlowFilter {
    pub service: Option<String>,
    pub backend: Option<String>,
    pub client: Option<IpNet>,
    pub limit: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FlowList {
    /// How many match, whatever the limit.
    pub total: usize,
    pub flows: Vec<TrackedFlow>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TrackedFlow {
    pub service: String,
    pub protocol: Protocol,
    pub client: SocketAddr,
    pub address: SocketAddr,
    pub backend: String,
    pub slot: u32,
    /// `opening`, `open` or `closing`.
    pub state: String,
    /// Unless it speaks again.
    pub expires_in_seconds: u64,
}

impl FlowTable<'_> {
    pub fn list(
        self,
        balancer: &Balancer,
        filter: &FlowFilter,
        now: Now,
    ) -> Result<FlowList, UnknownName> {
        let backends = filter.backend.iter().cloned().collect();
        let selected =
            balancer.select(&Selection { backends, service: filter.service.clone() }, true)?;
        let lanes: FxHashMap<_, _> = (balancer.select_services(filter.service.as_deref())?.iter())
            .flat_map(|s| {
                s.state.lanes.iter().map(move |lane| (lane.id, (&s.state, lane.protocol)))
            })
            .collect();

        let mut list = FlowList { total: 0, flows: Vec::new() };
        for cell in self.entries(0..self.buckets.len()) {
            let key = cell.key();
            let Some(&(service, protocol)) = lanes.get(&key.lane) else { continue };
            let Some(member) = service.member(cell.entry.number()) else { continue };
            let flow = key.flow();
            let client = flow.client.to_ip(flow.family);
            let is_selected =
                || selected.get(&*service.name).is_some_and(|names| names.contains(&*member.name));
            if cell.age().is_expired(now.moment.tick())
                || cell.entry.generation() != member.generation(protocol)
                || filter.client.is_some_and(|prefix| !prefix.contains(&client))
                || (filter.backend.is_some() && !is_selected())
            {
                continue;
            }
            list.total += 1;
            if list.flows.len() < filter.limit {
                let left =
                    cell.age().seen.wrapping_add(cell.age().life).wrapping_sub(now.moment.tick());
                list.flows.push(TrackedFlow {
                    service: service.name.to_string(),
                    protocol,
                    client: (client, flow.ports.client()).into(),
                    address: (flow.service.to_ip(flow.family), flow.ports.service()).into(),
                    backend: member.name.to_string(),
                    slot: key.slot,
                    state: state_of(&cell).to_owned(),
                    expires_in_seconds: now.hz.duration(left).as_secs(),
                });
            }
        }
        list.flows.sort_unstable_by(|a, b| (&a.service, a.client).cmp(&(&b.service, b.client)));
        Ok(list)
    }
}

fn state_of(cell: &Cell) -> &'static str {
    match cell.entry {
        entry if entry.is_closed() => "closing",
        entry if entry.is_opening() => "opening",
        _ => "open",
    }
}
