//! What the routes mean for clients' packets, and for NAT's replies.

use std::{collections::BTreeSet, net::IpAddr};

use super::{Finding, Level};
use crate::{config::Config, network::Network, text::list};

pub fn route_findings(config: &Config, network: &Network) -> Vec<Finding> {
    let listens = || config.services.iter().flat_map(|it| it.listens.iter().map(move |l| (it, l)));
    let owned = network.owned(config);
    let is_claimed = |address: &IpAddr| {
        let run = owned.get(owned.partition_point(|run| run.last < *address));
        run.is_some_and(|run| run.claim.is_some() && run.first <= *address)
    };
    let addresses: BTreeSet<_> = listens().map(|(_, listen)| listen.address).collect();
    let routed =
        addresses.iter().filter(|it| !network.own_addresses.contains(it) && !is_claimed(it));
    let routed: Vec<_> = routed.map(ToString::to_string).collect();

    let mut findings = Vec::new();
    if !routed.is_empty() {
        let routed = list(routed.iter().map(String::as_str));
        let message = format!("routers must send {routed} here, which only a client can test");
        findings.push(Finding::new(Level::Ok, "route", "", message));
    }
    for (is_ipv4, family, option) in [(true, "IPv4", "-4"), (false, "IPv6", "-6")] {
        let translates =
            listens().any(|(it, l)| it.forward.is_nat() && l.address.is_ipv4() == is_ipv4);
        let has_default = (network.routes.iter())
            .any(|it| it.prefix.prefix_len() == 0 && it.prefix.addr().is_ipv4() == is_ipv4);
        if translates && !has_default {
            let message =
                format!("without a default {family} route, NAT cannot answer far clients");
            let fix = format!("run `ip {option} route add default via ROUTER`");
            findings.push(Finding::new(Level::Warning, "route", "", message).fixed_by(fix));
        }
    }
    findings
}
