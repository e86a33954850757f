//! What `status` reports. Scripts read these fields: add to them, but change none.

use std::{collections::BTreeMap, net::IpAddr};

use lb_common::counters::{CounterId, DropReason};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use crate::{
    columns::{Counts, Totals},
    config::{Forward, Scheduler},
    discovery::Answers,
    facts::Facts,
    flows::{Census, Sizes},
    monitoring::{HostRate, Rate, Rates, Recent, Summary},
    standing::StandingStatus,
    state::{Balancer, Condition, Service, ServiceState},
    sync::SyncStatus,
    table::Portion,
};

/// Why NAT refuses new flows, and what to add.
pub const SHORTAGES: [(DropReason, &str); 2] = [
    (DropReason::NoPort, "source ports ran out; add addresses to `source`, or add backends"),
    (DropReason::TableFull, "the NAT table ran out of room; raise `max_flows`"),
];

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub standing: StandingStatus,
    /// With `[sync]`.
    pub sync: Option<SyncStatus>,
    pub interfaces: Vec<InterfaceStatus>,
    pub services: Vec<ServiceStatus>,
    pub cluster: Option<crate::cluster::ClusterStatus>,
    pub flow_table: FlowTableStatus,
    pub packets: PacketStatus,
    pub rate: HostRate,
    /// Those that belong to no service.
    pub drops: BTreeMap<String, u64>,
}

