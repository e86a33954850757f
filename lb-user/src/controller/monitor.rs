//! Gathers the facts about backends: which there are, their checks' verdicts, and the way to them.

use std::{borrow::Cow, collections::BTreeSet, net::IpAddr, sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::future::OptionFuture;
use lb_common::shared::Shared;
use lb_core::{
    config::{Config, Question},
    discovery::{Answer, Answers},
    image::Terrain,
    network::{Network, Obstacle},
    state::{
        Balancer,
        facts::{Observed, Verdicts},
    },
    time::Now,
};
use rustc_hash::{FxHashMap, FxHashSet};
use tokio::{select, sync::mpsc::UnboundedReceiver, time::Instant};

use crate::{
    cluster::Liaison,
    discovery::Discovery,
    host::{PathReports, Wanted, Watcher},
    instance::Instance,
    probes::{Paths, Prober, Verdict},
    runtime::task::Worker,
};

/// Time enough, beside a check's timeout, for a next hop that does not answer to be given up.
const FIRST_ROUND: Duration = Duration::from_secs(4);

pub struct Monitor {
    prober: Prober,
    _checks: Worker,
    paths: Paths,
    inbox: UnboundedReceiver<Verdict>,
    watcher: Watcher,
    discovery: Discovery,
    found: UnboundedReceiver<(Question, Answer)>,
    pub cluster: Option<Liaison>,
    pub own_answers: Arc<Answers>,
    /// With the cluster's in place of its own.
    pub answers: Arc<Answers>,
    pub verdicts: Arc<Verdicts>,
    pub network: Arc<Network>,
}

/// For the first checks and next hops of a new configuration's backends.
#[derive(Clone, Copy)]
pub struct Deadline {
    pub at: Instant,
    /// Not until each lookup has answered, since its backends have had no time before that.
    is_final: bool,
}

impl Deadline {
    /// Answers may keep changing, and must not put it off for ever.
    pub fn or_earlier(self, earlier: Option<Self>) -> Self {
        earlier.filter(|earlier| earlier.is_final).unwrap_or(self)
    }
}

pub enum News {
    /// Of the backends at these addresses.
    Health(FxHashSet<IpAddr>),
    Network,
    Answers,
    Cluster {
        has_answers: bool,
    },
}

impl Monitor {
    pub async fn start(instance: &Instance, cluster: Option<Liaison>) -> Result<Self> {
        let (watcher, network) = Watcher::start().await?;
        let checks = Worker::start("checks")?;
        let (prober, inbox) = Prober::new(checks.runtime.clone());
        let paths = Paths::new(instance, prober.outlook.clone());
        let (discovery, found) = Discovery::new();
        let (own_answers, answers, verdicts) = Default::default();
        Ok(Self {
            prober,
            _checks: checks,
            paths,
            inbox,
            watcher,
            discovery,
            found,
            cluster,
            own_answers,
            answers,
            verdicts,
            network,
        })
    }

    pub fn path_reports(&self) -> PathReports {
        self.watcher.path_reports()
    }

    /// Returns when each of `config`'s questions has an answer. A failed lookup keeps the `last`.
    pub async fn find_backends(&mut self, config: &Config, last: &Answers) -> Result<()> {
        self.discovery.ask(config.questions().collect(), last);
        while !self.has_answers() {
            self.changed().await?;
        }
        Ok(())
    }

    fn merge_answers(&mut self) {
        let agreed = |question| self.cluster.as_ref()?.answer(question);
        let merged = (self.own_answers.iter()).map(|(question, own)| {
            (question.clone(), agreed(question).unwrap_or_else(|| own.clone()))
        });
        self.answers = Arc::new(merged.collect());
    }

    /// In a cluster, `balancer` with what has been agreed. It must take a step.
    pub fn agreed<'a>(&self, balancer: &'a Balancer, now: Now) -> Cow<'a, Balancer> {
        let agreed = self.cluster.as_ref().map(|it| balancer.in_cluster(it.ledger(), now));
        agreed.map_or(Cow::Borrowed(balancer), Cow::Owned)
    }

    fn has_answers(&self) -> bool {
        self.discovery.questions().all(|question| self.answers.contains_key(question))
    }

    /// Watches the backends of these states and no others. Returns a deadline for
    /// [`Monitor::is_ready`].
    pub fn follow<'a>(&mut self, states: impl IntoIterator<Item = &'a Balancer>) -> Deadline {
        let (mut probes, mut wanted) = (FxHashMap::default(), Wanted::default());
        let (mut questions, mut terrain) = (FxHashSet::default(), Terrain::default());
        for balancer in states {
            questions.extend(balancer.config().questions());
            terrain.add(balancer.config());
            balancer.add_probes(&mut probes);
            wanted.add(balancer.config(), balancer.addresses());
        }
        let slowest = probes.keys().map(|probe| probe.check.timeout).max().unwrap_or_default();
        Arc::make_mut(&mut self.verdicts).follow(&probes);
        let takes_paths = probes.keys().any(|probe| probe.via.is_some());
        self.paths
            .follow(&self.network, Some(if takes_paths { terrain } else { Terrain::default() }));
        self.prober.watch(probes);
        self.watcher.watch(wanted);
        Arc::make_mut(&mut self.own_answers).retain(|question, _| questions.contains(question));
        self.merge_answers();
        self.discovery.ask(questions, &self.answers);
        Deadline { at: Instant::now() + slowest + FIRST_ROUND, is_final: self.has_answers() }
    }

    /// Whether every check has a verdict and every next hop is resolved or given up, or else the
    /// deadline has passed. Without routes it is never ready, since all traffic would be dropped.
    pub fn is_ready(&self, deadline: Deadline) -> bool {
        let is_complete = || self.verdicts.all_known() && Watcher::has_neighbours(&self.network);
        (Instant::now() >= deadline.at || is_complete())
            && self.has_answers()
            && self.watcher.has_routes(&self.network)
    }

    pub fn set_obstacles(&mut self, obstacles: BTreeSet<Obstacle>) {
        if obstacles != self.network.obstacles {
            Arc::make_mut(&mut self.network).obstacles = obstacles;
        }
    }

    /// Whether attaching ran into an obstacle that the picture lacked, and now has.
    pub fn learns_from<T>(&mut self, attempt: &Result<T>) -> bool {
        let obstacle = attempt.as_ref().err().and_then(|error| error.downcast_ref::<Obstacle>());
        let Some(&obstacle) = obstacle else { return false };
        tracing::warn!("{}: {obstacle}", self.network.name(obstacle.device()));
        Arc::make_mut(&mut self.network).obstacles.insert(obstacle)
    }

    pub fn facts<'a>(&'a self, failures: &'a [Shared]) -> Observed<'a> {
        Observed { verdicts: &self.verdicts, network: &self.network, failures }
    }

    /// Takes all verdicts that are waiting, so a burst makes one switch. Safe to cancel.
    pub async fn changed(&mut self) -> Result<News> {
        let (mut burst, mut found) = (Vec::new(), Vec::new());
        select! {
            network = self.watcher.changed() => {
                let obstacles = self.network.obstacles.clone();
                self.network = network?;
                self.set_obstacles(obstacles);
                self.paths.follow(&self.network, None);
                Ok(News::Network)
            }
            _ = self.found.recv_many(&mut found, usize::MAX) => {
                let wanted = found.into_iter().filter(|(it, _)| self.discovery.is_asking(it));
                Arc::make_mut(&mut self.own_answers).extend(wanted);
                self.merge_answers();
                Ok(News::Answers)
            }
            Some(has_answers) = OptionFuture::from(self.cluster.as_mut().map(Liaison::changed)) => {
                if has_answers {
                    self.merge_answers();
                }
                Ok(News::Cluster { has_answers })
            }
            _ = self.inbox.recv_many(&mut burst, usize::MAX) => {
                let verdicts = Arc::make_mut(&mut self.verdicts);
                let addresses = burst.into_iter().map(|Verdict { probe, health }| {
                    verdicts.record(&probe, health);
                    probe.address
                });
                Ok(News::Health(addresses.collect()))
            }
        }
    }
}
