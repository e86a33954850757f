//! The events between one state and the next.

use std::sync::Arc;

use super::{CUT, Event, GONE};
use crate::{
    config::{Protocol, Scheduler, WhenDown},
    state::{Balancer, Condition, Member, Service},
    text::count,
};

/// For each service, causes come before their effects. With no state `before`, as at the start,
/// all that is not simply up is news.
pub fn changes(before: Option<&Balancer>, after: &Balancer) -> Vec<Event> {
    let mut events = Vec::new();
    for service in after.services() {
        let old = before.and_then(|before| before.service(&service.state.name));
        if old.is_some_and(|old| Arc::ptr_eq(old, service)) {
            continue;
        }
        let old = old.map(|old| &**old);
        add_backends(old, service, &mut events);
        let (previous, primary) = (old.and_then(Service::primary), service.primary());
        let place = |member: Option<&Member>| member.map(|member| (member.address, member.port));
        if place(previous) != place(primary) && service.config.scheduler == Scheduler::Failover {
            events.push(Event::Primary {
                service: service.state.name.clone(),
                backend: primary.map(|member| member.name.clone()),
                address: primary.map(|member| member.address),
                previous: previous.map(|member| member.name.clone()),
            });
        }
        if old.is_some_and(|old| old.is_down) != service.is_down {
            events.push(Event::Service {
                service: service.state.name.clone(),
                state: if service.is_down { "down" } else { "up" },
                reason: service.is_down.then(|| why_down(service)),
            });
        }
    }
    events
}

fn add_backends(old: Option<&Service>, service: &Service, events: &mut Vec<Event>) {
    let mut add = |member: &Member, state, reason| {
        let (service, backend) = (service.state.name.clone(), member.name.clone());
        events.push(Event::Backend { service, backend, address: member.address, state, reason });
    };
    for (number, member) in service.members_in_order() {
        let old = old.and_then(|old| old.state.member(number));
        // A backend that joins and is up is no news.
        if old.map_or(Condition::Up, |old| old.condition) != member.condition {
            let reason = member.fault().filter(|_| member.condition == Condition::Down);
            add(member, member.condition.name(), reason);
        }
        if member.condition == Condition::Draining
            && member.is_cut(Protocol::Tcp)
            && old.is_some_and(|old| !old.is_cut(Protocol::Tcp))
        {
            add(member, CUT, None);
        }
    }
    for (number, member) in old.iter().flat_map(|old| old.members()) {
        if service.state.member(number).is_none() {
            add(member, GONE, None);
        }
    }
}

fn why_down(service: &Service) -> String {
    let needed = count(service.config.min_up.into(), "healthy backend");
    let effect = match service.config.when_down {
        WhenDown::Spread => "tries all that are",
        WhenDown::Reject => "refuses new flows",
        WhenDown::Drop => "drops new flows",
    };
    format!("it lacks {needed} in rotation, so it {effect}")
}
