//! Which drained backends still get packets from this member, for `drain --wait` on any other.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use lb_core::{
    cluster::{BackendId, Bulletin, Ledger, Revision},
    state::{Balancer, columns::Counts},
};
use tokio::time::Instant;

const SAMPLE: Duration = Duration::from_millis(100);
/// So that steady traffic is one piece of news.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Busy {
    /// Each one's count of packets, and when that last rose.
    seen: BTreeMap<BackendId, (u64, Instant)>,
    sampled: Option<(Revision, Instant)>,
}

impl Busy {
    /// `None` if it has looked too lately to have anything new.
    pub fn sample(
        &mut self,
        balancer: &Balancer,
        ledger: &Ledger,
        counts: &dyn Counts,
        now: Instant,
    ) -> Option<BTreeSet<BackendId>> {
        let drains = &ledger.drains;
        if self.sampled.is_some_and(|(seen, at)| seen == drains.modified && now < at + SAMPLE) {
            return None;
        }
        self.sampled = Some((drains.modified, now));
        let before = std::mem::take(&mut self.seen);
        for (name, drained) in &*drains.value {
            let members = balancer.service(name).into_iter().flat_map(|service| service.members());
            for (_, member) in members.filter(|(_, member)| drained.contains(&*member.name)) {
                let id = BackendId::of(name, member.endpoint());
                let packets = counts.forwarded(member.counter()).packets;
                let unchanged = before.get(&id).filter(|(known, _)| *known == packets);
                self.seen.insert(id, unchanged.copied().unwrap_or((packets, now)));
            }
        }
        let busy = self.seen.iter().filter(|(_, (_, since))| now < *since + LINGER);
        Some(busy.map(|(id, _)| *id).take(Bulletin::MOST_BUSY).collect())
    }
}
