//! Carries the state over to a new configuration, whether from a reload or from the
//! controller before.

use std::sync::Arc;

use lb_common::{image::Number, key::REDIS_SLOTS};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    Balancer, Blueprint,
    columns::Columns,
    lane::{LaneState, Recording},
    member::{Member, Setup},
    service::{Service, ServiceState},
};
use crate::{
    config::{Listen, Protocol, Question, Scheduler, Seed, ServiceConfig, Track},
    discovery::Answers,
    table::Fills,
    time::Now,
};

#[derive(Debug, thiserror::Error)]
pub enum ReloadError {
    #[error(
        "service {service:?}: changing {key} would break its live connections; use --force to \
         do it anyway"
    )]
    Breaks { service: String, key: &'static str },
    #[error(
        "service {service:?} would have over {} backends, counting removed ones that are still \
         draining; wait for those, or shorten `drain_timeout`",
        Number::MAX.0
    )]
    TooManyDraining { service: String },
}

/// What the controller before left in the image. The default is a cold start.
pub struct Legacy {
    pub(crate) seed: Seed,
    pub(crate) next_lane: u32,
    pub services: Vec<ServiceState>,
}

impl Default for Legacy {
    fn default() -> Self {
        Self { seed: Seed::DEFAULT, next_lane: 0, services: Vec::new() }
    }
}

impl Legacy {
    /// What each host name last stood for.
    pub fn answers(&self) -> Answers {
        let mut answers = Answers::default();
        for (_, member) in self.services.iter().flat_map(ServiceState::members) {
            if let Some(host) = member.host.clone().filter(|_| !member.is_removed()) {
                let answer = answers.entry(Question::Host(host)).or_default();
                answer.endpoints.insert(member.address.into());
            }
        }
        answers
    }

    /// The result must take a [`Balancer::step`] before it is put in force.
    pub fn configure(
        &self,
        blueprint: &Arc<Blueprint>,
        force: bool,
        now: Now,
    ) -> Result<Balancer, ReloadError> {
        let mut states = self.services.clone();
        for member in states.iter_mut().flat_map(|state| &mut state.members).flatten() {
            member.restart_grace(now);
        }
        let states: Vec<_> = states.iter().collect();
        Reload::new(blueprint, self.seed, self.next_lane, &states, force, now).run(|_, _| None)
    }
}

impl Balancer {
    /// The result must take a [`Balancer::step`] before it is put in force.
    pub fn reconfigure(
        &self,
        blueprint: &Arc<Blueprint>,
        force: bool,
        now: Now,
    ) -> Result<Self, ReloadError> {
        let states: Vec<_> = self.services.iter().map(|service| &service.state).collect();
        let seed = self.config().seed;
        Reload::new(blueprint, seed, self.next_lane, &states, force, now).run(|old, config| {
            let service = &self.services[old];
            (seed == blueprint.config.seed && *service.config == *config).then(|| service.clone())
        })
    }
}

/// For each service of `configs`, the old one that it continues: the one with its name, or
/// else a vanished one that listened where it does, since that was only renamed.
pub(crate) fn predecessors(
    configs: &[Arc<ServiceConfig>],
    old: &[&ServiceState],
) -> Vec<Option<usize>> {
    let old: Vec<_> = old.iter().map(|state| (&*state.name, &*state.listens)).collect();
    predecessors_among(configs, &old)
}

pub(super) fn predecessors_among(
    configs: &[Arc<ServiceConfig>],
    old: &[(&str, &[Listen])],
) -> Vec<Option<usize>> {
    let mut by_name: FxHashMap<&str, usize> = old.iter().map(|s| s.0).zip(0..).collect();
    let mut found: Vec<_> = configs.iter().map(|c| by_name.remove(c.name.as_str())).collect();
    let by_listen: FxHashMap<&Listen, usize> = (by_name.values())
        .flat_map(|&index| old[index].1.iter().map(move |listen| (listen, index)))
        .collect();
    let mut taken = FxHashSet::default();
    for (found, config) in found.iter_mut().zip(configs).filter(|(found, _)| found.is_none()) {
        let mut vanished = config.listens.iter().filter_map(|listen| by_listen.get(&listen.value));
        *found = vanished.find(|&&index| taken.insert(index)).copied();
    }
    found
}

