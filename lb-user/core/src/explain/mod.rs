//! `turnout explain`: where a flow goes, and why.

mod decision;
mod rehearsal;

use std::net::{IpAddr, SocketAddr};

use decision::{Arrival, Ground};
use lb_common::{
    counters::DropReason,
    flow::{Family, Flow, Ports, Segment},
    image::{Backend, Directory, Image, Lane, Number, Route, Slot},
    schedule::Board,
};
use rehearsal::Rehearsal;
use serde::{Deserialize, Serialize};

use crate::{
    config::{Forward, Protocol},
    flows::Tables,
    network::Network,
    state::{Balancer, Member, Service},
};

/// The first of the dynamic ports, for a client that is given without one.
const ASSUMED_PORT: u16 = 49152;

#[derive(Debug, Serialize, Deserialize)]
pub struct Question {
    pub client: IpAddr,
    pub client_port: Option<u16>,
    pub address: SocketAddr,
    pub protocol: Protocol,
    pub payload: Vec<u8>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Explanation {
    pub service: String,
    pub client: SocketAddr,
    pub slot: u32,
    pub table_size: u32,
    /// `settled`, `held` or `moving`.
    pub slot_state: String,
    /// Of the flow's entry if it has one, and otherwise of a new flow.
    #[serde(flatten)]
    pub fate: Fate,
    /// For TCP, where it differs: that of a SYN if the flow has an entry, and otherwise that of
    /// a connection that is open already.
    pub if_new: Option<Fate>,
    pub if_open: Option<Fate>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Fate {
    pub backend: Option<String>,
    pub why: String,
    /// The reason under which it is counted.
    pub dropped: Option<String>,
    pub next_hop: Option<Hop>,
    /// With NAT, for a flow that has an entry: where the backend sees it come from.
    pub source: Option<SocketAddr>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Hop {
    pub forward: Forward,
    pub interface: String,
    pub address: IpAddr,
    pub mac: String,
    /// The longest packet that fits, if that is less than what can arrive.
    pub mtu: Option<u16>,
}

#[derive(Debug, thiserror::Error)]
pub enum Unexplained {
    #[error("the client and the address are of different families")]
    MixedFamilies,
    #[error("no service listens on {0}/{1}, so its packets {2}")]
    NoService(SocketAddr, &'static str, &'static str),
    #[error("the maps do not agree with the controller's state")]
    Damaged,
}

/// What is in force.
pub struct Scene<'a> {
    pub balancer: &'a Balancer,
    pub network: &'a Network,
    pub image: &'a [u8],
    pub tables: Tables<'a>,
    pub board: &'a dyn Board,
    pub has_lease: bool,
}

impl Scene<'_> {
    pub fn explain(&self, question: &Question) -> Result<Explanation, Unexplained> {
        let Question { address, protocol, ref payload, .. } = *question;
        let client = SocketAddr::new(question.client, question.client_port.unwrap_or(ASSUMED_PORT));
        if client.is_ipv4() != address.is_ipv4() {
            return Err(Unexplained::MixedFamilies);
        }
        let flow = Flow {
            family: Family::of(client.ip()),
            client: client.ip().into(),
            service: address.ip().into(),
            ports: Ports::new(client.port(), address.port()),
        };
        let image = self.image;
        let directory = image.directory().ok_or(Unexplained::Damaged)?;
        let lane = directory.lane_of(&image, &flow, protocol.number()).ok_or_else(|| {
            Unexplained::NoService(address, protocol.name(), self.unserved(directory, &flow))
        })?;
        let segment = if protocol == Protocol::Tcp { Segment::Syn } else { Segment::Datagram };
        let first = Arrival { image, directory, lane, flow, segment, payload };
        self.follow(question, client, first).ok_or(Unexplained::Damaged)
    }

    fn unserved(&self, directory: &Directory, flow: &Flow) -> &'static str {
        match directory.address(&self.image, &flow.service, flow.family) {
            Some(address) if address.host_holds == 0 => "are refused",
            _ => "are left to the host",
        }
    }

    fn follow(&self, asked: &Question, client: SocketAddr, first: Arrival) -> Option<Explanation> {
        let has_lane = |it: &&_| Service::has_lane(it, first.lane.id);
        let service = self.balancer.services().iter().map(|it| &**it).find(has_lane)?;
        let (index, slot) = first.slot()?;
        let decide = |arrival: Arrival| arrival.decide(&Rehearsal::new(self.tables, self.board));
        let fate = |decision| self.fate(service, first.lane, slot, decision);

        let new = decide(first)?;
        let open = match asked.protocol {
            Protocol::Tcp => decide(Arrival { segment: Segment::Data, ..first })?,
            Protocol::Udp => new,
        };
        let (main, if_new, if_open) = match open.1 {
            _ if open.0 == new.0 && matches!(new.1, Ground::Entry(_)) => (open, None, None),
            _ if open.0 == new.0 => (new, None, None),
            Ground::Entry(_) => (open, Some(new), None),
            // Every live connection of such a lane has an entry.
            _ if first.lane.translates() || first.lane.schedules() => (new, None, None),
            _ => (new, None, Some(open)),
        };
        let slot_state = match slot {
            _ if slot.is_settled() => "settled",
            _ if slot.is_moving() => "moving",
            _ => "held",
        };
        Some(Explanation {
            service: service.state.name.to_string(),
            client,
            slot: index,
            table_size: first.lane.size,
            slot_state: slot_state.to_owned(),
            fate: fate(main)?,
            if_new: if_new.and_then(fate),
            if_open: if_open.and_then(fate),
            notes: notes(service, asked, &first, main.0),
        })
    }

