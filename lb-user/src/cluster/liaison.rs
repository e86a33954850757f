//! The engine's side of a cluster: it hears what is agreed, and says what it has in force.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
};

use anyhow::Result;
use ipnet::IpNet;
use lb_cluster::{Account, Outlook};
use lb_core::{
    cluster::{Bulletin, Isolation, Ledger, Registered},
    config::Question,
    discovery::{Answer, Answers},
    network::Network,
    state::{Balancer, Surveyor},
};
use tokio::{
    select,
    sync::watch,
    time::{Instant, sleep_until},
};
use tracing::{info, warn};

use super::{Cluster, busy::Busy};
use crate::dataplane::DataPlane;

pub struct Liaison {
    pub cluster: Arc<Cluster>,
    news: watch::Receiver<Outlook>,
    outlook: Outlook,
    /// Whether its lease lasted when it last heard.
    is_current: bool,
    /// Until the data plane has had the lease in `outlook`.
    is_lease_new: bool,
    /// Whether it has ever found the cluster to have no services.
    has_seen_none: bool,
    registered: Arc<Registered>,
    /// Without them, a member that starts while etcd is away would announce with no flows.
    stored_peers: Option<BTreeMap<String, SocketAddr>>,
    surveyor: Surveyor,
    bulletin: Bulletin,
    presence: Option<Presence>,
    isolation: Isolation,
    busy: Busy,
    started: Instant,
}

/// What the engine has put in force, with all that the liaison has told it.
pub struct Enacted<'a> {
    pub balancer: &'a Balancer,
    pub data_plane: &'a DataPlane,
    pub network: &'a Arc<Network>,
    pub own_answers: &'a Arc<Answers>,
    pub is_serving: bool,
}

/// Where this member is on the network. It takes a pass over all services, so it is kept for as
/// long as the configuration and the network stay the same.
struct Presence {
    balancer: Balancer,
    network: Arc<Network>,
    subnets: BTreeSet<IpNet>,
    sync: Option<SocketAddr>,
}

impl Liaison {
    pub fn new(cluster: Arc<Cluster>) -> Result<Self> {
        let mut liaison = Self {
            news: cluster.member.subscribe(),
            registered: Arc::new(cluster.store.registered()?),
            stored_peers: cluster.store.peers()?,
            cluster,
            outlook: Outlook::default(),
            is_current: false,
            is_lease_new: false,
            has_seen_none: false,
            surveyor: Surveyor::default(),
            bulletin: Bulletin::default(),
            presence: None,
            isolation: Isolation::default(),
            busy: Busy::default(),
            started: Instant::now(),
        };
        liaison.hear();
        Ok(liaison)
    }

    /// Returns whether [`Liaison::answer`] may now say something else. Safe to cancel.
    pub async fn changed(&mut self) -> bool {
        let lease_end = self.outlook.lease.as_ref().map(|it| it.until).filter(|_| self.is_current);
        select! {
            _ = self.news.changed() => {}
            () = sleep_until(lease_end.unwrap_or(self.started)), if lease_end.is_some() => {}
        }
        let sources = |it: &Self| (it.registered.clone(), it.ledger().map(|it| it.answers.clone()));
        let (before, was_current) = (sources(self), self.is_current);
        self.hear();
        match (was_current, self.is_current) {
            (true, false) => warn!("without a lease: going by this balancer's own checks"),
            (false, true) => info!("going by the cluster's verdicts"),
            _ => {}
        }
        sources(self) != before
    }

    fn hear(&mut self) {
        let outlook = self.news.borrow_and_update().clone();
        let before = std::mem::replace(&mut self.outlook, outlook);
        self.is_current = self.outlook.current(Instant::now()).is_some();
        self.is_lease_new = true;
        let Some(ledger) = &self.outlook.ledger else { return };
        self.has_seen_none |= ledger.services.is_none();
        self.registered = ledger.registered.clone();
        let node = self.cluster.member.node();
        let was_known = before.ledger.is_some_and(|before| before.rivals.contains_key(node));
        if let Some(host) = ledger.rivals.get(node).filter(|_| !was_known) {
            warn!("a second balancer, on {host}, has this member's node name {node:?}");
        }
    }

