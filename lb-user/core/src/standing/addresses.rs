//! The addresses that a serving balancer keeps routes for.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use crate::{config::Config, state::Balancer};

pub fn listened(config: &Config) -> BTreeSet<IpAddr> {
    config.services.iter().flat_map(|service| &service.listens).map(|it| it.address).collect()
}

/// All but those whose services with `when_down = "withdraw"` are all down.
pub fn routable(balancer: &Balancer) -> BTreeSet<IpAddr> {
    let mut all_down = BTreeMap::new();
    for service in balancer.services().iter().filter(|service| service.config.withdraws.is_some()) {
        for listen in &service.config.listens {
            *all_down.entry(listen.address).or_insert(true) &= service.is_down;
        }
    }
    let mut addresses = listened(balancer.config());
    addresses.retain(|address| all_down.get(address) != Some(&true));
    addresses
}