    fn fate(
        &self,
        service: &Service,
        lane: &Lane,
        slot: Slot,
        (number, ground): (Number, Ground),
    ) -> Option<Fate> {
        let (record, member) = (lane.backend(&self.image, number)?, service.state.member(number));
        let why = why(service, slot, ground);
        let (dropped, why) = match record.route {
            _ if lane.has(Lane::LEASED) && !self.has_lease => {
                (Some(DropReason::Fenced), "this member has no lease from its cluster".into())
            }
            _ if ground == Ground::NoFlow => (Some(DropReason::NoFlow), why),
            Route::NO_BACKEND => (Some(DropReason::NoBackend), "no backend takes new flows".into()),
            Route::REJECT => {
                let why = "no backend takes new flows, and the client is told so";
                (Some(DropReason::NoBackend), why.into())
            }
            Route::NO_NEXT_HOP => (Some(DropReason::NoNextHop), why),
            _ => (None, why),
        };
        let source = match ground {
            Ground::Entry(Some(it)) => Some((it.client.to_ip(it.family), it.ports.client()).into()),
            _ => None,
        };
        Some(Fate {
            backend: member.map(|member| member.name.to_string()),
            why,
            dropped: dropped.map(|reason| reason.name().to_owned()),
            next_hop: member
                .filter(|_| dropped.is_none())
                .and_then(|it| self.hop(service, it, record)),
            source,
        })
    }

    fn hop(&self, service: &Service, member: &Member, record: &Backend) -> Option<Hop> {
        let (forward, interfaces) =
            (service.setup_of(member).forward, &self.balancer.config().interfaces);
        let (route, _) = self.network.route_and_hop(member.address, forward, interfaces).ok()?;
        let [mac @ .., _, _] = record.exit.macs_head.to_le_bytes();
        Some(Hop {
            forward,
            interface: self.network.name(route.interface).to_owned(),
            address: route.neighbour(member.address).1,
            mac: mac.map(|byte| format!("{byte:02x}")).join(":"),
            mtu: Some(record.mtu).filter(|mtu| *mtu != u16::MAX),
        })
    }
}

impl Service {
    fn has_lane(&self, id: u32) -> bool {
        self.state.lanes.iter().any(|lane| lane.id == id)
    }
}

fn why(service: &Service, slot: Slot, ground: Ground) -> String {
    let name = |number| service.state.member(number).map_or("no backend", |member| &member.name);
    let (current, previous) = (name(slot.current()), name(slot.previous()));
    let scheduler = service.config.scheduler.name();
    match ground {
        Ground::ConnectionId => "its QUIC connection ID names that backend".into(),
        Ground::Key => "its key hashes to that backend's slot".into(),
        Ground::Entry(_) => "the flow is tracked, and follows its entry".into(),
        Ground::Current if slot.is_moving() => {
            format!("its slot is moving from {previous}, and new flows go to the new backend")
        }
        Ground::Current => "it hashes to that backend's slot".into(),
        Ground::Previous => {
            format!("its slot is moving to {current}, and flows that may be older stay behind")
        }
        Ground::NoRoom => "the flow table has no room for it, so it goes where its later \
                           packets will; raise `max_flows`"
            .into(),
        Ground::Sticky => "`sticky` keeps its client on that backend".into(),
        Ground::Scheduler => format!("{scheduler} gives it the next new flow, from any client"),
        Ground::Lots => format!("{scheduler} draws for each new flow, and this is one such draw"),
        Ground::NoFlow => "NAT knows no such connection".into(),
    }
}

fn notes(service: &Service, asked: &Question, arrival: &Arrival, chosen: Number) -> Vec<String> {
    let (lane, mut notes) = (arrival.lane, Vec::new());
    let is_keyed = arrival.slot_by_key().is_some();
    if asked.client_port.is_none() && !is_keyed && !lane.has(Lane::BY_CLIENT) {
        notes.push(format!("the client's port matters too; this is for port {ASSUMED_PORT}"));
    }
    if lane.has(Lane::READS_KEY) && !is_keyed {
        notes.push("this is for a datagram without a key; give one with --payload".into());
    }
    if lane.has(Lane::READS_IDS) && asked.payload.is_empty() {
        notes.push("a QUIC connection ID may name another backend; give one with --hex".into());
    }
    let chosen = service.state.member(chosen);
    notes.extend(chosen.and_then(|it| Some(format!("{} has a fault: {}", it.name, it.fault()?))));
    if service.is_down {
        notes.push("the service is down, so `when_down` applies".into());
    }
    notes
}
