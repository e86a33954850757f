//! What one member has in force, and what its own checks say of it.

use std::{collections::BTreeMap, sync::Arc};

use xxhash_rust::xxh3::Xxh3;

use super::{BackendId, Opinion, Report, SHARDS, records::grouped};
use crate::{config::ServiceConfig, discovery::Answers, table::Portion};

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
