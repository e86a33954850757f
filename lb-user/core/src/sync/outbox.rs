//! What one subscriber has yet to be told. It holds no messages, but makes each from the tables
//! when the last has gone, so a slow subscriber costs no more memory than a fast one.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use lb_common::{
    image::Table,
    marks::{self, MarkGroup, Marks, Position},
    nat::Found,
    tracking::{CELLS, Cell, failure_cell},
};
use rustc_hash::FxHashMap;

use super::{
    Occasion, Store,
    clock::millis,
    local::Local,
    nat, tracked,
    wire::{Report, Request, ServiceReport, TrackedFlow, TranslatedFlow},
};
use crate::{config::Endpoint, time::Moment};

pub(super) const PULSE: Duration = Duration::from_secs(1);
/// A message ends soon after it has this many flows.
const FLOWS_AT_ONCE: usize = 1024;
/// A copy looks at this many cache lines between two looks at the count, and for one message.
const LINES_IN_STEP: usize = 128;
const LINES_AT_ONCE: usize = 64 * LINES_IN_STEP;

pub(super) struct Outbox {
    /// The last pulse, and when the next is due.
    pulse: Option<(Report, Moment)>,
    told: BTreeMap<Arc<str>, Arc<ServiceReport>>,
    /// Services that may differ from what it was told.
    changed: BTreeSet<Arc<str>>,
    wanted_keepers: BTreeSet<u32>,
    /// By lane, the time up to which it knows of failed records.
    failures_told: FxHashMap<u32, Moment>,
    failed_lanes: BTreeSet<u32>,
    busy: BTreeSet<(Arc<str>, Endpoint)>,
    marked: Backlog,
    /// Entries of a state that is in force, but has not got here yet.
    unexplained: Backlog,
    /// The next line of a copy.
    copying: Option<usize>,
    is_copys_turn: bool,
}

/// A set of positions that is taken from in rounds.
struct Backlog {
    groups: Vec<MarkGroup>,
    next: usize,
    /// How many more groups must be looked at to know that it is empty.
    unseen: usize,
}

impl Backlog {
    fn new(groups: usize) -> Self {
        Self {
            groups: (0..groups).map(|_| std::array::from_fn(|_| Default::default())).collect(),
            next: 0,
            unseen: 0,
        }
    }

    fn add(&mut self, position: Position) {
        self.groups.mark(position);
        self.unseen = self.groups.len();
    }

    /// Visits the next group. `false` if there was none left.
    fn take_some(&mut self, visit: impl FnMut(Position)) -> bool {
        let Some(unseen) = self.unseen.checked_sub(1) else { return false };
        marks::take(&self.groups[self.next], self.next, visit);
        (self.next, self.unseen) = ((self.next + 1) % self.groups.len(), unseen);
        true
    }
}

impl Outbox {
    pub fn new(local: &Local, store: &Store) -> Self {
        let groups = store.tables.nat.marks.len();
        let lanes = local.services.values().flat_map(|service| &service.lanes);
        Self {
            pulse: None,
            told: BTreeMap::new(),
            changed: local.services.keys().cloned().collect(),
            wanted_keepers: BTreeSet::new(),
            failures_told: FxHashMap::default(),
            failed_lanes: lanes.map(|lane| lane.id).collect(),
            busy: BTreeSet::new(),
            marked: Backlog::new(groups),
            unexplained: Backlog::new(groups),
            copying: None,
            is_copys_turn: false,
        }
    }

    pub fn hear(&mut self, request: &Request, local: &Local) {
        match *request {
            Request::Copy => self.copying = Some(0),
            Request::Keepers { lane } => self.wanted_keepers.extend(local.lane(lane).map(|_| lane)),
            Request::Hello { .. } | Request::Pulse => {}
        }
    }

    pub fn follow(&mut self, changed: &[Arc<str>], local: &Local) {
        self.changed.extend(changed.iter().cloned());
        self.failures_told.retain(|lane, _| local.lane(*lane).is_some());
        while self.unexplained.take_some(|position| self.marked.add(position)) {}
    }

    pub fn note_marks(&mut self, positions: &[Position]) {
        positions.iter().for_each(|position| self.marked.add(*position));
    }

    pub fn note_failures(&mut self, lane: u32) {
        self.failed_lanes.insert(lane);
    }

    pub fn note_busy(&mut self, backends: &[(Arc<str>, Endpoint)]) {
        self.busy.extend(backends.iter().cloned());
    }

    /// Services go first, since all the rest is in their terms.
    pub fn next(&mut self, pulse: Report, local: &Local, store: &Store) -> Option<Report> {
        let now = store.now();
        if self.pulse.as_ref().is_none_or(|(last, due)| *last != pulse || *due <= now.moment) {
            self.pulse = Some((pulse.clone(), now.hz.after(now.moment, PULSE)));
            return Some(pulse);
        }
        (self.next_service(local))
            .or_else(|| self.next_keepers(local))
            .or_else(|| self.next_failures(local, store))
            .or_else(|| self.next_busy())
            .or_else(|| self.next_flows(local, store))
    }

    fn next_service(&mut self, local: &Local) -> Option<Report> {
        while let Some(name) = self.changed.pop_first() {
            let Some(service) = local.services.get(&name) else {
                self.told.remove(&name);
                return Some(Report::Gone { service: name });
            };
            if self.told.insert(name, service.report.clone()).as_ref() != Some(&service.report) {
                return Some(Report::Service(service.report.clone()));
            }
        }
        None
    }

