//! Looks at an interface's devices for what loses traffic where the program cannot count it.

use std::collections::BTreeMap;

use lb_core::{
    config::Config,
    network::{Feature, Harm, Kind, Need, Network, Place, Setting},
    status::{InterfaceStatus, is_xdp_error},
};

use super::{ethtool, peer::Peer, setting};

/// Ends a warning that may be needless.
pub(super) const UNSEEN: &str = "where Turnout cannot look";

/// Fills in warnings and drivers' counters as they are now. It may take milliseconds.
pub fn inspect(interfaces: &mut [InterfaceStatus], config: &Config, network: &Network) {
    let needs = network.needs(config, InterfaceStatus::any_generic(interfaces));
    for status in interfaces {
        let Some((index, _)) = network.link_named(&status.name) else { continue };
        status.warnings = warnings(&needs, index, network);
        status.driver_errors = driver_errors(network.attach_point(index).0, network);
    }
}

/// One for each need of `interface` that is not met, with what to run.
pub fn warnings(needs: &[Need], interface: u32, network: &Network) -> Vec<String> {
    let needs = needs.iter().filter(|n| n.interface == interface && n.harm != Harm::MixedVlans);
    let needs: Vec<_> = needs.copied().collect();
    let mut warnings = Vec::new();
    for needs in needs.chunk_by(|a, b| a.place == b.place) {
        match needs[0].place {
            Place::Device(device) => {
                let mut unmet: Vec<_> =
                    needs.iter().filter_map(|n| of_device(device, n, network)).collect();
                // One of a thousand alike says as much.
                unmet.dedup_by_key(|(harm, _)| *harm);
                warnings
                    .extend(unmet.into_iter().map(|(harm, remedy)| format!("{harm}; {remedy}")));
            }
            Place::Peer { veth, namespace, index } => {
                let peer = Peer::find(veth, namespace, index);
                warnings.extend(peer.and_then(|peer| of_peer(&peer, network.name(veth), needs)));
            }
        }
    }
    warnings
}

fn of_device(device: u32, need: &Need, network: &Network) -> Option<(Harm, String)> {
    let (name, is_veth) = (network.name(device), matches!(network.kind(device), Kind::Veth { .. }));
    let reading = setting::read(device, need.setting, is_veth).ok().filter(|r| !r.is_right())?;
    let command = setting::command(name, need.setting, reading.wanted);
    let remedy = match reading.is_fixed {
        true => format!("that takes `{command}`, which the driver of {name} does not offer"),
        false => format!("run `{command}`"),
    };
    Some((need.harm, remedy))
}

fn of_peer(peer: &Peer, veth: &str, needs: &[Need]) -> Option<String> {
    let mut doubts: Vec<_> = needs.iter().map(|need| (peer.has(need.setting), need)).collect();
    // A veth is made without GRO, so whoever turned that on has prepared the peer for XDP.
    let is_prepared = peer.has(Setting::On(Feature::Gro)) == Some(true);
    doubts.retain(|(has, need)| match has {
        Some(has) => !has,
        None => !(is_prepared && need.setting == Setting::Off(Feature::TxChecksum)),
    });
    let switches = doubts.iter().filter_map(|(_, need)| match need.setting {
        Setting::On(feature) => Some(format!(" {} on", feature.names().1)),
        Setting::Off(feature) => Some(format!(" {} off", feature.names().1)),
        _ => None,
    });
    let command = format!("ethtool -K {}{}", peer.name, switches.collect::<String>());
    let remedy = match &peer.namespace {
        Some(file) => format!("`nsenter --net={} {command}`", file.display()),
        None => format!("`{command}` in the namespace of the peer of {veth}"),
    };
    let (has, need) = doubts.iter().min_by_key(|(has, need)| (has.is_none(), need.harm))?;
    Some(match has {
        Some(_) => format!("{}; run {remedy}", need.harm),
        None => format!("{}, unless you have run {remedy}, {UNSEEN}", need.harm),
    })
}

pub(super) fn driver_errors(attach_point: u32, network: &Network) -> BTreeMap<String, u64> {
    let mut errors = BTreeMap::new();
    for device in network.stack(attach_point) {
        // Not every driver has counters.
        let counters = ethtool::statistics(device).unwrap_or_default().into_iter();
        let seen = counters.filter(|(name, count)| *count > 0 && is_xdp_error(name));
        errors
            .extend(seen.map(|(name, count)| (format!("{}/{name}", network.name(device)), count)));
    }
    errors
}
