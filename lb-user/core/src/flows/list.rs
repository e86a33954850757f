//! The tracked flows, for people.

use std::net::SocketAddr;

use ipnet::IpNet;
use lb_common::{
    flow::Flow,
    image::Number,
    nat::Found,
    tracking::{Age, Cell},
};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Tables, Translations};
use crate::{
    config::Protocol,
    state::{Balancer, Selection, UnknownName},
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
    /// Without NAT.
    pub slot: Option<u32>,
    /// With NAT: where the backend sees it come from.
    pub source: Option<SocketAddr>,
    /// `opening`, `open` or `closing`.
    pub state: String,
    /// Unless it speaks again.
    pub expires_in_seconds: u64,
}

/// An entry of either table.
struct Listed {
    lane: u32,
    number: Number,
    generation: u8,
    age: Age,
    flow: Flow,
    slot: Option<u32>,
    inside: Option<Flow>,
    state: &'static str,
}

impl Listed {
    fn tracked(cell: Cell) -> Self {
        let (key, entry) = (cell.key(), cell.entry);
        Self {
            lane: key.lane,
            number: entry.number(),
            generation: entry.generation(),
            age: cell.age(),
            flow: key.flow(),
            slot: Some(key.slot),
            inside: None,
            state: state(entry.is_closed(), entry.is_opening()),
        }
    }

    fn translated(table: &Translations, found: Found) -> Option<Self> {
        Some(Self {
            lane: found.record.lane.load(),
            number: found.state.number(),
            generation: found.state.generation(),
            age: found.age(table.now.hz.0),
            flow: found.outside(table)?,
            slot: None,
            inside: found.inside(table),
            state: state(found.state.is_over(), !found.state.is_open()),
        })
    }
}

fn state(is_closing: bool, is_opening: bool) -> &'static str {
    match (is_closing, is_opening) {
        (true, _) => "closing",
        (_, true) => "opening",
        _ => "open",
    }
}

fn sender(flow: &Flow) -> SocketAddr {
    (flow.client.to_ip(flow.family), flow.ports.client()).into()
}

impl Tables<'_> {
    pub fn list(&self, balancer: &Balancer, filter: &FlowFilter) -> Result<FlowList, UnknownName> {
        let backends = filter.backend.iter().cloned().collect();
        let selected =
            balancer.select(&Selection { backends, service: filter.service.clone() }, true)?;
        let lanes: FxHashMap<_, _> = (balancer.select_services(filter.service.as_deref())?.iter())
            .flat_map(|s| {
                s.state.lanes.iter().map(move |lane| (lane.id, (&s.state, lane.protocol)))
            })
            .collect();
        let tracked = self.tracked.entries(0..self.tracked.buckets.len()).map(Listed::tracked);
        let translated =
            self.nat.all_flows().filter_map(|found| Listed::translated(&self.nat, found));
        let now = self.nat.now;

        let mut list = FlowList { total: 0, flows: Vec::new() };
        for Listed { lane, number, generation, age, flow, slot, inside, state } in
            tracked.chain(translated)
        {
            let Some(&(service, protocol)) = lanes.get(&lane) else { continue };
            let Some(member) = service.member(number) else { continue };
            let is_selected =
                || selected.get(&*service.name).is_some_and(|names| names.contains(&*member.name));
            if age.is_expired(now.moment.tick())
                || generation != member.generation(protocol)
                || filter.client.is_some_and(|prefix| !prefix.contains(&sender(&flow).ip()))
                || (filter.backend.is_some() && !is_selected())
            {
                continue;
            }
            list.total += 1;
            if list.flows.len() < filter.limit {
                let left = age.seen.wrapping_add(age.life).wrapping_sub(now.moment.tick());
                list.flows.push(TrackedFlow {
                    service: service.name.to_string(),
                    protocol,
                    client: sender(&flow),
                    address: sender(&flow.reversed()),
                    backend: member.name.to_string(),
                    slot,
                    source: inside.as_ref().map(sender),
                    state: state.to_owned(),
                    expires_in_seconds: now.hz.duration(left).as_secs(),
                });
            }
        }
        list.flows.sort_unstable_by(|a, b| (&a.service, a.client).cmp(&(&b.service, b.client)));
        Ok(list)
    }
}
