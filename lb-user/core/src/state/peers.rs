//! What the peers' reports change in the state.

use std::sync::Arc;

use lb_common::image::Number;
use rustc_hash::FxHashMap;

use super::{
    Accord, Balancer, Member, PeerNews, Recording, Service, ServiceState,
    columns::Columns,
    peer_news::{Guests, Past},
};
use crate::{
    checks::health::Health,
    config::{BackendConfig, Endpoint},
    time::Now,
};

impl Balancer {
    /// The result must take a [`Balancer::step`] before it is put in force. It may have more
    /// backends.
    #[must_use]
    pub fn follow_peers(&self, news: &PeerNews, now: Now) -> Self {
        let (mut next, mut columns) = (self.clone(), None);
        let mut take_column = |service, number| {
            let states = self.services.iter().map(|service| &service.state);
            columns
                .get_or_insert_with(|| Columns::used_by(states))
                .take_for_backend(service, number)
        };
        for service in &mut next.services {
            let guests = news.guests.get(&service.state.name);
            if guests.is_none() && !service.state.lanes.iter().any(|lane| news.concerns(lane.id)) {
                continue;
            }
            let mut changed = Service::clone(service);
            guests.inspect(|guests| changed.host(guests, &mut take_column, now));
            changed.follow_lanes(news, now);
            let (old, new) = (&service.state, &changed.state);
            if old.members != new.members || old.lanes != new.lanes {
                changed.due = Service::AT_ONCE;
                *service = Arc::new(changed);
            }
        }
        next
    }
}

impl Service {
    pub(crate) fn numbers_by_endpoint(&self) -> FxHashMap<Endpoint, Number> {
        self.members().map(|(number, member)| (member.endpoint(), number)).collect()
    }

    /// A guest is like a backend that has been removed: it takes no new flows, and keeps the rest.
    fn host(
        &mut self,
        guests: &Guests,
        take_column: &mut impl FnMut(u32, Number) -> u32,
        now: Now,
    ) {
        let known = self.numbers_by_endpoint();
        let members = &mut self.state.members;
        for member in members.iter_mut().flatten() {
            member.is_used_by_peer = guests.contains_key(&member.endpoint());
        }
        let mut number = 1;
        for (endpoint, guest) in guests.iter().filter(|(it, _)| !known.contains_key(it)) {
            number += members[number..].iter().take_while(|place| place.is_some()).count();
            if number > Number::MAX.index() {
                return;
            }
            let backend = BackendConfig::at(endpoint.address, endpoint.port);
            let mut member =
                Member::new(&backend, take_column(self.state.counters, Number(number as u16)), now);
            member.name = guest.name.clone();
            member.leaving = Some(guest.leaving.unwrap_or(now.moment));
            (member.removed, member.is_used_by_peer) = (Some(self.state.setup.clone()), true);
            // Until its own checks say otherwise.
            member.checked = Some(Health::Up);
            members.resize(members.len().max(number + 1), None);
            members[number] = Some(member);
        }
    }

    fn follow_lanes(&mut self, news: &PeerNews, now: Now) {
        let table = self.state.table.clone();
        for nth in 0..self.state.lanes.len() {
            let id = self.state.lanes[nth].id;
            if let Some(past) = news.pasts.get(&id) {
                self.inherit(nth, past, now);
            }
            for number in news.named.get(&id).into_iter().flatten() {
                if let Some(Some(member)) = self.state.members.get_mut(number.index()) {
                    member.empty = false;
                }
            }
            let lane = &mut self.state.lanes[nth];
            if let Some(held) = news.held.get(&id).filter(|_| lane.recording == Recording::OnChange)
            {
                lane.hold(held.iter().map(|slot| *slot as usize), &table, now.moment);
            }
            match news.accords.get(&id) {
                Some(Accord::With(agreed)) if *agreed == table => {
                    lane.accord = Accord::With(table.clone())
                }
                Some(accord) => lane.accord = accord.clone(),
                None => {}
            }
        }
    }

    fn inherit(&mut self, nth: usize, past: &Past, now: Now) {
        let (numbers, protocol) = (self.numbers_by_endpoint(), self.state.lanes[nth].protocol);
        let is_uncut = |n: &Number| self.state.member(*n).is_some_and(|it| !it.is_cut(protocol));
        let own: Vec<_> = (past.keepers.backends.iter())
            .map(|endpoint| numbers.get(endpoint.as_ref()?).copied().filter(is_uncut))
            .collect();
        if !past.is_complete {
            self.state.lanes[nth].learn(now.moment);
        }
        self.state.lanes[nth].inherit(&self.state.table, |slot| {
            let previous = (*own.get(past.keepers.slots.get(slot)?.index())?)?;
            Some((previous, past.clocks.get(&(slot as u32)).copied().unwrap_or(now.moment)))
        });
        let ServiceState { lanes, members, table, .. } = &mut self.state;
        for slot in lanes[nth].moving(table) {
            members[slot.previous.index()].iter_mut().for_each(|member| member.empty = false);
        }
    }
}
