//! What the status page shows. It has the backends of one service alone, to stay small.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::Serialize;

use crate::{
    events::Severity,
    state::{Balancer, Condition, Service},
    status::{HostRate, Recent, Status},
};

/// The most slots that the picture has a cell for.
const CELLS: usize = 4096;

#[derive(Serialize)]
pub struct Page {
    version: &'static str,
    /// Like every time here, in milliseconds since 1970.
    now: u64,
    unfit: Option<String>,
    status: Status,
    /// For each service, how many backends are in each of [`Condition::ALL`].
    tallies: Vec<[usize; 4]>,
    /// The index of the service that has its backends, and its table.
    selected: usize,
    picture: Option<Picture>,
    history: Vec<(u64, HostRate)>,
    /// Newest first.
    events: Vec<Told>,
}

#[derive(Serialize)]
struct Told {
    time: u64,
    severity: Severity,
    message: String,
}

/// Evenly spaced slots of a table. A backend is its position in the service's status.
#[derive(Serialize)]
struct Picture {
    owners: Vec<Option<u16>>,
    /// Cells, each with the backend that it is leaving.
    moving: Vec<(usize, Option<u16>)>,
    held: Vec<usize>,
}

impl Page {
    /// `status` must be of `balancer`. Without a `wanted` service, it selects the first.
    pub fn new(
        mut status: Status,
        balancer: &Balancer,
        recent: &Recent,
        wanted: Option<&str>,
        now: SystemTime,
    ) -> Self {
        let services = &mut status.services;
        let selected = services.iter().position(|it| Some(&*it.name) == wanted).unwrap_or(0);
        let tallies =
            services.iter().map(|it| Condition::ALL.map(|state| it.count(state))).collect();
        for (_, other) in services.iter_mut().enumerate().filter(|(index, _)| *index != selected) {
            other.backends = Vec::new();
        }
        let events = recent.events().into_iter().rev().map(|(time, event)| Told {
            time: milliseconds(time),
            severity: event.severity(),
            message: event.to_string(),
        });
        let history = recent.history().into_iter();
        Self {
            version: env!("CARGO_PKG_VERSION"),
            now: milliseconds(now),
            unfit: status.unfit(),
            status,
            tallies,
            selected,
            picture: balancer.services().get(selected).map(|service| Picture::of(service)),
            history: history.map(|(time, rate)| (milliseconds(time), rate)).collect(),
            events: events.collect(),
        }
    }
}

impl Picture {
    fn of(service: &Service) -> Self {
        let state = &service.state;
        let mut positions = vec![None; state.members.len()];
        for ((number, _), position) in service.members_in_order().zip(0..) {
            positions[number.index()] = Some(position);
        }
        let (size, cells) = (state.table.len(), state.table.len().min(CELLS));
        let mut picture = Self { owners: Vec::new(), moving: Vec::new(), held: Vec::new() };
        for cell in 0..cells {
            let slot = cell * size / cells;
            picture.owners.push(positions[state.table[slot].index()]);
            let unsettled = state.lanes.iter().filter_map(|lane| {
                let slots = lane.unsettled();
                Some(slots[slots.binary_search_by_key(&slot, |it| it.slot as usize).ok()?])
            });
            match unsettled.max_by_key(|it| it.is_moving(&state.table)) {
                Some(it) if it.is_moving(&state.table) => {
                    picture.moving.push((cell, positions[it.previous.index()]));
                }
                Some(_) => picture.held.push(cell),
                None => {}
            }
        }
        picture
    }
}

fn milliseconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}
