//! The interfaces that the program is attached to.

mod attached;
mod switch;

use std::{collections::BTreeMap, fs, io};

use anyhow::{Context, Result, ensure};
use attached::Attached;
use lb_core::{
    config::{Config, XdpMode},
    network::{Kind, Network, Obstacle},
    status::InterfaceStatus,
};

use super::{
    link::{Mode, XdpLink},
    pins::LinkPin,
};

/// All have one mode: a driver cannot redirect a frame to a device that has no native XDP.
pub struct Links(Vec<Attached>);

impl Links {
    pub fn adopt(pins: &[LinkPin]) -> Result<Self> {
        let mut links = Vec::new();
        for pin in pins {
            let opened = XdpLink::open(&pin.path).and_then(|link| Ok((link.info()?, link)));
            let (info, link) =
                opened.with_context(|| format!("cannot open {}", pin.path.display()))?;
            let Some(interface) = info.interface else {
                fs::remove_file(&pin.path)?;
                continue;
            };
            ensure!(
                pin.is_in_this_namespace()?,
                "they belong to another network namespace (give each balancer its own --instance)"
            );
            links.push(Attached { link, interface, mode: pin.mode, pin: pin.path.clone() });
        }
        Ok(Self(links))
    }

    /// The ID of each link's program.
    pub fn programs(&self) -> io::Result<Vec<u32>> {
        self.0.iter().map(|attached| Ok(attached.link.info()?.program_id)).collect()
    }

    /// Whether every attach point is attached as configured, and no other device.
    pub fn suit(&self, config: &Config, network: &Network) -> bool {
        let (points, mode) = (network.attach_points(config), self.mode_for(config, network));
        let suits = |index: &u32| self.on(*index).is_some_and(|a| a.is_live() && a.mode == mode);
        points.iter().all(suits)
            && points.len() == self.0.len()
            && check_tags(config, network, mode).is_ok()
    }

    pub fn live(&self) -> io::Result<Vec<XdpLink>> {
        self.0.iter().filter(|it| it.is_live()).map(|it| it.link.try_clone()).collect()
    }

    pub fn is_generic(&self) -> bool {
        self.0.iter().any(|attached| attached.mode == Mode::Generic)
    }

    /// The one to try first. `auto` never interrupts traffic to see whether native works by now.
    fn mode_for(&self, config: &Config, network: &Network) -> Mode {
        let is_generic = |index| self.on(index).is_some_and(|a| a.mode == Mode::Generic);
        match config.xdp {
            XdpMode::Generic => Mode::Generic,
            XdpMode::Auto if network.attach_points(config).into_iter().any(is_generic) => {
                Mode::Generic
            }
            XdpMode::Auto | XdpMode::Native => Mode::Native,
        }
    }

    pub fn status(&self, config: &Config, network: &Network) -> Vec<InterfaceStatus> {
        let status = |name: &String| {
            let device = network.link_named(name).map(|(index, _)| network.attach_point(index).0);
            let attached = device.and_then(|device| self.on(device)).filter(|a| a.is_live());
            InterfaceStatus {
                name: name.clone(),
                xdp: attached.map_or("detached", |attached| attached.mode.name()).to_owned(),
                attached_to: attached.map(|attached| network.name(attached.interface).to_owned()),
                warnings: Vec::new(),
                driver_errors: BTreeMap::new(),
            }
        };
        config.interfaces.iter().map(|name| status(name)).collect()
    }

    fn on(&self, interface: u32) -> Option<&Attached> {
        self.0.iter().find(|attached| attached.interface == interface)
    }
}

/// A bond's port takes the tag out of a frame before generic XDP runs on the bond.
fn check_tags(config: &Config, network: &Network, mode: Mode) -> Result<(), Obstacle> {
    let mut tagged = network.interfaces(&config.interfaces).filter(|i| i.vlan.is_some());
    match tagged.find(|interface| network.kind(interface.device) == Kind::Bond) {
        Some(interface) if mode == Mode::Generic => Err(Obstacle::HiddenTags(interface.device)),
        _ => Ok(()),
    }
}