    fn next_keepers(&mut self, local: &Local) -> Option<Report> {
        let mut wanted = std::iter::from_fn(|| self.wanted_keepers.pop_first());
        let (_, lane) = wanted.find_map(|id| local.lane(id))?;
        let slots = lane.keepers.slots.iter().map(|number| number.0).collect();
        Some(Report::Keepers { lane: lane.id, slots })
    }

    fn next_failures(&mut self, local: &Local, store: &Store) -> Option<Report> {
        let now = store.now();
        std::iter::from_fn(|| self.failed_lanes.pop_first()).find_map(|id| {
            let since = self.failures_told.insert(id, now.moment).unwrap_or(Moment(1));
            let failures = failures(local, id, since, store);
            let slots: Vec<_> = failures.map(|(slot, at)| (slot, millis(at, now.hz))).collect();
            (!slots.is_empty()).then_some(Report::Failures { lane: id, slots })
        })
    }

    fn next_busy(&mut self) -> Option<Report> {
        let busy = std::mem::take(&mut self.busy);
        (!busy.is_empty()).then(|| Report::Busy(busy.into_iter().collect()))
    }

    /// New flows and a copy take turns, so that neither waits for the other to end.
    fn next_flows(&mut self, local: &Local, store: &Store) -> Option<Report> {
        self.is_copys_turn = !self.is_copys_turn;
        if self.is_copys_turn {
            self.next_copied(local, store).or_else(|| self.next_marked(local, store))
        } else {
            self.next_marked(local, store).or_else(|| self.next_copied(local, store))
        }
    }

    fn next_marked(&mut self, local: &Local, store: &Store) -> Option<Report> {
        let mut batch = Batch::new(Occasion::Packet, local, store);
        while batch.has_room()
            && self.marked.take_some(|position| {
                if batch.add(position).is_none() {
                    self.unexplained.add(position);
                }
            })
        {}
        (batch.len() > 0).then(|| batch.into_report())
    }

    fn next_copied(&mut self, local: &Local, store: &Store) -> Option<Report> {
        let (first, tables) = (self.copying.take()?, store.tables);
        if first >= tables.lines() {
            return Some(Report::CopyEnd);
        }
        let (mut batch, buckets) =
            (Batch::new(Occasion::Copy, local, store), tables.tracked.buckets.len());
        let (mut line, last) = (first, tables.lines().min(first + LINES_AT_ONCE));
        while line < last && batch.has_room() {
            let end = last.min(line + LINES_IN_STEP);
            // What is not explained yet has been marked, too.
            for cell in tables.tracked.entries(line.min(buckets)..end.min(buckets)) {
                batch.add_cell(&cell);
            }
            for found in tables.nat.flows(line.saturating_sub(buckets)..end.saturating_sub(buckets))
            {
                batch.add_record(&found);
            }
            line = end;
        }
        self.copying = Some(line);
        Some(batch.into_report())
    }
}

/// The unsettled slots of a lane whose clocks have restarted at `since` or later, and when.
pub(super) fn failures<'a>(
    local: &'a Local,
    lane: u32,
    since: Moment,
    store: &'a Store,
) -> impl Iterator<Item = (u32, Moment)> {
    let slots = local.lane(lane).and_then(|(service, lane)| service.slots(lane));
    let unsettled = slots.into_iter().flat_map(|slots| slots.unsettled());
    unsettled
        .map(move |slot| (slot.slot, store.clocks.restarted(failure_cell(lane, slot.slot))))
        .filter(move |(_, at)| *at >= since)
}

struct Batch<'a> {
    occasion: Occasion,
    local: &'a Local,
    store: &'a Store<'a>,
    tracked: Vec<TrackedFlow>,
    translated: Vec<TranslatedFlow>,
}

impl<'a> Batch<'a> {
    fn new(occasion: Occasion, local: &'a Local, store: &'a Store) -> Self {
        Self { occasion, local, store, tracked: Vec::new(), translated: Vec::new() }
    }

    fn len(&self) -> usize {
        self.tracked.len() + self.translated.len()
    }

    fn has_room(&self) -> bool {
        self.len() < FLOWS_AT_ONCE
    }

    /// `None` if the state does not have its lane or its backend. A busy entry is marked again
    /// when it is whole.
    fn add(&mut self, position: Position) -> Option<()> {
        let tables = &self.store.tables;
        match position.locate() {
            (Table::Tracked, index) => {
                let (table, bucket) = (tables.tracked, index / CELLS);
                let cell = Cell::new(table.buckets.get(bucket)?, table.details.get(bucket)?, index);
                if cell.entry.is_present() && !cell.entry.is_busy() {
                    self.add_cell(&cell)
                } else {
                    Some(())
                }
            }
            (Table::Nat, index) => {
                tables.nat.flows(index..index + 1).try_for_each(|it| self.add_record(&it))
            }
        }
    }

    fn add_cell(&mut self, cell: &Cell) -> Option<()> {
        let (service, lane) = self.local.lane(cell.lane_and_slot().0)?;
        service.knows(lane, cell.entry.number(), cell.entry.generation()).then_some(())?;
        self.tracked.extend(tracked::export(cell, self.store.now()));
        Some(())
    }

    fn add_record(&mut self, found: &Found) -> Option<()> {
        let (service, lane) = self.local.lane(found.record.lane.load())?;
        service.knows(lane, found.state.number(), found.state.generation()).then_some(())?;
        self.translated.extend(nat::export(&self.store.tables.nat, found, &service.service));
        Some(())
    }

    fn into_report(self) -> Report {
        let Self { occasion, tracked, translated, .. } = self;
        Report::Flows { occasion, tracked, translated }
    }
}