    /// Whether it has no services only because it could not read them.
    pub fn is_uninformed(&self) -> bool {
        !self.has_seen_none && self.cluster.services.borrow().in_force.is_none()
    }

    /// `None` while the member is on its own.
    pub fn ledger(&self) -> Option<&Ledger> {
        self.outlook.ledger.as_ref().filter(|_| self.is_current)
    }

    /// What counts in place of this member's own lookup.
    pub fn answer(&self, question: &Question) -> Option<Answer> {
        let Question::Registered(service) = question else {
            return self.ledger()?.answer(question).cloned();
        };
        let endpoints = self.registered.get(&**service)?.keys().copied().collect();
        Some(Answer { endpoints, trouble: None })
    }

    /// The members' `[sync]` addresses, as last heard.
    pub fn peers(&self) -> Option<Vec<SocketAddr>> {
        let heard = self.outlook.ledger.as_ref().map(|ledger| &*ledger.peers);
        Some(heard.or(self.stored_peers.as_ref())?.values().copied().collect())
    }

    /// Returns whether this member is isolated, unless it is too soon to say.
    pub fn follow(&mut self, in_force: &Enacted) -> Option<bool> {
        let now = Instant::now();
        let survey = self.surveyor.survey(in_force.balancer, in_force.own_answers).clone();
        let mut is_isolated = Some(false);
        if let Outlook { ledger: Some(ledger), lease: Some(lease), .. } = &self.outlook {
            let (lease_end, elapsed) = (lease.until - self.started, now - self.started);
            is_isolated = self.isolation.judge(&survey, ledger, lease_end, elapsed);
            let counts = &*in_force.data_plane.shared().counters;
            if let Some(busy) = self.busy.sample(in_force.balancer, ledger, counts, now) {
                self.bulletin.busy = busy;
            }
            if self.is_current {
                self.bulletin.drains = ledger.drains.modified;
                self.cluster.drains_in_force.send_replace(ledger.drains.modified);
            }
        }
        let Presence { subnets, sync, .. } = self.presence(in_force);
        let sync = *sync;
        self.bulletin.subnets = if in_force.is_serving { subnets.clone() } else { BTreeSet::new() };
        self.pass_on_lease(in_force.data_plane);

        let (services, bulletin) = (self.cluster.services.borrow(), &mut self.bulletin);
        (bulletin.services, bulletin.refusal) = (services.digest(), services.refusal.clone());
        bulletin.tables = survey.tables_digest();
        bulletin.is_isolated = is_isolated.unwrap_or(bulletin.is_isolated);
        bulletin.failed_lookups = survey.answers.values().filter(|it| it.trouble.is_some()).count();
        let account = Account { survey, bulletin: bulletin.clone(), sync };
        self.cluster.member.give(account);
        is_isolated
    }

    fn presence(&mut self, &Enacted { balancer, network, .. }: &Enacted) -> &Presence {
        let config = balancer.config();
        self.presence.take_if(|known| {
            !std::ptr::eq(known.balancer.config(), config) || !Arc::ptr_eq(&known.network, network)
        });
        self.presence.get_or_insert_with(|| Presence {
            balancer: balancer.clone(),
            network: network.clone(),
            subnets: network.claimed_subnets(config),
            sync: network.sync_address(config),
        })
    }

    fn pass_on_lease(&mut self, data_plane: &DataPlane) {
        let (member, tenure) = (&self.cluster.member, data_plane.tenure());
        if self.is_lease_new
            && let Some(until) = member.confirm(&self.outlook)
        {
            match self.is_current {
                true => tenure.forward_until(until.into_std()),
                false => tenure.fence(),
            }
            self.is_lease_new = false;
        }
        let holds = !self.bulletin.subnets.is_empty()
            && self.ledger().is_some_and(|ledger| ledger.holders.contains(member.node()));
        tenure.hold_until(
            self.outlook.lease.as_ref().filter(|_| holds).map(|it| it.until.into_std()),
        );
    }
}
