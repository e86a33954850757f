//! One member of the model: the real state and the real decisions, with each task's work as a step.

use std::{net::IpAddr, sync::Arc};

use lb_core::{
    cluster::{Bulletin, Inbox, Key, Leader, Ledger, Pledge, Revision, Survey, Write},
    config::Protocol,
    simulate::{HZ, World},
    state::{Balancer, Blueprint, Legacy, Scope, Surveyor},
};

use super::etcd::Etcd;

pub const LEASE: u64 = 20;
pub const STEPS: usize = 6;

pub struct Node {
    name: String,
    pub world: World,
    pub balancer: Balancer,
    pub survey: Arc<Survey>,
    /// Until when each step does nothing.
    pub stalled: [u64; STEPS],
    /// These two outlast a controller.
    fence: u64,
    lease: Option<usize>,
    session: Option<Session>,
}

struct Session {
    until: u64,
    pledge: Pledge<u64>,
    ledger: Ledger,
    /// The inbox, and the revision that it has reached.
    inbox: (Inbox, Revision),
    reported: Vec<Write>,
    leader: Option<(Leader, Revision)>,
    /// A decision on its way to etcd, with its epoch.
    sent: Option<(Vec<Write>, Revision)>,
    awaited: Revision,
}

impl Node {
    pub fn new(nth: usize, blueprint: &Arc<Blueprint>) -> Self {
        let (world, (survey, stalled, fence, lease, session)) =
            (World::default(), Default::default());
        let balancer = Legacy::default().configure(blueprint, false, world.moment()).unwrap();
        Self { name: format!("lb-{nth}"), world, balancer, survey, stalled, fence, lease, session }
    }

    pub fn restart(&mut self) {
        self.session = None;
    }

    /// The backends that its data plane would send any packet of the `failover` service to.
    pub fn primaries(&self, now: u64) -> Vec<IpAddr> {
        let members = self.balancer.services()[0].members().map(|(_, member)| member);
        let reached = members.filter(|it| now < self.fence && !it.is_cut(Protocol::Tcp));
        reached.map(|member| member.address).collect()
    }

    pub fn step(&mut self, step: usize, etcd: &mut Etcd) {
        self.world.now = etcd.now + 1;
        let steps =
            [Self::renew, Self::watch, Self::enact, Self::report, Self::lead, Self::deliver];
        if self.stalled[step] <= etcd.now {
            steps[step](self, etcd);
        }
    }

    fn renew(&mut self, etcd: &mut Etcd) {
        let until = etcd.now + LEASE;
        let inherited = self.lease.filter(|lease| etcd.now < etcd.leases[*lease]);
        let lease = *self.lease.insert(inherited.unwrap_or(etcd.leases.len()));
        etcd.leases.resize(etcd.leases.len().max(lease + 1), 0);
        etcd.leases[lease] = until;
        if let Some(session) = self.session.as_mut().filter(|_| inherited.is_some()) {
            session.until = until;
            return;
        }
        let enrolment = serde_json::json!({ "identity": 0, "host": "", "lease_seconds": 2 });
        etcd.write(vec![Key::Member(self.name.clone()).with(&enrolment)], Some(lease));
        let (pledge, mut ledger) = (Pledge::new(inherited.map(|_| until)), Ledger::at(0));
        etcd.changes(0, etcd.revision()).for_each(|entry| ledger.record(entry).unwrap());
        let (inbox, reported, leader, sent, awaited) = Default::default();
        self.session =
            Some(Session { until, pledge, ledger, inbox, reported, leader, sent, awaited });
    }

    fn watch(&mut self, etcd: &mut Etcd) {
        let Some(Session { ledger, .. }) = &mut self.session else { return };
        let up_to = etcd.revision().min(ledger.revision + 20);
        etcd.changes(ledger.revision, up_to).for_each(|entry| ledger.record(entry).unwrap());
    }

    fn enact(&mut self, etcd: &mut Etcd) {
        let session = self.session.as_mut().filter(|session| etcd.now < session.until);
        let (ledger, now) = (session.as_ref().map(|session| &session.ledger), self.world.moment());
        self.balancer = self.balancer.in_cluster(ledger, now).step(&self.world, now, Scope::All);
        self.survey = Surveyor::default().survey(&self.balancer, &Arc::default()).clone();
        if let Some(Session { until, pledge, ledger, .. }) = session {
            pledge.take(ledger.primaries.round, *until);
            pledge.fulfil(ledger.primaries.round);
            self.fence = *until;
        }
    }

    fn report(&mut self, etcd: &mut Etcd) {
        let Some(session) = self.session.as_mut().filter(|it| etcd.now < it.until) else { return };
        let round = session.pledge.confirmed(session.ledger.primaries.round, etcd.now).0;
        let bulletin =
            Bulletin { round, tables: self.survey.tables_digest(), ..Bulletin::default() };
        let reports = self.survey.reports().into_iter();
        let reports = reports.map(|(shard, it)| Key::Report(self.name.clone(), shard).with(&it));
        let writes: Vec<_> =
            reports.chain([Key::Bulletin(self.name.clone()).with(&bulletin)]).collect();
        if writes != session.reported {
            etcd.write(writes.clone(), self.lease);
            session.reported = writes;
        }
    }

    fn lead(&mut self, etcd: &mut Etcd) {
        let Some(session) = &mut self.session else { return };
        let Session { ledger, inbox: (inbox, read), .. } = session;
        let Some(epoch) = ledger.epoch_of(&self.name) else {
            if etcd.now < session.until && etcd.created(&Key::Leader).is_none() {
                etcd.write(vec![Key::Leader.with(&self.name)], self.lease);
            }
            return;
        };
        if session.sent.is_none() && ledger.revision >= session.awaited {
            etcd.changes(*read, etcd.revision()).for_each(|entry| inbox.record(entry).unwrap());
            *read = etcd.revision();
            session.leader.take_if(|(_, known)| *known != epoch);
            let (leader, _) = session.leader.get_or_insert((Leader::new(&self.name, epoch), epoch));
            let decision = leader.decide(ledger, inbox, &self.survey, HZ.duration(etcd.now as u32));
            session.sent = Some((decision.writes, epoch)).filter(|(writes, _)| !writes.is_empty());
        }
    }

    fn deliver(&mut self, etcd: &mut Etcd) {
        let Some(session) = &mut self.session else { return };
        match session.sent.take() {
            Some((writes, epoch)) if etcd.created(&Key::Leader) == Some(epoch) => {
                etcd.write(writes, None);
                session.awaited = etcd.revision();
            }
            sent => etcd.refused += u64::from(sent.is_some()),
        }
    }
}