impl Status {
    /// Why this balancer should be sent no traffic.
    pub fn unfit(&self) -> Option<String> {
        self.standing.unfit()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InterfaceStatus {
    pub name: String,
    /// `native` or `generic`, or `detached` while the interface is gone.
    pub xdp: String,
    /// The device that the program runs on, which for a VLAN is the one below it.
    pub attached_to: Option<String>,
    /// What loses traffic, each with its remedy.
    pub warnings: Vec<String>,
    /// Drivers' counts of frames lost after the program returned, as `DEVICE/COUNTER`. Those at
    /// zero are left out.
    pub driver_errors: BTreeMap<String, u64>,
}

impl InterfaceStatus {
    /// All that are attached have the same mode.
    pub fn any_generic(interfaces: &[Self]) -> bool {
        interfaces.iter().any(|interface| interface.xdp == "generic")
    }
}

/// Every driver names its counters in its own way. A plain `xdp_drop` is the program's verdict,
/// which has been counted already.
pub fn is_xdp_error(counter: &str) -> bool {
    let has = |words: &[&str]| words.iter().any(|word| counter.contains(word));
    has(&["xdp"])
        && (has(&["err", "fail", "full"]) || has(&["drop"]) && has(&["tx", "xmit", "redirect"]))
}

/// Each frame that has arrived is counted as one of four.
#[derive(Debug, Serialize, Deserialize)]
pub struct PacketStatus {
    pub received: u64,
    pub forwarded: u64,
    pub answered: u64,
    pub passed: u64,
    pub dropped: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FlowTableStatus {
    pub entries: usize,
    pub capacity: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ServiceStatus {
    pub name: String,
    pub listen: Vec<String>,
    pub forward: Forward,
    pub scheduler: Scheduler,
    /// `down` while fewer backends are healthy than `min_up`, and otherwise `up`.
    pub state: Condition,
    /// With `failover`, the backend that it sends to.
    pub primary: Option<String>,
    /// Of host names and sentinels.
    pub failed_lookups: Vec<String>,
    pub table_size: usize,
    /// Equal on balancers that send every slot to the same backend.
    pub table_digest: String,
    /// TCP and UDP count separately in this and the next two.
    pub moving_slots: usize,
    pub held_slots: usize,
    /// Moving slots whose clock a full flow table has restarted.
    pub waiting_slots: usize,
    pub tracked_flows: u64,
    /// Packets whose flow found no room in the flow table.
    pub failed_records: u64,
    /// Packets that NAT sent back to clients.
    pub replies: u64,
    /// Datagrams without the key that `hash` names, and with one that was cut short.
    pub missing_keys: u64,
    pub long_keys: u64,
    pub drops: BTreeMap<String, u64>,
    /// Of clients' packets.
    pub rate: Rate,
    pub backends: Vec<BackendStatus>,
}

impl ServiceStatus {
    pub fn count(&self, state: Condition) -> usize {
        self.backends.iter().filter(|backend| backend.state == state).count()
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BackendStatus {
    pub name: String,
    pub address: IpAddr,
    pub port: Option<u16>,
    pub weight: u16,
    pub backup: bool,
    /// How much of its share it takes, from 0 to 1: less during a slow start, or under load.
    pub portion: f64,
    pub state: Condition,
    pub reason: Option<String>,
    /// Why this member's own checks fail, while its cluster holds the backend to be up.
    pub suspicion: Option<String>,
    pub since: String,
    /// It is no longer in the file.
    pub removed: bool,
    pub slots: u32,
    /// Its part of the slots, and of the service's latest packets if there were any.
    pub share: f64,
    pub actual_share: Option<f64>,
    pub tracked_flows: u32,
    /// Live ones, if the scheduler counts them.
    pub connections: Option<u32>,
    pub packets: u64,
    pub bytes: u64,
    pub rate: Rate,
}

impl BackendStatus {
    pub fn flows(&self) -> u32 {
        self.connections.unwrap_or(self.tracked_flows)
    }
}

/// What a status is made from.
pub struct Readings<'a, F> {
    pub facts: &'a F,
    pub census: &'a Census,
    pub answers: &'a Answers,
    pub counts: &'a dyn Counts,
    pub recent: &'a Recent,
    pub standing: &'a StandingStatus,
}

impl<F: Facts> Readings<'_, F> {
    pub fn status(&self, balancer: &Balancer, interfaces: Vec<InterfaceStatus>) -> Status {
        let capacity = Sizes::capacity(balancer.config());
        let (rates, tables) = (self.recent.rates(), self.recent.tables.of(balancer));
        let services = balancer.services.iter().zip(tables);
        Status {
            sync: None,
            standing: self.standing.clone(),
            interfaces,
            services: services.map(|(it, table)| self.service(it, &table, &rates)).collect(),
            cluster: None,
            flow_table: FlowTableStatus { entries: self.census.entries, capacity },
            packets: self.packets(),
            rate: rates.host,
            drops: self.drops(CounterId::HOST, &DropReason::OF_HOST),
        }
    }

    fn packets(&self) -> PacketStatus {
        let forwarded = self.counts.all_forwarded();
        let [answered, passed, dropped] =
            [CounterId::ANSWERED, CounterId::PASSED, CounterId::DROPPED]
                .map(|id| self.counts.events(id));
        let received = forwarded + answered + passed + dropped;
        PacketStatus { received, forwarded, answered, passed, dropped }
    }

    fn drops(&self, first: CounterId, reasons: &[DropReason]) -> BTreeMap<String, u64> {
        let count = |&reason| self.counts.events(first.drops(reason));
        reasons.iter().map(|reason| (reason.name().to_owned(), count(reason))).collect()
    }

    fn service(&self, service: &Service, table: &Summary, rates: &Rates) -> ServiceStatus {
        let state = &service.state;
        let counters = state.counters();
        let flows = self.census.flows(&state.name);
        let columns = || service.members().map(|(_, member)| member.counter());
        let gained: u64 = columns().map(|id| rates.gain(id).packets).sum();
        let moving = || {
            state.lanes.iter().flat_map(|lane| lane.moving(&state.table).map(move |s| (lane, s)))
        };
        let moving_slots = moving().count();
        let unsettled: usize = state.lanes.iter().map(|lane| lane.unsettled.len()).sum();

        let backends = service.members_in_order().zip(0..).map(|((number, member), nth)| {
            let Totals { packets, bytes } = self.counts.forwarded(member.counter());
            BackendStatus {
                name: member.name.to_string(),
                address: member.address,
                port: member.port,
                weight: member.weight,
                backup: service.config.backends.get(nth).is_some_and(|backend| backend.is_backup),
                portion: f64::from(member.portion.0) / f64::from(Portion::WHOLE.0),
                connections: (service.config.scheduler.counts_connections())
                    .then(|| self.counts.connections(member.counter())),
                state: member.condition,
                reason: member.fault(),
                suspicion: member.suspicion(),
                since: humantime::format_rfc3339_seconds(member.since).to_string(),
                removed: member.is_removed(),
                slots: table.slots[number.index()],
                share: f64::from(table.slots[number.index()]) / state.table.len() as f64,
                actual_share: (gained > 0)
                    .then(|| rates.gain(member.counter()).packets as f64 / gained as f64),
                tracked_flows: flows.get(number.index()).copied().unwrap_or(0),
                packets,
                bytes,
                rate: rates.of([member.counter()]),
            }
        });
        ServiceStatus {
            name: state.name.to_string(),
            listen: service.config.listens.iter().map(|listen| listen.to_string()).collect(),
            forward: service.config.forward,
            scheduler: service.config.scheduler,
            state: if service.is_down { Condition::Down } else { Condition::Up },
            primary: service.primary().map(|member| member.name.to_string()),
            failed_lookups: (service.config.templates.iter())
                .filter_map(|template| {
                    let question = template.origin.as_ref()?;
                    let trouble = self.answers.get(question)?.trouble.as_ref()?;
                    Some(format!("cannot find {question}: {trouble}"))
                })
                .collect(),
            table_size: state.table.len(),
            table_digest: format!("{:016x}", table.digest),
            moving_slots,
            held_slots: unsettled - moving_slots,
            waiting_slots: moving()
                .filter(|(lane, slot)| lane.is_waiting(slot, self.facts))
                .count(),
            tracked_flows: flows.iter().copied().map(u64::from).sum(),
            failed_records: self.counts.events(counters.failed_records()),
            replies: self.counts.forwarded(counters.replies()).packets,
            missing_keys: self.counts.events(counters.missing_keys()),
            long_keys: self.counts.events(counters.long_keys()),
            drops: self.drops(counters, &DropReason::OF_SERVICE),
            rate: rates.of(columns()),
            backends: backends.collect(),
        }
    }
}

/// By identity, since numbers depend on history.
pub(crate) fn digest(state: &ServiceState) -> u64 {
    let identities: Vec<u64> = (state.members.iter())
        .map(|member| member.as_ref().map_or(0, |member| xxh3_64(member.name.as_bytes())))
        .collect();
    let mut hasher = Xxh3::new();
    let mut piece = [0; 1024];
    for slots in state.table.chunks(piece.len()) {
        piece.iter_mut().zip(slots).for_each(|(word, owner)| *word = identities[owner.index()]);
        hasher.update(bytemuck::cast_slice(&piece[..slots.len()]));
    }
    hasher.digest()
}
