//! Makes a status from the state, the counters and the last sweep.

use std::collections::BTreeMap;

use lb_common::counters::{CounterId, DropReason};

use super::{
    BackendStatus, FlowTableStatus, InterfaceStatus, PacketStatus, Rates, Recent, ServiceStatus,
    Status, tables::Summary,
};
use crate::{
    discovery::Answers,
    flows::Sizes,
    standing::StandingStatus,
    state::{
        Balancer, Census, Condition, Service,
        columns::{Counts, Totals},
        facts::Facts,
    },
    table::Portion,
};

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
