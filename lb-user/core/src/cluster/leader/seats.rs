//! The primary of each `failover` service.

use super::{Inbox, rulings::Rulings};
use crate::{
    cluster::{BackendId, Ledger, Primaries, Seat, ServiceSurvey, Survey},
    config::Scheduler,
};

pub(super) fn fill(
    ledger: &Ledger,
    inbox: &Inbox,
    survey: &Survey,
    rulings: &Rulings,
) -> Primaries {
    // One that joins after this ledger's revision starts from seats at least as new.
    let rounds = ledger.members.keys().map(|node| inbox.bulletin(node).map_or(0, |it| it.round));
    let confirmed = rounds.min().unwrap_or(0);
    let emptied = Seat::Empty(ledger.primaries.round + 1);

    let services = survey.services.iter().filter(|it| it.config.scheduler == Scheduler::Failover);
    let seats = services.map(|service| {
        let field = Field { service, rulings, ledger };
        let seat = match ledger.primaries.seats.get(&service.config.name) {
            Some(&Seat::Held(primary)) if field.keeps_seat(primary) => Seat::Held(primary),
            Some(&Seat::Empty(round)) => field
                .successor()
                .filter(|_| round <= confirmed)
                .map_or(Seat::Empty(round), Seat::Held),
            // A new service may be an old one by another name.
            Some(Seat::Held(_)) | None => emptied,
        };
        (service.config.name.clone(), seat)
    });
    let mut next = Primaries { round: ledger.primaries.round, seats: seats.collect() };
    next.round += u64::from(next.seats.values().any(|seat| *seat == emptied));
    next
}

/// The backends of one service.
struct Field<'a> {
    service: &'a ServiceSurvey,
    rulings: &'a Rulings,
    ledger: &'a Ledger,
}

impl Field<'_> {
    /// Whether it would take new flows. `None` before there is a ruling.
    fn is_fit(&self, index: usize) -> Option<bool> {
        let (seen, config) = (&self.service.backends[index], &self.service.config.backends[index]);
        if seen.is_drained || config.weight == 0 {
            return Some(false);
        }
        Some(self.rulings[seen.id.shard()].get(&seen.id)?.health.portion().is_any())
    }

    /// A primary that is only drained keeps its connections until it has a successor.
    fn keeps_seat(&self, primary: BackendId) -> bool {
        let is_up = self.rulings[primary.shard()].get(&primary).is_some_and(|it| it.health.is_up());
        let index = self.service.backends.iter().position(|backend| backend.id == primary);
        is_up && index.is_some_and(|at| self.is_fit(at) == Some(true) || self.successor().is_none())
    }

    /// The first that is fit, backups last, once all before it are known not to be.
    fn successor(&self) -> Option<BackendId> {
        let config = &self.service.config;
        let registered = self.ledger.registered.get(&config.name);
        let first_registered = config.backends.iter().position(|backend| backend.is_registered());
        let rank = |&index: &usize| {
            let backend = &config.backends[index];
            let Some(place) = first_registered.filter(|_| backend.is_registered()) else {
                return (backend.is_backup, index, 0);
            };
            let endpoints = [backend.endpoint(), backend.address.into()];
            let when = endpoints.iter().filter_map(|it| registered?.get(it)).min();
            (backend.is_backup, place, when.copied().unwrap_or(i64::MAX))
        };
        let hopefuls =
            (0..config.backends.len()).filter(|index| self.is_fit(*index) != Some(false));
        let first = hopefuls.min_by_key(rank)?;
        self.is_fit(first).map(|_| self.service.backends[first].id)
    }
}
