//! A service's two blocks. Only the controller reads the first: its lanes' unsettled slots, and its
//! manifest. The second has NAT's source addresses, QUIC's IDs and the scheduler's tables. The rest
//! is in [pieces](super::pieces).

use std::sync::Arc;

use bytemuck::Zeroable;
use lb_common::{
    image::{BLOCK_ALIGN, Backend, Extras, Lane, Line, NEAR, Route, Slot},
    key::KeyRule,
    schedule::{Schedule, Sticky},
};
use serde::{Deserialize, Serialize};

use super::{
    Full, Placed,
    backend::{Sources, record},
    json,
    pieces::Pieces,
    put,
    schedule::ScheduleTables,
    server_ids::IdTable,
    slots::{Encoding, SlotLayout},
    space::{Reach, Space},
};
use crate::{
    config::{Hash, Protocol, Scheduler, ServiceConfig, WhenDown},
    flows::Lifetime,
    state::{LaneState, Recording, Service},
    time::Hz,
};

/// `State` is a `ServiceState`, owned or borrowed.
#[derive(Serialize, Deserialize)]
pub(super) struct ServiceManifest<State> {
    pub state: State,
    pub table_size: u32,
    /// From the start of the block to the manifest.
    pub clocks_length: u64,
    pub lanes: Vec<LaneLayout>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct LaneLayout {
    pub slots: SlotLayout,
    /// From the start of the block.
    pub unsettled: u64,
    pub unsettled_count: usize,
}

fn traits(config: &ServiceConfig, lane: &LaneState) -> u8 {
    let schedules = config.schedules() && !lane.is_learning();
    let is_lone = config.idle_timeout.of(lane.protocol).is_zero();
    let traits = [
        (Lane::TRANSLATES, lane.recording == Recording::Nat),
        (Lane::READS_IDS, lane.protocol == Protocol::Udp && config.quic_id_length.is_some()),
        (Lane::READS_KEY, config.has_key()),
        (Lane::BY_CLIENT, config.hash == Hash::Client),
        (Lane::SCHEDULES, schedules),
        (Lane::SPLITS, config.has_key() || (schedules && is_lone)),
    ];
    traits.into_iter().filter(|(_, has)| *has).map(|(bit, _)| bit).sum()
}

/// About how much of the image the service takes, if it shares nothing.
pub(super) fn estimate(service: &Service) -> u64 {
    const MANIFEST_LINE: usize = 320;
    let state = &service.state;
    let lane = |lane: &LaneState| {
        let records = state.members.len() * size_of::<Backend>() + 2 * BLOCK_ALIGN as usize;
        Encoding::new(state, lane).generous_size() + records + size_of_val(&*lane.unsettled)
    };
    let lines = state.members.len() + service.config.listens.len();
    (state.lanes.iter().map(lane).sum::<usize>() + lines * MANIFEST_LINE) as u64
}

pub(super) struct ServiceBlock<'a> {
    service: &'a Arc<Service>,
    hz: Hz,
}

impl<'a> ServiceBlock<'a> {
    pub fn new(service: &'a Arc<Service>, hz: Hz) -> Self {
        Self { service, hz }
    }