/// The key, if any, whose change takes flows from their backends.
pub(crate) fn breaking_key(
    old: &ServiceState,
    config: &ServiceConfig,
    reseeded: bool,
) -> Option<&'static str> {
    let is_all_nat = old.setup.forward.is_nat() && config.forward.is_nat();
    let seed = (reseeded && !is_all_nat).then_some("the hash seed");
    broken_by(&old.setup, old.table.len(), config).or(seed)
}

/// The same, for a table of `slots` and with the same seed.
pub(super) fn broken_by(old: &Setup, slots: usize, config: &ServiceConfig) -> Option<&'static str> {
    if config.scheduler == Scheduler::Failover && !old.is_failover {
        return Some("`scheduler` to failover");
    }
    match (old.forward.is_nat(), config.forward.is_nat()) {
        (true, true) => return None,
        (false, false) => {}
        _ => return Some("`forward` to or from NAT"),
    }
    // A connection that goes by its ID is in no table, and may have left its slot long ago.
    if old.quic_id_length.is_some_and(|length| config.quic_id_length != Some(length)) {
        return Some("`quic_lb`");
    }
    if old.hash != config.hash {
        return Some("`hash`");
    }
    // No other table has that size, which is no prime.
    if (slots == REDIS_SLOTS as usize) != (config.scheduler == Scheduler::Slots) {
        return Some("`scheduler` to or from slots");
    }
    (slots != config.table_size as usize).then_some("`table_size`")
}

struct Reload<'a> {
    blueprint: &'a Arc<Blueprint>,
    old: &'a [&'a ServiceState],
    reseeded: bool,
    force: bool,
    now: Now,
    next_lane: u32,
    columns: Columns,
}

