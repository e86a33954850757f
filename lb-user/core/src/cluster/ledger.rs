//! A member's copy of the keys that all members share. Cloning it is cheap.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    sync::Arc,
};

use rustc_hash::{FxHashMap, FxHashSet};
use serde::de::{DeserializeOwned, Error};

use super::{BackendId, Dissent, Enrolment, Key, Manifest, Primaries, Ruling, SHARDS, Signed};
use crate::{
    config::{Drains, Endpoint, Question},
    discovery::Answer,
    table::Portion,
};

/// etcd numbers its writes.
pub type Revision = i64;

/// One key as it is from some revision on.
#[derive(Clone, Debug)]
pub struct Entry {
    pub key: Key,
    /// `None` once it is deleted.
    pub value: Option<Vec<u8>>,
    pub created: Revision,
    pub modified: Revision,
}

impl Entry {
    pub fn decode<T: DeserializeOwned>(&self) -> serde_json::Result<Option<T>> {
        self.value.as_deref().map(serde_json::from_slice).transpose()
    }

    fn stamped<T: DeserializeOwned>(&self) -> serde_json::Result<Option<Stamped<T>>> {
        let Self { created, modified, .. } = *self;
        Ok(self.decode()?.map(|value| Stamped { value, created, modified }))
    }

    fn signed<T: DeserializeOwned>(&self) -> serde_json::Result<Option<T>> {
        Ok(self.decode::<Signed<T>>()?.map(|signed| signed.value))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stamped<T> {
    pub value: T,
    pub created: Revision,
    pub modified: Revision,
}

/// By service, the backends that have registered, and when.
pub type Registered = BTreeMap<String, Arc<BTreeMap<Endpoint, Revision>>>;

/// Every member reads each write, so the long list that seldom changes has a key of its own.
#[derive(Clone, Default)]
pub(super) struct Shard {
    pub ruled: Arc<FxHashSet<BackendId>>,
    /// One that is ruled and not listed here is [`Ruling::UP`].
    pub exceptions: Arc<FxHashMap<BackendId, Ruling>>,
}

#[derive(Clone)]
pub struct Ledger {
    pub revision: Revision,
    pub members: Arc<BTreeMap<String, Stamped<Enrolment>>>,
    /// The host that wants each name too.
    pub rivals: Arc<BTreeMap<String, String>>,
    pub peers: Arc<BTreeMap<String, SocketAddr>>,
    /// Its `node`. The key's creation is its epoch.
    pub leader: Option<Stamped<Arc<str>>>,
    pub services: Option<Stamped<Manifest>>,
    pub drains: Stamped<Arc<Drains>>,
    pub registered: Arc<Registered>,
    pub(super) rulings: [Shard; SHARDS],
    pub answers: Arc<BTreeMap<String, Answer>>,
    pub primaries: Arc<Primaries>,
    /// The members that answer for claimed addresses.
    pub holders: Arc<BTreeSet<String>>,
    pub dissent: Arc<BTreeMap<String, Dissent>>,
}

impl Ledger {
    /// An empty one.
    pub fn at(revision: Revision) -> Self {
        let (members, rivals, peers, drains, registered, answers, primaries, holders, dissent) =
            Default::default();
        Self {
            revision,
            members,
            rivals,
            peers,
            leader: None,
            services: None,
            drains,
            registered,
            rulings: std::array::from_fn(|_| Shard::default()),
            answers,
            primaries,
            holders,
            dissent,
        }
    }

    /// A damaged value changes nothing but the revision.
    pub fn record(&mut self, entry: &Entry) -> serde_json::Result<()> {
        self.revision = self.revision.max(entry.modified);
        match &entry.key {
            Key::Member(node) => set(Arc::make_mut(&mut self.members), node, entry.stamped()?),
            Key::Rival(node) => set(Arc::make_mut(&mut self.rivals), node, entry.decode()?),
            Key::Peer(node) => set(Arc::make_mut(&mut self.peers), node, entry.decode()?),
            Key::Leader => self.leader = entry.stamped()?,
            Key::Services => self.services = entry.stamped()?,
            Key::Drains => self.drains = entry.stamped()?.unwrap_or_default(),
            Key::Registered(service, endpoint) => {
                let all = Arc::make_mut(&mut self.registered);
                let of_service = Arc::make_mut(all.entry(service.clone()).or_default());
                set(of_service, endpoint, entry.value.as_ref().map(|_| entry.created));
                if of_service.is_empty() {
                    all.remove(service);
                }
            }
            Key::Ruled(shard) => self.rulings[*shard].ruled = entry.signed()?.unwrap_or_default(),
            Key::Rulings(shard) => {
                let groups: Vec<(Ruling, Vec<BackendId>)> = entry.signed()?.unwrap_or_default();
                if groups.iter().any(|(it, _)| it.grown.max(it.health.portion()) > Portion::WHOLE) {
                    return Err(Error::custom("a portion is more than the whole"));
                }
                let each =
                    groups.iter().flat_map(|(it, ids)| ids.iter().map(|id| (*id, it.clone())));
                self.rulings[*shard].exceptions = Arc::new(each.collect());
            }
            Key::Answer(question) => {
                set(Arc::make_mut(&mut self.answers), question, entry.signed()?);
            }
            Key::Primaries => self.primaries = entry.signed()?.unwrap_or_default(),
            Key::Holders => self.holders = entry.signed()?.unwrap_or_default(),
            Key::Dissent => self.dissent = entry.signed()?.unwrap_or_default(),
            Key::Bulletin(_) | Key::Report(..) => {}
        }
        Ok(())
    }

    pub fn ruling(&self, backend: BackendId) -> Option<&Ruling> {
        let Shard { ruled, exceptions } = &self.rulings[backend.shard()];
        ruled.contains(&backend).then(|| exceptions.get(&backend).unwrap_or(const { &Ruling::UP }))
    }

    /// Whether no ruling has been written between the two.
    pub fn shares_rulings_with(&self, other: &Self) -> bool {
        self.rulings.iter().zip(&other.rulings).all(|(own, other)| {
            Arc::ptr_eq(&own.ruled, &other.ruled) && Arc::ptr_eq(&own.exceptions, &other.exceptions)
        })
    }

    /// The leader's, for a host name or for sentinels.
    pub fn answer(&self, question: &Question) -> Option<&Answer> {
        self.answers.get(&question.key()?)
    }

    /// The longest-standing first.
    pub(super) fn by_seniority(&self) -> Vec<&str> {
        let mut members: Vec<_> = self.members.iter().collect();
        members.sort_by_key(|(_, enrolment)| enrolment.created);
        members.into_iter().map(|(node, _)| node.as_str()).collect()
    }

    /// If `node` leads.
    pub fn epoch_of(&self, node: &str) -> Option<Revision> {
        self.leader.as_ref().filter(|leader| *leader.value == *node).map(|leader| leader.created)
    }
}

impl Question {
    /// What it is called in etcd. Registrations need no leader to answer for them.
    pub(super) fn key(&self) -> Option<String> {
        match self {
            Self::Host(name) => Some(format!("host/{name}")),
            Self::Sentinel(group, role) => {
                let asked = serde_json::to_vec(&(&group.nodes, &group.master, role)).ok()?;
                Some(format!("sentinel/{:016x}", xxhash_rust::xxh3::xxh3_64(&asked)))
            }
            Self::Registered(_) => None,
        }
    }
}

pub(super) fn set<K: Ord + Clone, V>(map: &mut BTreeMap<K, V>, key: &K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key.clone(), value),
        None => map.remove(key),
    };
}
