//! What `status` reports. Scripts read these fields: add to them, but change none.

mod readings;
mod recent;
mod tables;
mod traffic;

use std::{collections::BTreeMap, net::IpAddr};

use lb_common::counters::DropReason;
pub use readings::Readings;
pub use recent::Recent;
use serde::{Deserialize, Serialize};
pub use traffic::{HostRate, Rate, Rates, Sample};

use crate::{
    cluster::ClusterStatus,
    config::{Forward, Scheduler},
    standing::StandingStatus,
    state::Condition,
    sync::SyncStatus,
};

/// Why NAT refuses new flows, and what to add.
pub const SHORTAGES: [(DropReason, &str); 2] = [
    (DropReason::NoPort, "source ports ran out; add addresses to `source`, or add backends"),
    (DropReason::TableFull, "the NAT table ran out of room; raise `max_flows`"),
];

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub standing: StandingStatus,
    /// With `[sync]`.
    pub sync: Option<SyncStatus>,
    pub interfaces: Vec<InterfaceStatus>,
    pub services: Vec<ServiceStatus>,
    pub cluster: Option<ClusterStatus>,
    pub flow_table: FlowTableStatus,
    pub packets: PacketStatus,
    pub rate: HostRate,
    /// Those that belong to no service.
    pub drops: BTreeMap<String, u64>,
}

impl Status {
    /// Why this balancer should be sent no traffic.
    pub fn unfit(&self) -> Option<String> {
        self.standing.unfit()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InterfaceStatus {
    pub name: String,
    /// `native` or `generic`, or `detached` while the interface is gone.
    pub xdp: String,
    /// The device that the program runs on, which for a VLAN is the one below it.
    pub attached_to: Option<String>,
    /// What loses traffic, each with its remedy.
    pub warnings: Vec<String>,
    /// Drivers' counts of frames lost after the program returned, as `DEVICE/COUNTER`. Those at
    /// zero are left out.
    pub driver_errors: BTreeMap<String, u64>,
}

impl InterfaceStatus {
    /// All that are attached have the same mode.
    pub fn any_generic(interfaces: &[Self]) -> bool {
        interfaces.iter().any(|interface| interface.xdp == "generic")
    }
}

/// Every driver names its counters in its own way. A plain `xdp_drop` is the program's verdict,
/// which has been counted already.
pub fn is_xdp_error(counter: &str) -> bool {
    let has = |words: &[&str]| words.iter().any(|word| counter.contains(word));
    has(&["xdp"])
        && (has(&["err", "fail", "full"]) || has(&["drop"]) && has(&["tx", "xmit", "redirect"]))
}

/// Each frame that has arrived is counted as one of four.
#[derive(Debug, Serialize, Deserialize)]
pub struct PacketStatus {
    pub received: u64,
    pub forwarded: u64,
    pub answered: u64,
    pub passed: u64,
    pub dropped: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FlowTableStatus {
    pub entries: usize,
    pub capacity: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ServiceStatus {
    pub name: String,
    pub listen: Vec<String>,
    pub forward: Forward,
    pub scheduler: Scheduler,
    /// `down` while fewer backends are healthy than `min_up`, and otherwise `up`.
    pub state: Condition,
    /// With `failover`, the backend that it sends to.
    pub primary: Option<String>,
    /// Of host names and sentinels.
    pub failed_lookups: Vec<String>,
    pub table_size: usize,
    /// Equal on balancers that send every slot to the same backend.
    pub table_digest: String,
    /// TCP and UDP count separately in this and the next two.
    pub moving_slots: usize,
    pub held_slots: usize,
    /// Moving slots whose clock a full flow table has restarted.
    pub waiting_slots: usize,
    pub tracked_flows: u64,
    /// Packets whose flow found no room in the flow table.
    pub failed_records: u64,
    /// Packets that NAT sent back to clients.
    pub replies: u64,
    /// Datagrams without the key that `hash` names, and with one that was cut short.
    pub missing_keys: u64,
    pub long_keys: u64,
    pub drops: BTreeMap<String, u64>,
    /// Of clients' packets.
    pub rate: Rate,
    pub backends: Vec<BackendStatus>,
}

impl ServiceStatus {
    pub fn count(&self, state: Condition) -> usize {
        self.backends.iter().filter(|backend| backend.state == state).count()
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BackendStatus {
    pub name: String,
    pub address: IpAddr,
    pub port: Option<u16>,
    pub weight: u16,
    pub backup: bool,
    /// How much of its share it takes, from 0 to 1: less during a slow start, or under load.
    pub portion: f64,
    pub state: Condition,
    pub reason: Option<String>,
    /// Why this member's own checks fail, while its cluster holds the backend to be up.
    pub suspicion: Option<String>,
    pub since: String,
    /// It is no longer in the file.
    pub removed: bool,
    pub slots: u32,
    /// Its part of the slots, and of the service's latest packets if there were any.
    pub share: f64,
    pub actual_share: Option<f64>,
    pub tracked_flows: u32,
    /// Live ones, if the scheduler counts them.
    pub connections: Option<u32>,
    pub packets: u64,
    pub bytes: u64,
    pub rate: Rate,
}

impl BackendStatus {
    pub fn flows(&self) -> u32 {
        self.connections.unwrap_or(self.tracked_flows)
    }
}
