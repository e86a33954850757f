//! One service of one peer, as it last reported it.

use std::sync::Arc;

use lb_common::image::Number;

use super::{
    clock::PeerClock,
    local::LocalService,
    wire::{BackendReport, LaneKind, LaneReport, ServiceReport},
};
use crate::{config::Endpoint, state::peer_news::Keepers, time::Moment};

pub(super) struct Remote {
    pub report: Arc<ServiceReport>,
    /// Its counterpart here.
    pub local: Option<Arc<LocalService>>,
    pub clock: PeerClock,
    /// In the report's order.
    pub views: Vec<View>,
    /// The backends that it has drained or removed.
    pub leaving: Vec<Endpoint>,
    /// It is from an earlier connection, and the peer may not have it any more.
    pub is_stale: bool,
}

/// What is known of a lane's slots. A report has only their digest, which is mostly that of this
/// balancer's own. If not, the peer is asked.
#[derive(Default)]
pub(super) struct View {
    /// The last that were known, and the report that they went with.
    known: Option<(Arc<Keepers>, Arc<ServiceReport>)>,
    /// Set while those of the latest report are not known.
    pub unknown_since: Option<Moment>,
    pub is_asked_for: bool,
}

impl ServiceReport {
    pub(super) fn lane(&self, kind: LaneKind) -> Option<&LaneReport> {
        self.lanes.iter().find(|lane| lane.kind == kind)
    }

    pub(super) fn backend(&self, number: u16) -> Option<&BackendReport> {
        self.backends.get(usize::from(number))?.as_ref()
    }
}

impl BackendReport {
    pub(super) fn may_have_flows(&self, kind: LaneKind) -> bool {
        self.is_in_use && kind.protocol().is_none_or(|protocol| !self.is_cut[protocol as usize])
    }
}

impl Remote {
    pub fn new(
        report: Arc<ServiceReport>,
        before: Option<Self>,
        clock: PeerClock,
        now: Moment,
    ) -> Self {
        let view = |lane: &LaneReport| {
            let old = before.as_ref().and_then(|before| before.lane(lane.kind));
            View {
                known: old.and_then(|(_, view)| view.known.clone()),
                unknown_since: old.and_then(|(_, view)| view.unknown_since).or(Some(now)),
                is_asked_for: false,
            }
        };
        let views = report.lanes.iter().map(view).collect();
        let leaving = report.backends.iter().flatten().filter(|backend| backend.leaving.is_some());
        let leaving = leaving.map(|backend| backend.endpoint).collect();
        Self { report, local: None, clock, views, leaving, is_stale: false }
    }

    pub fn lane(&self, kind: LaneKind) -> Option<(&LaneReport, &View)> {
        self.report.lanes.iter().zip(&self.views).find(|(lane, _)| lane.kind == kind)
    }

    /// Takes the keepers that are known here already. Those of another shape are of no use.
    pub fn recognise(&mut self) {
        for (lane, view) in self.report.lanes.iter().zip(&mut self.views) {
            let own = self.local.as_ref().and_then(|local| local.lane(lane.kind));
            let candidates = own.map(|own| &own.keepers).into_iter().chain(view.keepers());
            if let Some(keepers) =
                candidates.into_iter().find(|it| it.digest == lane.keepers).cloned()
            {
                view.learn(keepers, &self.report);
            }
        }
    }

    /// The lanes whose keepers must be asked for.
    pub fn unknown(&self) -> impl Iterator<Item = usize> {
        (0..self.views.len()).filter(|&nth| {
            let lane = &self.report.lanes[nth];
            let own = self.local.as_ref().and_then(|local| local.lane(lane.kind));
            self.views[nth].unknown_since.is_some()
                && own.is_some_and(|own| own.shape == lane.shape)
        })
    }

    pub fn learn_keepers(&mut self, nth: usize, slots: Vec<u16>) {
        let backends = self.report.backends.iter().map(|it| Some(it.as_ref()?.endpoint)).collect();
        let (digest, slots) =
            (self.report.lanes[nth].keepers, slots.into_iter().map(Number).collect());
        self.views[nth].learn(Arc::new(Keepers { digest, backends, slots }), &self.report);
    }

    /// Until the latest keepers are known, slots that have left the earlier ones count too.
    pub fn moving_slots(&self, kind: LaneKind) -> impl Iterator<Item = u32> {
        let behind =
            self.lane(kind).map(|(_, view)| view).filter(|view| view.unknown_since.is_some());
        let earlier = behind.and_then(|view| view.known.as_ref()).map(|(_, report)| report);
        let lanes = earlier.into_iter().chain([&self.report]).filter_map(move |it| it.lane(kind));
        lanes.flat_map(|lane| &lane.moves).flat_map(|(_, slots)| slots).copied()
    }
}

impl View {
    pub fn keepers(&self) -> Option<&Arc<Keepers>> {
        self.known.as_ref().map(|(keepers, _)| keepers)
    }

    fn learn(&mut self, keepers: Arc<Keepers>, report: &Arc<ServiceReport>) {
        *self = Self { known: Some((keepers, report.clone())), ..Self::default() };
    }
}
