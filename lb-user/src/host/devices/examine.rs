//! What `doctor` finds on the interfaces: their link, mode, offloads and queues.

use std::{num::NonZero, thread::available_parallelism};

use lb_core::{
    config::{Config, XdpMode},
    doctor::{Finding, Level},
    network::{Interface, Kind, Need, Network, Place},
};
use rtnetlink::packet_route::{RouteNetlinkMessage::GetLink, link::LinkMessage};

use super::{
    ethtool,
    inspect::{UNSEEN, driver_errors, warnings},
    peer::xdp_features,
    setting,
};
use crate::host::netlink::request;

/// From linux/if_link.h and linux/netdev.h.
const IFLA_XDP_ATTACHED: u16 = 2;
const XDP_ATTACHED_SKB: u8 = 2;
const NETDEV_XDP_ACT_BASIC: u64 = 1;

/// `is_forwarding` if this instance's program is attached. Until then, whatever `run` would set
/// itself is no fault.
pub fn examine(config: &Config, network: &Network, is_forwarding: bool) -> Vec<Finding> {
    let mut findings = Vec::new();
    for interface in network.interfaces(&config.interfaces) {
        let it = Examined { interface, network };
        let (mode, is_generic) = it.mode(config.xdp, is_forwarding);
        findings.extend([it.link(), mode]);
        let mut needs = network.needs(config, is_generic);
        needs.retain(|need| is_forwarding || is_beyond_reach(need, network));
        findings.extend(it.offloads(&needs));
        findings.extend(network.stack(interface.device).into_iter().filter_map(|d| it.queues(d)));
    }
    findings
}

fn is_beyond_reach(need: &Need, network: &Network) -> bool {
    let Place::Device(device) = need.place else { return true };
    let is_veth = matches!(network.kind(device), Kind::Veth { .. });
    setting::read(device, need.setting, is_veth).is_ok_and(|reading| reading.is_fixed)
}

struct Examined<'a> {
    interface: Interface<'a>,
    network: &'a Network,
}

impl Examined<'_> {
    fn finding(&self, level: Level, check: &'static str, message: impl ToString) -> Finding {
        Finding::new(level, check, &self.interface.link.name, message)
    }

    fn link(&self) -> Finding {
        let link = self.interface.link;
        match link.is_up {
            true => self.finding(Level::Ok, "link", format!("up, with an MTU of {}", link.mtu)),
            false => (self.finding(Level::Fault, "link", "it is down"))
                .fixed_by(format!("run `ip link set {} up`, and check its cable", link.name)),
        }
    }

    /// With whether it is generic, or will be.
    fn mode(&self, wanted: XdpMode, is_forwarding: bool) -> (Finding, bool) {
        let (device, name) = (self.interface.device, self.network.name(self.interface.device));
        let finding = |level, message: &str| self.finding(level, "xdp", message);
        let slow = "generic mode, which is several times slower";
        let better = "use a device whose driver has XDP, with an MTU that it takes for that";
        let has_native = xdp_features(device).map(|features| features & NETDEV_XDP_ACT_BASIC != 0);
        match (attached_mode(device), wanted, has_native) {
            (Some(_), ..) if !is_forwarding => {
                let fix = format!(
                    "remove it (`ip link show {name}` names it), or give the right --instance"
                );
                (finding(Level::Fault, "another XDP program is attached").fixed_by(fix), false)
            }
            (Some(XDP_ATTACHED_SKB), XdpMode::Generic, Some(true))
            | (None, XdpMode::Generic, Some(true)) => (
                finding(Level::Warning, slow).fixed_by("its driver has XDP, so set xdp = \"auto\""),
                true,
            ),
            (Some(XDP_ATTACHED_SKB), ..)
            | (None, XdpMode::Generic, _)
            | (None, XdpMode::Auto, Some(false)) => {
                (finding(Level::Warning, slow).fixed_by(better), true)
            }
            (None, XdpMode::Native, Some(false)) => (
                finding(Level::Fault, "its driver has no native XDP")
                    .fixed_by("set xdp = \"auto\""),
                true,
            ),
            (Some(_), ..) => (finding(Level::Ok, "native mode"), false),
            (None, _, Some(true)) => (finding(Level::Ok, "its driver has native XDP"), false),
            (None, _, None) => {
                (finding(Level::Ok, "this kernel shows the mode only after `run`"), false)
            }
        }
    }

    fn offloads(&self, needs: &[Need]) -> Vec<Finding> {
        let name = &self.interface.link.name;
        let unmet = warnings(needs, self.interface.index, self.network).into_iter().map(|text| {
            let level = if text.ends_with(UNSEEN) { Level::Warning } else { Level::Fault };
            Finding::refusal(level, "offloads", name, &text)
        });
        let mut findings: Vec<_> = unmet.collect();
        if findings.is_empty() {
            findings.push(self.finding(Level::Ok, "offloads", "none is in the way"));
        }
        for (counter, frames) in driver_errors(self.interface.device, self.network) {
            let message = format!("{counter} has counted {frames} lost frames");
            let fix = "if `ethtool -S` shows it rising, enlarge the rings with `ethtool -G`";
            findings.push(self.finding(Level::Warning, "driver", message).fixed_by(fix));
        }
        findings
    }

    /// Each receive queue is served by one CPU. Half may be set aside for XDP to send on.
    fn queues(&self, device: u32) -> Option<Finding> {
        let (now, most) = ethtool::queues(device).ok()?;
        let cpus = available_parallelism().map_or(1, NonZero::get) as u32;
        let (kind, possible) =
            if most.combined > 0 { ("combined", most.combined) } else { ("rx", most.rx) };
        let (name, used, useful) =
            (self.network.name(device), now.rx + now.combined, cpus.min(possible / 2));
        let which = if device == self.interface.index { "it" } else { name };
        let message = format!("{which} receives on {used} of {possible} queues, with {cpus} CPUs");
        Some(match used < useful {
            true => (self.finding(Level::Warning, "queues", message))
                .fixed_by(format!("run `ethtool -L {name} {kind} {useful}`")),
            false => self.finding(Level::Ok, "queues", message),
        })
    }
}

/// `None` if no program is attached.
fn attached_mode(device: u32) -> Option<u8> {
    let mut question = LinkMessage::default();
    question.header.index = device;
    let answer = request::route(GetLink(question), 0).ok()?.concat();
    let xdp = request::attribute(&answer, size_of::<libc::ifinfomsg>(), libc::IFLA_XDP)?;
    request::number(&xdp, 0, IFLA_XDP_ATTACHED).filter(|mode| *mode != 0)
}
