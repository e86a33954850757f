//! The values in etcd, as JSON. A later release may add fields, but changes none.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Revision;
use crate::{checks::health::Health, config::Endpoint, table::Portion};

/// Verdicts are spread over this many keys, so that a change rewrites few of them, and all of
/// them fit in one transaction.
pub const SHARDS: usize = 64;

/// One backend of one service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BackendId(pub(super) u64);

impl BackendId {
    pub fn of(service: &str, Endpoint { address, port }: Endpoint) -> Self {
        let address = match address {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        let mut endpoint = [0; 18];
        endpoint[..16].copy_from_slice(&address.octets());
        endpoint[16..].copy_from_slice(&port.unwrap_or(0).to_be_bytes());
        Self(xxh3_64_with_seed(&endpoint, xxh3_64(service.as_bytes())))
    }

    pub fn shard(self) -> usize {
        (self.0 % SHARDS as u64) as usize
    }
}

/// A member, for as long as its lease lasts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Enrolment {
    /// The same for each controller of one data plane.
    pub identity: u64,
    /// The host's name, to tell people who has a `node` name.
    pub host: String,
    pub lease_seconds: u64,
}

/// Where the services are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub digest: u64,
    pub pieces: usize,
    /// The services that backends may register in, and whether with a port.
    pub open: Arc<BTreeMap<String, bool>>,
}

/// What one member's checks say of a backend.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Opinion {
    Up,
    Pending,
    /// It passes, but asks for no new flows.
    Resting,
    Down(Arc<str>),
    /// There is no next hop to it.
    Unreachable(Arc<str>),
}

/// One member's opinions of the backends in one shard.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Report {
    /// A digest of which backends the member has. Those of them that are not listed are up.
    pub roster: u64,
    pub exceptions: Vec<(Opinion, Vec<BackendId>)>,
}

/// The rest of what a member says of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bulletin {
    /// The digest of the services in force.
    pub services: Option<u64>,
    /// When later ones were published that it cannot put in force, and why.
    pub refusal: Option<(Revision, String)>,
    /// It has seen that another host wants its name, and so shows that host that it is alive.
    pub has_rival: bool,
    /// Of the drains in force.
    pub drains: Revision,
    /// It sends nothing to a primary that lost its seat in this round of [`Primaries`] or before.
    pub round: u64,
    /// A digest of all its tables.
    pub tables: u64,
    pub is_isolated: bool,
    pub failed_lookups: usize,
    /// Where it has claimed addresses, while it is fit to hold them.
    pub subnets: BTreeSet<IpNet>,
    /// The drained backends that it has lately sent packets to, up to [`Bulletin::MOST_BUSY`].
    pub busy: BTreeSet<BackendId>,
}

impl Bulletin {
    /// With this many, any other may be busy too.
    pub const MOST_BUSY: usize = 4_096;

    /// How poor a leader it would make.
    pub fn faults(&self) -> usize {
        usize::from(self.refusal.is_some()) + usize::from(self.is_isolated) + self.failed_lookups
    }

    pub fn may_send_to(&self, backend: BackendId, drains: Revision) -> bool {
        self.drains < drains || self.busy.contains(&backend) || self.busy.len() >= Self::MOST_BUSY
    }

    pub(super) fn problem(&self) -> Option<String> {
        let isolated = "it reaches none of the backends that the others reach, and has withdrawn";
        let refusal = self.refusal.as_ref();
        let refusal = refusal.map(|(_, why)| format!("it cannot use the latest services: {why}"));
        refusal.or(self.is_isolated.then(|| isolated.to_owned()))
    }
}

/// What the leader writes.
#[derive(Serialize, Deserialize)]
pub struct Signed<T> {
    /// The revision at which it was elected.
    pub epoch: Revision,
    pub value: T,
}

/// All that a table takes from checks and clocks, so members with the same rulings agree.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ruling {
    pub health: Health,
    pub is_reachable: bool,
    /// How far its slow start has got.
    pub grown: Portion,
}

impl Ruling {
    pub const UP: Self = Self { health: Health::Up, is_reachable: true, grown: Portion::WHOLE };
}

/// A `failover` service changes its primary in two steps: the seat is emptied in a new round, and
/// filled once every member has confirmed that round.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Primaries {
    pub round: u64,
    pub seats: BTreeMap<String, Seat>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Seat {
    /// Since this round.
    Empty(u64),
    Held(BackendId),
}

/// A member that stands out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Dissent {
    /// Its tables are not those of most members.
    pub differs: bool,
    pub problem: Option<String>,
}

/// Most backends share one of a few values, which is then written once.
pub(super) fn grouped<T: Ord>(
    values: impl IntoIterator<Item = (BackendId, T)>,
) -> Vec<(T, Vec<BackendId>)> {
    let mut groups = BTreeMap::<T, Vec<_>>::new();
    values.into_iter().for_each(|(id, value)| groups.entry(value).or_default().push(id));
    groups.into_iter().collect()
}
