//! A service cut down to what decides where its flows go. For each scheduler it is written out as
//! a file and read back, so that it gets the defaults and the refusals that a user's would.

use std::{
    fmt::Write,
    net::{IpAddr, Ipv4Addr, SocketAddrV4},
    sync::Arc,
};

use bytemuck::Zeroable;

use super::{Offline, Result, SimulateError, World};
use crate::{
    config::{self, Config, ConfigError, Hash, Scheduler, Seed, ServiceConfig},
    state::Blueprint,
    text::quoted,
};

pub(super) const LISTEN: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(192, 0, 2, 1), 80);

#[derive(Clone)]
pub(super) struct Pool<'a> {
    pub service: &'a ServiceConfig,
    seed: Seed,
    pub backends: Vec<Entry>,
}

#[derive(Clone, PartialEq)]
pub(super) struct Entry {
    /// Its place before the change. It gives the address, which takes no part in any hash.
    pub id: u16,
    pub name: String,
    pub weight: u16,
    pub is_backup: bool,
    /// As the file has them.
    pub slots: String,
    pub is_down: bool,
}

impl Entry {
    pub fn new(id: u16, name: String, weight: u16) -> Self {
        Self { id, name, weight, is_backup: false, slots: String::new(), is_down: false }
    }

    fn address(&self) -> IpAddr {
        let [high, low] = self.id.to_be_bytes();
        [10, 0, high, low].into()
    }

    pub fn id_at(address: IpAddr) -> u16 {
        match address {
            IpAddr::V4(address) => address.to_bits() as u16,
            IpAddr::V6(address) => address.to_bits() as u16,
        }
    }
}

/// One service with defaults, whose backends are named from 1 on. Zeros in front keep them, and
/// the next one, in the order that `modulo` counts in.
pub fn numbered_backends(count: u16) -> std::result::Result<Config, ConfigError> {
    let width = (u32::from(count) + 1).to_string().len();
    let backends: Vec<_> =
        (0..count).map(|id| Entry::new(id, format!("{:0width$}", id + 1), 1)).collect();
    config::parse(&file(&backends, ""))
}

fn file(backends: &[Entry], keys: &str) -> String {
    let mut text = format!(
        "interface = 'lan0'\nmax_flows = 8\n[service.example]\nforward = 'ipip'\n\
         listen = ['{LISTEN}/udp']\n{keys}\nbackends = ["
    );
    for backend @ Entry { name, weight, is_backup, slots, .. } in backends {
        let (address, name) = (backend.address(), quoted(name));
        let slots = if slots.is_empty() { String::new() } else { format!(", slots = '{slots}'") };
        let _ = writeln!(
            text,
            "{{ address = '{address}', name = {name}, weight = {weight}, backup = {is_backup}{slots} }},"
        );
    }
    text + "]"
}

impl<'a> Pool<'a> {
    pub fn of(service: &'a ServiceConfig, seed: Seed) -> Self {
        let backends = service.backends.iter().zip(0..).map(|(backend, id)| Entry {
            is_backup: backend.is_backup,
            slots: backend.slots.to_string(),
            ..Entry::new(id, backend.name.clone(), backend.weight)
        });
        Self { service, seed, backends: backends.collect() }
    }

    /// The same with each backend's `slots` replaced.
    pub fn with_slots(&self, slots: impl Fn(&Entry) -> String) -> Self {
        let backends = self.backends.iter().map(|it| Entry { slots: slots(it), ..it.clone() });
        Self { backends: backends.collect(), ..*self }
    }

    pub fn without_slots(&self) -> Self {
        self.with_slots(|_| String::new())
    }

    /// Redis's slots may have gaps.
    pub fn config(&self, scheduler: Scheduler) -> Result<Config> {
        let ServiceConfig { min_up, table_size, hash, .. } = self.service;
        let mut keys = format!("scheduler = '{}'\nmin_up = {min_up}\n", scheduler.name());
        if ![scheduler, self.service.scheduler].contains(&Scheduler::Slots) {
            keys += &format!("table_size = {table_size}\n");
        }
        keys += match hash {
            Hash::Client if scheduler.hashes() => "hash = 'client'",
            // The keys are random, so their place and length make no difference.
            Hash::Key { .. } if scheduler.hashes() => "hash = { length = 8 }",
            _ => "",
        };
        let config = config::parse_draft(&file(&self.backends, &keys))
            .map_err(|error| SimulateError::Refused { scheduler, why: error.into_message() })?;
        Ok(Config { seed: self.seed, ..config })
    }

    /// Tables follow from the file and from health alone, so a cold start has the same as a
    /// balancer that lived through the change.
    pub fn start(&self, scheduler: Scheduler) -> Result<Offline> {
        let blueprint = Arc::new(Blueprint::new(self.config(scheduler)?, None));
        let mut world = World::default();
        world.down = self.backends.iter().filter(|it| it.is_down).map(Entry::address).collect();
        let offline = Offline::start(&blueprint, world, Zeroable::zeroed());
        let has_takers = offline.balancer.services()[0].members().any(|(_, it)| it.takes_new());
        has_takers.then_some(offline).ok_or(SimulateError::NoTakers)
    }
}