    pub fn write(
        &self,
        bytes: &mut [u8],
        space: &mut Space,
        store: &mut Pieces,
    ) -> Result<Placed, Full> {
        let state = &self.service.state;
        let (mut layouts, mut pieces, mut clocks_length) = (Vec::new(), Vec::new(), 0);
        for lane in &state.lanes {
            let encoding = Encoding::new(state, lane);
            let words = encoding.words();
            let piece = store.place(bytes, space, bytemuck::cast_slice(&words), Reach::Far)?;
            let slots = SlotLayout { offset: piece.0, shift: encoding.shift() };
            let unsettled_count = lane.unsettled.len();
            layouts.push(LaneLayout { slots, unsettled: clocks_length, unsettled_count });
            pieces.push(piece);
            clocks_length += size_of_val(&*lane.unsettled) as u64;
        }
        let table_size = state.table.len() as u32;
        let manifest =
            json(&ServiceManifest { state, table_size, clocks_length, lanes: layouts.clone() });
        let own = space.take(clocks_length + manifest.len() as u64, Reach::Far)?;
        let manifest_start = own.start + clocks_length;
        put(bytes, manifest_start, &manifest);

        let (sources, ids) = (Sources::of(self.service), IdTable::of(self.service));
        let ids_start = (size_of_val(&*sources.all) as u64).next_multiple_of(Line::SIZE);
        let schedule = ScheduleTables::of(self.service);
        let schedule_start = ids_start + ids.as_ref().map_or(0, IdTable::size);
        let block = space.take(schedule_start + schedule.size(), Reach::Near)?;
        put(bytes, block.start, &sources.all);
        let cycle = store.place(bytes, space, bytemuck::cast_slice(&schedule.cycle), Reach::Far)?;
        pieces.push(cycle);

        let mut lanes = Vec::new();
        for (lane_state, layout) in state.lanes.iter().zip(layouts) {
            put(bytes, own.start + layout.unsettled, &lane_state.unsettled);
            let lane =
                self.lane(lane_state, layout.slots.lane(table_size, state).expect("it is new"));
            let (protocol, mut contents) = (lane_state.protocol, Vec::new());
            if lane.has_extras() {
                let start = block.start + schedule_start;
                let schedule = schedule.write(bytes, start, cycle.0, protocol, lane.lone != 0);
                let server_ids = ids.as_ref().map(|ids| ids.write(bytes, block.start + ids_start));
                contents.extend(bytemuck::bytes_of(&Extras {
                    schedule: Schedule { sticky: self.sticky(protocol), ..schedule },
                    key: self.key_rule(),
                    reserved: 0,
                    server_ids: server_ids.unwrap_or(Zeroable::zeroed()),
                }));
                contents.resize(BLOCK_ALIGN as usize, 0);
            }
            let extras_length = contents.len() as u64;
            let records = self.records(protocol, &sources, block.start);
            contents.extend(bytemuck::cast_slice(&records));
            let piece = store.place(bytes, space, &contents, Reach::Near)?;
            let is_intricate = lane.records_always()
                || !lane_state.unsettled.is_empty()
                || lane.slots.offset() >= NEAR
                || records.iter().any(|record| record.route.has_header());
            let traits = lane.traits | if is_intricate { Lane::INTRICATE } else { 0 };
            lanes.push(Lane { records: Line::at(piece.0 + extras_length), traits, ..lane });
            pieces.push(piece);
        }
        let manifest = manifest_start..manifest_start + manifest.len() as u64;
        Ok(Placed {
            _service: self.service.clone(),
            blocks: [own, block],
            manifest,
            lanes,
            pieces,
            is_new: true,
        })
    }

    /// By number. `sources` lie at `offset`.
    fn records(&self, protocol: Protocol, sources: &Sources, offset: u64) -> Vec<Backend> {
        let rejects = self.service.config.when_down == WhenDown::Reject;
        let route = if rejects { Route::REJECT } else { Route::NO_BACKEND };
        let mut records =
            vec![Backend { route, ..Backend::zeroed() }; self.service.state.members.len()];
        for (number, member) in self.service.members() {
            let sources = sources.list(member, offset);
            records[number.index()] = record(self.service, (number, member), protocol, sources);
        }
        records
    }

    fn sticky(&self, protocol: Protocol) -> Sticky {
        let life = Lifetime::of(&self.service.config, protocol, self.hz).sticky_life;
        self.service.state.sticky_lane.map_or(Sticky::zeroed(), |lane| Sticky { lane, life })
    }

    fn key_rule(&self) -> KeyRule {
        let ServiceConfig { hash, scheduler, .. } = *self.service.config;
        match hash {
            Hash::Key { offset, end } => KeyRule::new(offset, end, scheduler == Scheduler::Slots),
            _ => KeyRule::zeroed(),
        }
    }

    fn lane(&self, state: &LaneState, slots: Lane) -> Lane {
        let lone = self.service.config.idle_timeout.of(state.protocol).is_zero();
        let Lifetime { life, epoch_shift, .. } =
            Lifetime::of(&self.service.config, state.protocol, self.hz);
        Lane {
            always: if state.recording == Recording::Always { Slot::HELD } else { 0 },
            id: state.id,
            life,
            counters: self.service.state.counters(),
            epoch_shift,
            header_length: if state.protocol == Protocol::Tcp { 20 } else { 8 },
            protocol: state.protocol.number(),
            traits: traits(&self.service.config, state),
            lone: lone.into(),
            ..slots
        }
    }
}
