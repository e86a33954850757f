//! The state in force, as the peers are told of it and as their entries are fitted into it.

use std::{collections::BTreeMap, sync::Arc};

use lb_common::{
    flow::Flow,
    hash::{AddressHash, scale},
    image::Number,
};
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{
    clock::millis,
    wire::{BackendReport, Coverage, LaneKind, LaneReport, ServiceReport},
};
use crate::{
    config::{Endpoint, Hash, Listen, Protocol, Seed},
    flows::Lifetime,
    state::{Balancer, LaneState, Member, Recording, Service, peer_news::Keepers},
    table::slot_hash,
    time::Hz,
};

#[derive(Default)]
pub(super) struct Local {
    pub services: BTreeMap<Arc<str>, Arc<LocalService>>,
    pub is_tracking: bool,
    by_listen: FxHashMap<Listen, Arc<LocalService>>,
    by_lane: FxHashMap<u32, (Arc<LocalService>, usize)>,
}

pub(super) struct LocalService {
    pub service: Arc<Service>,
    pub report: Arc<ServiceReport>,
    /// In the report's order. Those whose datagrams stand alone have nothing to share.
    pub lanes: Vec<LocalLane>,
    pub numbers: FxHashMap<Endpoint, Number>,
    slot_hash: AddressHash,
}

pub(super) struct LocalLane {
    pub id: u32,
    pub kind: LaneKind,
    pub life: u32,
    pub epoch_shift: u8,
    pub shape: u64,
    /// Empty unless it is [`LaneKind::Tracked`].
    pub keepers: Arc<Keepers>,
}

/// A backend as this balancer's entries name it.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Naming {
    pub lane: u32,
    pub number: Number,
    pub generation: u8,
}

impl Local {
    /// Keeps what `before` has worked out for the services that are the same.
    pub fn new(balancer: &Balancer, before: &Self, hz: Hz) -> Self {
        let mut local = Self { is_tracking: balancer.is_tracking(), ..Self::default() };
        for service in balancer.services() {
            let old = before.services.get(&service.state.name);
            let shared = match old.filter(|old| Arc::ptr_eq(&old.service, service)) {
                Some(old) => old.clone(),
                None => Arc::new(LocalService::new(service, balancer.config().seed, hz)),
            };
            for listen in &service.config.listens {
                local.by_listen.insert(listen.value, shared.clone());
            }
            for (nth, lane) in shared.lanes.iter().enumerate() {
                local.by_lane.insert(lane.id, (shared.clone(), nth));
            }
            local.services.insert(service.state.name.clone(), shared);
        }
        local
    }

    /// The service that is a peer's `report` here.
    pub fn counterpart(&self, report: &ServiceReport) -> Option<&Arc<LocalService>> {
        let found = self.services.get(&report.name).or_else(|| self.by_listen.get(&report.listen));
        found.filter(|own| own.report.is_nat == report.is_nat)
    }

    pub fn lane(&self, id: u32) -> Option<(&LocalService, &LocalLane)> {
        self.by_lane.get(&id).map(|(service, nth)| (&**service, &service.lanes[*nth]))
    }
}

