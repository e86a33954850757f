//! Takes a cluster's word on health, drains and primaries, in place of this balancer's own.

use std::sync::Arc;

use lb_common::image::Number;

use super::{Balancer, Member, Service};
use crate::{
    cluster::{BackendId, Ledger, Seat},
    config::Scheduler,
    time::Now,
};

impl Balancer {
    /// Without a `ledger` it goes by its own verdicts, but keeps its drains, and chooses no other
    /// primary. The result must take a [`Balancer::step`] before it is put in force.
    #[must_use]
    pub fn in_cluster(&self, ledger: Option<&Ledger>, now: Now) -> Self {
        let mut next = self.clone();
        for service in &mut next.services {
            if let Some(agreed) = service.in_cluster(ledger, now) {
                *service = Arc::new(agreed);
            }
        }
        next
    }
}

impl Service {
    /// `None` if nothing changes.
    fn in_cluster(&self, ledger: Option<&Ledger>, now: Now) -> Option<Self> {
        let name = &*self.state.name;
        let id = |member: &Member| BackendId::of(name, member.endpoint());
        let drains = ledger.map(|ledger| ledger.drains.value.get(name));
        let agreed = |member: &Member| {
            let ledger = ledger.filter(|_| !member.is_removed());
            let leaving = match drains.filter(|_| ledger.is_some()) {
                Some(names) if names.is_some_and(|names| names.contains(&*member.name)) => {
                    Some(member.leaving.unwrap_or(now.moment))
                }
                Some(_) => None,
                None => member.leaving,
            };
            (ledger.and_then(|ledger| ledger.ruling(id(member))), leaving)
        };
        let number = |is_it: &dyn Fn(&Member) -> bool| {
            self.members().find(|(_, member)| is_it(member)).map_or(Number::NONE, |found| found.0)
        };
        let appointed = (self.config.scheduler == Scheduler::Failover).then(|| {
            match ledger.map(|ledger| ledger.primaries.seats.get(name)) {
                Some(Some(Seat::Held(primary))) => number(&|member| id(member) == *primary),
                Some(_) => Number::NONE,
                None => self.appointed.unwrap_or_else(|| number(&Member::takes_new)),
            }
        });

        let is_same = |member: &Member| agreed(member) == (member.ruling.as_ref(), member.leaving);
        if appointed == self.appointed && self.members().all(|(_, member)| is_same(member)) {
            return None;
        }
        let mut next = Self { appointed, due: Self::AT_ONCE, ..self.clone() };
        for member in next.state.members.iter_mut().flatten() {
            let (ruling, leaving) = agreed(member);
            (member.ruling, member.leaving) = (ruling.cloned(), leaving);
        }
        Some(next)
    }
}
