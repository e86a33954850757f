//! Tells the log what became of each backend.

use std::sync::Arc;

use lb_core::{
    config::Protocol,
    state::{Balancer, Condition, Member, Service},
};
use tracing::{info, warn};

use crate::text::count;

pub fn log_start(balancer: &Balancer) {
    for service in balancer.services() {
        let members = service.members_in_order().map(|(_, member)| member);
        members.filter(|m| m.condition != Condition::Up).for_each(|m| log_condition(service, m));
        if service.is_down {
            log_down(service);
        }
    }
}

pub fn log_changes(before: &Balancer, after: &Balancer) {
    for service in after.services() {
        let old = before.service(&service.state.name);
        if old.is_some_and(|old| Arc::ptr_eq(old, service)) {
            continue;
        }
        match (old.is_some_and(|old| old.is_down), service.is_down) {
            (false, true) => log_down(service),
            (true, false) => info!("service {} is up", service.state.name),
            _ => {}
        }
        for (number, member) in service.members_in_order() {
            let old = old.and_then(|old| old.state.member(number));
            // A backend that joins and is up is no news.
            if old.map_or(Condition::Up, |old| old.condition) != member.condition {
                log_condition(service, member);
            }
            if member.condition == Condition::Draining
                && member.is_cut(Protocol::Tcp)
                && old.is_some_and(|old| !old.is_cut(Protocol::Tcp))
            {
                info!(
                    "{}: {} is cut, and loses the flows that it had",
                    service.state.name, member.name
                );
            }
        }
        for (number, member) in old.iter().flat_map(|old| old.members()) {
            if service.state.member(number).is_none() {
                info!("{}: {} has drained and is gone", service.state.name, member.name);
            }
        }
    }
}

fn log_down(service: &Service) {
    let (name, min_up) =
        (&service.state.name, count(service.config.min_up.into(), "healthy backend"));
    warn!("service {name} is down: it lacks {min_up} in rotation, so it tries all that are");
}

fn log_condition(service: &Service, member: &Member) {
    let (service, backend) = (&service.state.name, &member.name);
    match member.fault().filter(|_| member.condition == Condition::Down) {
        Some(reason) => warn!("{service}: {backend} is down: {reason}"),
        None => info!("{service}: {backend} is {}", member.condition.name()),
    }
}