impl LocalService {
    fn new(service: &Arc<Service>, seed: Seed, hz: Hz) -> Self {
        let (config, state) = (&service.config, &service.state);
        let shape = [config.table_size, (config.hash == Hash::Client).into()].map(u32::to_le_bytes);
        let shape = xxh3_64_with_seed(shape.as_flattened(), seed.0);
        let (mut lanes, mut reports) = (Vec::new(), Vec::new());
        let mut add = |id, kind, life, epoch_shift, slots: Option<&LaneState>| {
            let coverage = match slots {
                Some(lane) if lane.recording == Recording::OnChange => Coverage::OnChange,
                Some(lane) if lane.is_learning() => Coverage::Learning,
                _ => Coverage::All,
            };
            let keepers =
                Arc::new(slots.map_or_else(Keepers::default, |it| Keepers::of(service, it)));
            let mut moves = BTreeMap::<_, Vec<u32>>::new();
            for slot in slots.iter().flat_map(|lane| lane.moving(&state.table)) {
                moves.entry(millis(slot.since(), hz)).or_default().push(slot.slot);
            }
            reports.push(LaneReport {
                id,
                kind,
                life: hz.duration(life).as_millis() as u32,
                shape,
                coverage,
                keepers: keepers.digest,
                moves: moves.into_iter().collect(),
            });
            lanes.push(LocalLane { id, kind, life, epoch_shift, shape, keepers });
        };
        let mut longest_sticky_life = 0;
        for lane in &state.lanes {
            let Lifetime { life, epoch_shift, sticky_life } =
                Lifetime::of(config, lane.protocol, hz);
            longest_sticky_life = sticky_life.max(longest_sticky_life);
            match lane.recording {
                Recording::Never => {}
                Recording::Nat if config.idle_timeout.of(lane.protocol).is_zero() => {}
                Recording::Nat => {
                    add(lane.id, LaneKind::Translated(lane.protocol), life, epoch_shift, None)
                }
                _ => add(lane.id, LaneKind::Tracked(lane.protocol), life, epoch_shift, Some(lane)),
            }
        }
        if let Some(id) = state.sticky_lane {
            add(id, LaneKind::Sticky, longest_sticky_life, 0, None);
        }
        let describe = |member: &Member| BackendReport {
            endpoint: member.endpoint(),
            name: member.name.clone(),
            is_in_use: !member.empty,
            is_cut: [Protocol::Tcp, Protocol::Udp].map(|protocol| member.is_cut(protocol)),
            leaving: member.leaving.map(|since| millis(since, hz)),
        };
        let report = Arc::new(ServiceReport {
            name: state.name.clone(),
            listen: config.listens[0].value,
            is_nat: config.forward.is_nat(),
            backends: state.members.iter().map(|member| member.as_ref().map(describe)).collect(),
            lanes: reports,
        });
        let numbers = service.numbers_by_endpoint();
        Self { service: service.clone(), report, lanes, numbers, slot_hash: slot_hash(seed) }
    }

    pub fn lane(&self, kind: LaneKind) -> Option<&LocalLane> {
        self.lanes.iter().find(|lane| lane.kind == kind)
    }

    pub fn slots(&self, lane: &LocalLane) -> Option<&LaneState> {
        self.service.state.lanes.iter().find(|state| state.id == lane.id)
    }

    pub fn member(&self, endpoint: &Endpoint) -> Option<&Member> {
        self.service.state.member(*self.numbers.get(endpoint)?)
    }

    /// `None` if this lane can have no entry for it.
    pub fn naming(&self, lane: &LocalLane, endpoint: &Endpoint) -> Option<Naming> {
        let number = *self.numbers.get(endpoint)?;
        let member = self.service.state.member(number)?;
        let is_welcome = match lane.kind.protocol() {
            Some(protocol) => !member.is_cut(protocol),
            None => member.leaving.is_none(),
        };
        is_welcome.then(|| Naming {
            lane: lane.id,
            number,
            generation: lane.kind.generation(member),
        })
    }

    /// Whether an entry of this lane names one of the service's backends.
    pub fn knows(&self, lane: &LocalLane, number: Number, generation: u8) -> bool {
        self.service.state.member(number).is_some_and(|it| lane.kind.generation(it) == generation)
    }

    pub fn slot_of(&self, flow: &Flow) -> u32 {
        let config = &self.service.config;
        let ports = if config.hash == Hash::Client { 0 } else { flow.ports.0 };
        scale(self.slot_hash.of(&flow.client, flow.family, ports), config.table_size)
    }
}

impl LaneKind {
    pub(super) fn protocol(self) -> Option<Protocol> {
        match self {
            Self::Tracked(protocol) | Self::Translated(protocol) => Some(protocol),
            Self::Sticky => None,
        }
    }

    fn generation(self, member: &Member) -> u8 {
        self.protocol().map_or(0, |protocol| member.generation(protocol))
    }
}

impl Keepers {
    fn of(service: &Service, lane: &LaneState) -> Self {
        let state = &service.state;
        let mut slots = state.table.clone();
        let mut moving = lane.moving(&state.table).peekable();
        if moving.peek().is_some() {
            let mut keepers = slots.to_vec();
            moving.for_each(|slot| keepers[slot.slot as usize] = slot.previous);
            slots = keepers.into();
        }
        let backends: Vec<_> =
            state.members.iter().map(|it| it.as_ref().map(Member::endpoint)).collect();
        let hash = |it| xxh3_64(&postcard::to_allocvec(it).expect("it has no list")).to_le_bytes();
        let identities: Vec<_> = backends.iter().map(hash).collect();
        let by_slot: Vec<_> = slots.iter().map(|number| identities[number.index()]).collect();
        Self { digest: xxh3_64(by_slot.as_flattened()), backends, slots }
    }
}
