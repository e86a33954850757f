//! A service's block. For each lane: any extras, its backends, last first, then its slots, then
//! its unsettled slots' clocks. The manifest follows, NAT's source addresses, QUIC's IDs, and
//! the scheduler's tables.

use std::sync::Arc;

use bytemuck::Zeroable;
use lb_common::{
    image::{BLOCK_ALIGN, Backend, Extras, Lane, Number, Route, Slot},
    key::KeyRule,
    schedule::{Schedule, Sticky},
};
use serde::{Deserialize, Serialize};

use super::{
    CACHE_LINE, Full, Placed,
    backend::{Sources, record},
    json, put,
    schedule::ScheduleTables,
    server_ids::IdTable,
    slice_mut,
    space::Space,
};
use crate::{
    config::{Hash, Protocol, Scheduler, ServiceConfig, WhenDown},
    flows::Lifetime,
    state::{LaneState, Recording, Service, Unsettled},
    time::Hz,
};

/// `State` is a `ServiceState`, owned or borrowed.
#[derive(Serialize, Deserialize)]
pub(super) struct ServiceManifest<State> {
    pub state: State,
    pub table_size: u32,
    /// From the start of the block to the manifest.
    pub tables_length: u64,
    pub lanes: Vec<LaneLayout>,
}

/// Offsets are from the start of the block.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct LaneLayout {
    pub table: u64,
    pub slot_shift: u8,
    pub unsettled: u64,
    pub unsettled_count: usize,
}

impl LaneLayout {
    /// A lane with no more than it takes to read slots.
    pub fn slots(&self, block: u64, size: u32) -> Lane {
        Lane {
            table: block + self.table,
            size,
            slot_shift: self.slot_shift,
            slot_mask: u32::MAX >> (32 - (8 << self.slot_shift)),
            ..Lane::zeroed()
        }
    }
}

/// The lanes' layouts, and where they end.
fn lay_out(service: &Service) -> (Vec<LaneLayout>, u64) {
    let state = &service.state;
    let mut end = 0;
    let mut reserve = |length: usize| {
        end += length.next_multiple_of(CACHE_LINE) as u64;
        end
    };
    let layouts = (state.lanes.iter())
        .map(|lane| {
            let slot_shift = match state.members.len() {
                _ if !lane.unsettled.is_empty() => 2,
                ..=256 => 0,
                _ => 1,
            };
            // Twice the room, as extras are aligned.
            let has_extras =
                Lane { traits: traits(&service.config, lane), ..Lane::zeroed() }.has_extras();
            reserve(if has_extras { 2 * BLOCK_ALIGN as usize } else { 0 });
            let table = reserve(state.members.len() * size_of::<Backend>());
            let unsettled = reserve(state.table.len() << slot_shift);
            reserve(lane.unsettled.len() * size_of::<Unsettled>());
            LaneLayout { table, slot_shift, unsettled, unsettled_count: lane.unsettled.len() }
        })
        .collect();
    (layouts, end)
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

/// About how long the service's block is.
pub(super) fn estimate(service: &Service) -> u64 {
    const MANIFEST_LINE: usize = 320;
    let lines = service.state.members.len() + service.config.listens.len();
    lay_out(service).1 + (lines * MANIFEST_LINE) as u64
}

pub(super) struct ServiceBlock<'a> {
    service: &'a Arc<Service>,
    hz: Hz,
}

impl<'a> ServiceBlock<'a> {
    pub fn new(service: &'a Arc<Service>, hz: Hz) -> Self {
        Self { service, hz }
    }

    pub fn write(&self, bytes: &mut [u8], space: &mut Space) -> Result<Placed, Full> {
        let state = &self.service.state;
        let (layouts, tables_length) = lay_out(self.service);
        let table_size = state.table.len() as u32;
        let manifest =
            json(&ServiceManifest { state, table_size, tables_length, lanes: layouts.clone() });
        let sources = Sources::of(self.service);
        let sources_start =
            (tables_length + manifest.len() as u64).next_multiple_of(CACHE_LINE as u64);
        let ids = IdTable::of(self.service);
        let ids_start =
            sources_start + size_of_val(&*sources.all).next_multiple_of(CACHE_LINE) as u64;
        let schedule = ScheduleTables::of(self.service);
        let schedule_start = ids_start + ids.as_ref().map_or(0, IdTable::size);
        let block = space.take(schedule_start + schedule.size())?;
        put(bytes, block.start + sources_start, &sources.all);
        let manifest_start = block.start + tables_length;
        put(bytes, manifest_start, &manifest);

        let rejects = self.service.config.when_down == WhenDown::Reject;
        let route = if rejects { Route::REJECT } else { Route::NO_BACKEND };
        let vacancy = Backend { route, ..Backend::zeroed() };
        let mut lanes = Vec::new();
        for (lane_state, layout) in state.lanes.iter().zip(layouts) {
            let lane = self.lane(lane_state, layout.slots(block.start, table_size));
            for (member, number) in state.members.iter().zip(0..) {
                let backend = member.as_ref().map(|m| {
                    record(
                        self.service,
                        m,
                        lane_state.protocol,
                        sources.list(m, block.start + sources_start),
                    )
                });
                put(bytes, lane.backend_offset(Number(number)), &[backend.unwrap_or(vacancy)]);
            }
            write_slots(bytes, &lane, &state.table.to_vec(), &lane_state.unsettled);
            put(bytes, block.start + layout.unsettled, &lane_state.unsettled);
            if lane.has_extras() {
                let (start, protocol) = (block.start + schedule_start, lane_state.protocol);
                let schedule = schedule.write(bytes, start, protocol, lane.lone != 0);
                let server_ids = ids.as_ref().map(|ids| ids.write(bytes, block.start + ids_start));
                let extras = Extras {
                    schedule: Schedule { sticky: self.sticky(protocol), ..schedule },
                    key: self.key_rule(),
                    reserved: 0,
                    server_ids: server_ids.unwrap_or(Zeroable::zeroed()),
                };
                put(bytes, lane.extras_offset(), &[extras]);
            }
            lanes.push(lane);
        }
        let manifest = manifest_start..manifest_start + manifest.len() as u64;
        Ok(Placed { _service: self.service.clone(), block, manifest, lanes, is_new: true })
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
            backends: self.service.state.members.len() as u16,
            epoch_shift,
            header_length: if state.protocol == Protocol::Tcp { 20 } else { 8 },
            protocol: state.protocol.number(),
            traits: traits(&self.service.config, state),
            lone: lone.into(),
            ..slots
        }
    }
}

fn write_slots(bytes: &mut [u8], lane: &Lane, table: &[Number], unsettled: &[Unsettled]) {
    fn narrow<T: bytemuck::Pod>(to: &mut [T], table: &[Number], convert: impl Fn(u16) -> T) {
        to.iter_mut().zip(table).for_each(|(slot, owner)| *slot = convert(owner.0));
    }
    match lane.slot_shift {
        0 => narrow(slice_mut(bytes, lane.table, table.len()), table, |number| number as u8),
        1 => put(bytes, lane.table, table),
        _ => {
            let slots = slice_mut(bytes, lane.table, table.len());
            narrow(slots, table, u32::from);
            for it in unsettled {
                let records = if it.is_disputed() { Slot::MOVING } else { 0 };
                slots[it.slot as usize] =
                    Slot::unsettled(table[it.slot as usize], it.previous).0 | records;
            }
        }
    }
}
