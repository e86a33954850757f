//! What one member has in force, and what its own checks say of it.

use std::{collections::BTreeMap, sync::Arc};

use xxhash_rust::xxh3::Xxh3;

use super::{BackendId, Opinion, Report, SHARDS, records::grouped};
use crate::{
    checks::health::Health,
    config::ServiceConfig,
    discovery::Answers,
    network::NoPath,
    state::{Balancer, Member, Service},
    table::Portion,
};

const LONGEST_REASON: usize = 200;

#[derive(Clone, Default)]
pub struct Survey {
    pub services: Vec<Arc<ServiceSurvey>>,
    /// What this member's own lookups find.
    pub answers: Arc<Answers>,
}

pub struct ServiceSurvey {
    pub config: Arc<ServiceConfig>,
    /// In the order of the configuration's.
    pub backends: Vec<Sighting>,
    pub table_digest: u64,
}

#[derive(Clone)]
pub struct Sighting {
    pub id: BackendId,
    pub opinion: Opinion,
    /// The share that it asks for. It tells every member the same, so only the leader's counts,
    /// and a change of load is no reason for each member to write.
    pub load: Portion,
    pub is_drained: bool,
}

impl Survey {
    pub fn sightings(&self) -> impl Iterator<Item = &Sighting> {
        self.services.iter().flat_map(|service| &service.backends)
    }

    pub(super) fn rosters(&self) -> [u64; SHARDS] {
        let mut rosters = [0_u64; SHARDS];
        for Sighting { id, .. } in self.sightings() {
            rosters[id.shard()] = rosters[id.shard()].wrapping_add(id.0);
        }
        rosters
    }

    /// For each shard that has a backend.
    pub fn reports(&self) -> BTreeMap<usize, Report> {
        let mut exceptions: [Vec<_>; SHARDS] = std::array::from_fn(|_| Vec::new());
        for sighting in self.sightings().filter(|sighting| sighting.opinion != Opinion::Up) {
            exceptions[sighting.id.shard()].push((sighting.id, sighting.opinion.clone()));
        }
        let shards = self.rosters().into_iter().zip(exceptions).enumerate();
        shards
            .filter(|(_, (roster, _))| *roster != 0)
            .map(|(shard, (roster, listed))| {
                (shard, Report { roster, exceptions: grouped(listed) })
            })
            .collect()
    }

    pub fn tables_digest(&self) -> u64 {
        let mut hasher = Xxh3::new();
        self.services.iter().for_each(|it| hasher.update(&it.table_digest.to_le_bytes()));
        hasher.digest()
    }
}

/// Looks again only at the services that have changed.
#[derive(Default)]
pub struct Surveyor {
    seen: Vec<Arc<Service>>,
    survey: Arc<Survey>,
}

impl Surveyor {
    /// The same `Arc` as before, if nothing has changed.
    pub fn survey(&mut self, balancer: &Balancer, answers: &Arc<Answers>) -> &Arc<Survey> {
        let services = balancer.services();
        let is_same = self.seen.len() == services.len()
            && self.seen.iter().zip(services).all(|(seen, now)| Arc::ptr_eq(seen, now))
            && Arc::ptr_eq(&self.survey.answers, answers);
        if !is_same {
            let surveys = services.iter().enumerate().map(|(index, service)| {
                match self.seen.get(index).filter(|seen| Arc::ptr_eq(seen, service)) {
                    Some(_) => self.survey.services[index].clone(),
                    None => Arc::new(ServiceSurvey::of(service)),
                }
            });
            self.survey =
                Arc::new(Survey { services: surveys.collect(), answers: answers.clone() });
            self.seen = services.to_vec();
        }
        &self.survey
    }
}

impl ServiceSurvey {
    fn of(service: &Service) -> Self {
        let listed = service.members_in_order().take(service.config.backends.len());
        let backends = listed.map(|(_, member)| Sighting {
            id: BackendId::of(&service.state.name, member.address, member.port),
            opinion: opinion(member),
            load: member.checked.as_ref().map_or(Portion::WHOLE, Health::portion),
            is_drained: member.leaving.is_some(),
        });
        let table_digest = service.state.digest();
        Self { config: service.config.clone(), backends: backends.collect(), table_digest }
    }
}

fn opinion(member: &Member) -> Opinion {
    let brief = |reason: &str| reason[..reason.floor_char_boundary(LONGEST_REASON)].into();
    match (&member.next_hop, &member.checked) {
        (Err(NoPath::Pending), _) | (Ok(_), None) => Opinion::Pending,
        (Err(why), _) => Opinion::Unreachable(brief(&why.to_string())),
        (Ok(_), Some(Health::Down(reason))) => Opinion::Down(brief(reason)),
        (Ok(_), Some(Health::Loaded(Portion::NONE))) => Opinion::Resting,
        (Ok(_), Some(Health::Up | Health::Loaded(_))) => Opinion::Up,
    }
}
