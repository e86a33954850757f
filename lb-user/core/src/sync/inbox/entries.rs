//! Fits a peer's entries, and its failures to record, into this balancer's tables.

use lb_common::tracking::{Age, failure_cell};

use super::Inbox;
use crate::{
    config::limits,
    sync::{
        NoRoom, Occasion, Store,
        local::{LocalLane, LocalService, Naming},
        nat,
        news::Changes,
        tracked,
        wire::{LaneKind, Millis, TrackedFlow, TranslatedFlow},
    },
    time::{Moment, Now},
};

/// Where a peer's entry belongs.
struct Target<'a> {
    service: &'a LocalService,
    lane: &'a LocalLane,
    naming: Naming,
    age: Age,
}

impl Inbox {
    /// The entry was last renewed `silence` milliseconds before it was `sent`.
    fn target(
        &self,
        lane: u32,
        backend: u16,
        (sent, silence): (Moment, u32),
        now: Now,
    ) -> Option<Target<'_>> {
        let (remote, theirs) = self.lane(lane)?;
        let service = remote.local.as_deref()?;
        let lane = service.lane(theirs.kind)?;
        let naming = service.naming(lane, &remote.report.backend(backend)?.endpoint)?;
        let ticks = |millis: u32| {
            let longest = 2 * limits::IDLE_TIMEOUT.as_millis() as u64;
            u64::from(millis).min(longest) * u64::from(now.hz.0) / 1000
        };
        // Its epochs may be longer, and it renews only once in each.
        let life = lane.life.max(ticks(theirs.life) as u32);
        let seen = Moment(sent.0.saturating_sub(ticks(silence)));
        Some(Target { service, lane, naming, age: Age { seen: seen.tick(), life } })
    }

    pub(super) fn account(&mut self, stored: Option<Result<(), NoRoom>>, lane: u32, backend: u16) {
        match stored {
            Some(Ok(())) => {}
            Some(Err(NoRoom)) => self.unstored += 1,
            None => {
                let backend =
                    self.lane(lane).and_then(|(remote, _)| remote.report.backend(backend));
                let missed = backend.map(|backend| (lane, backend.endpoint));
                self.missed.extend(missed);
            }
        }
    }

    /// `None` if its lane or its backend is not here.
    pub(super) fn store_tracked(
        &self,
        theirs: &TrackedFlow,
        occasion: Occasion,
        sent: Moment,
        store: &Store,
        changes: &mut Changes,
    ) -> Option<Result<(), NoRoom>> {
        let now = store.now();
        let Target { service, lane, naming, age } =
            self.target(theirs.lane, theirs.backend, (sent, theirs.silence), now)?;
        let (flow, slots) = (theirs.flow.into(), service.slots(lane));
        let slot = match lane.kind {
            LaneKind::Tracked(_) => service.slot_of(&flow),
            LaneKind::Sticky => 0,
            LaneKind::Translated(_) => return None,
        };
        let import = tracked::Import {
            service,
            lane,
            naming,
            flow,
            slot,
            progress: theirs.progress,
            age,
            occasion,
            is_newcomer: changes.is_newcomer,
        };
        let stored = import.store(store);
        changes.name(service, naming);
        match slots {
            Some(_) if stored.is_err() && !import.is_opening() => {
                store.clocks.restart(failure_cell(lane.id, slot), now.moment);
            }
            Some(slots)
                if stored.is_ok() && !slots.is_recording(slot, &service.service.state.table) =>
            {
                changes.hold(lane.id, slot);
            }
            _ => {}
        }
        Some(stored)
    }

    pub(super) fn store_translated(
        &self,
        theirs: &TranslatedFlow,
        occasion: Occasion,
        sent: Moment,
        store: &Store,
        changes: &mut Changes,
    ) -> Option<Result<(), NoRoom>> {
        let Target { service, lane, naming, age } =
            self.target(theirs.lane, theirs.backend, (sent, theirs.silence), store.now())?;
        let LaneKind::Translated(protocol) = lane.kind else { return None };
        if !nat::floats(&service.service, &theirs.inside.into()) {
            return Some(Ok(()));
        }
        changes.name(service, naming);
        Some(nat::Import { theirs, service, lane, protocol, naming, age, occasion }.store(store))
    }

    pub(super) fn restart_clocks(
        &self,
        lane: u32,
        slots: &[(u32, Millis)],
        store: &Store,
    ) -> Option<()> {
        let (remote, theirs) = self.lane(lane)?;
        let own =
            remote.local.as_ref()?.lane(theirs.kind).filter(|own| own.shape == theirs.shape)?;
        for (slot, at) in slots {
            let (cell, at) = (failure_cell(own.id, *slot), self.clock.moment(*at, store.now()));
            if store.clocks.restarted(cell) < at {
                store.clocks.restart(cell, at);
            }
        }
        Some(())
    }
}