impl<'a> Reload<'a> {
    fn new(
        blueprint: &'a Arc<Blueprint>,
        old_seed: Seed,
        next_lane: u32,
        old: &'a [&'a ServiceState],
        force: bool,
        now: Now,
    ) -> Self {
        let reseeded = old_seed != blueprint.config.seed;
        let columns = Columns::used_by(old.iter().copied());
        Self { blueprint, old, reseeded, force, now, next_lane, columns }
    }

    /// `unchanged` offers a running service, by its old index, to be kept as it is.
    fn run(
        mut self,
        unchanged: impl Fn(usize, &ServiceConfig) -> Option<Arc<Service>>,
    ) -> Result<Balancer, ReloadError> {
        let Blueprint { config, fills, .. } = &**self.blueprint;
        let predecessors = predecessors(&config.services, self.old);
        let mut services = Vec::with_capacity(fills.len());
        for ((config, fills), old) in config.services.iter().zip(fills).zip(predecessors) {
            services.push(match old.and_then(|old| unchanged(old, config)) {
                Some(service) => service,
                None => Arc::new(self.service(config, fills, old.map(|old| self.old[old]))?),
            });
        }
        Ok(Balancer {
            blueprint: self.blueprint.clone(),
            services,
            next_lane: self.next_lane,
            presence: Arc::default(),
            way_back: Arc::default(),
        })
    }

    fn service(
        &mut self,
        config: &Arc<ServiceConfig>,
        fills: &Arc<Fills>,
        old: Option<&ServiceState>,
    ) -> Result<Service, ReloadError> {
        let broken_by = old.and_then(|old| breaking_key(old, config, self.reseeded));
        if let (Some(key), false) = (broken_by, self.force) {
            return Err(ReloadError::Breaks { service: config.name.clone(), key });
        }
        let continued = old.filter(|_| broken_by.is_none());
        let counters = match old {
            Some(old) => old.counters,
            None => self.columns.take_for_service(config.backends.len()),
        };
        let (members, numbers) = self.members(config, old, counters)?;
        let state = ServiceState {
            name: config.name.as_str().into(),
            listens: config.listens.iter().map(|listen| listen.value).collect(),
            setup: Arc::new(Setup::of(config)),
            counters,
            members,
            lanes: self.lanes(config, continued),
            sticky_lane: (config.sticky).map(|_| {
                continued.and_then(|old| old.sticky_lane).unwrap_or_else(|| self.new_lane_id())
            }),
            table: continued.map(|old| old.table.clone()).unwrap_or_default(),
        };
        Ok(Service {
            config: config.clone(),
            state,
            fills: fills.clone(),
            is_down: false,
            appointed: None,
            numbers: numbers.into(),
            drawn_for: Vec::new(),
            due: Service::AT_ONCE,
        })
    }

    /// The members, and the number for each position in the file. A member is a server, and so
    /// goes by its address and port: a name that moves to another address leaves the old one draining.
    fn members(
        &mut self,
        config: &ServiceConfig,
        old: Option<&ServiceState>,
        counters: u32,
    ) -> Result<(Vec<Option<Member>>, Vec<Number>), ReloadError> {
        let mut members = old.map_or(vec![None], |old| old.members.clone());
        let old_members = || old.into_iter().flat_map(ServiceState::members);
        let mut unlisted: FxHashMap<_, _> = old_members().map(|(n, m)| (m.endpoint(), n)).collect();
        let drained: FxHashMap<_, _> = (old_members().filter(|(_, m)| !m.is_removed()))
            .filter_map(|(_, member)| Some((&*member.name, member.leaving?)))
            .collect();
        let in_use: Vec<bool> = members.iter().map(Option::is_some).collect();
        let mut free =
            (1..=Number::MAX.0).map(Number).filter(|n| in_use.get(n.index()) != Some(&true));

        let mut numbers = vec![Number::NONE];
        for backend in &config.backends {
            let number = (unlisted.remove(&backend.endpoint()).or_else(|| free.next()))
                .ok_or_else(|| ReloadError::TooManyDraining { service: config.name.clone() })?;
            if members.len() <= number.index() {
                members.push(None);
            }
            let member = members[number.index()].get_or_insert_with(|| {
                Member::new(backend, self.columns.take_for_backend(counters, number), self.now)
            });
            member.name = backend.name.as_str().into();
            (member.weight, member.id) = (backend.weight, backend.id);
            member.host = backend.origin.as_ref().and_then(Question::host).cloned();
            if member.removed.take().is_some() {
                member.leaving = None;
            }
            member.leaving = member.leaving.or(drained.get(backend.name.as_str()).copied());
            numbers.push(number);
        }
        for number in unlisted.into_values() {
            if let (Some(member), Some(old)) = (&mut members[number.index()], old) {
                member.leaving.get_or_insert(self.now.moment);
                member.removed.get_or_insert_with(|| old.setup.clone());
            }
        }
        Ok((members, numbers))
    }

    fn new_lane_id(&mut self) -> u32 {
        self.next_lane += 1;
        self.next_lane - 1
    }

    fn lanes(&mut self, config: &ServiceConfig, old: Option<&ServiceState>) -> Vec<LaneState> {
        let listens_on =
            |protocol: &Protocol| config.listens.iter().any(|l| l.protocol == *protocol);
        let lane = |protocol| {
            let recording = match config.track {
                _ if config.forward.is_nat() => Recording::Nat,
                _ if config.idle_timeout.of(protocol).is_zero() || config.has_key() => {
                    Recording::Never
                }
                Track::OnChange => Recording::OnChange,
                Track::Always => Recording::Always,
            };
            let before = old.and_then(|old| {
                Some((old.lanes.iter().find(|lane| lane.protocol == protocol)?, &old.table))
            });
            match before {
                // A lane that stops recording takes a new id, which orphans its entries.
                Some((lane, table)) if recording != Recording::Never => {
                    lane.recording(recording, table, self.now)
                }
                _ => LaneState::new(self.new_lane_id(), protocol, recording),
            }
        };
        [Protocol::Tcp, Protocol::Udp].into_iter().filter(listens_on).map(lane).collect()
    }
}
