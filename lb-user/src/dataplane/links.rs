//! The interfaces that the program is attached to, and how that set changes.

use std::{collections::BTreeMap, fmt, fs, io, os::fd::AsFd, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use aya::programs::ProgramFd;
use lb_core::{
    config::{Config, XdpMode},
    network::{Kind, Network, Obstacle},
    status::InterfaceStatus,
};
use tracing::{info, warn};

use super::{
    Change,
    link::{self, Mode, XdpLink},
    pins::{LinkPin, Pins},
    program::{self, Program},
};
use crate::host::netlink::request::Refusal;

/// All have one mode: a driver cannot redirect a frame to a device that has no native XDP.
pub struct Links(Vec<Attached>);

struct Attached {
    link: XdpLink,
    interface: u32,
    mode: Mode,
    pin: PathBuf,
}

/// A driver's refusal of native mode.
#[derive(Debug)]
struct NoNativeMode {
    name: String,
    refusal: Refusal,
}

impl fmt::Display for NoNativeMode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the driver of {} refuses native XDP ({})", self.name, self.refusal)
    }
}

impl std::error::Error for NoNativeMode {}

/// What it takes to undo one step of a switch.
enum Undo {
    Attached(u32),
    Updated(u32, ProgramFd),
    Detached(u32, Mode, ProgramFd),
}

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

    /// Runs `program` on the attach points and on no other device, all or nothing.
    pub fn switch(&mut self, program: &Program, change: &Change, pins: &Pins) -> Result<()> {
        self.remove(|attached| !attached.is_live());
        let config = change.balancer.config();
        match self.switch_in(self.mode_for(config, change.network), program, change, pins) {
            Err(error) if error.is::<NoNativeMode>() && config.xdp == XdpMode::Auto => {
                warn!("{error}, so all interfaces get the slower generic mode");
                self.switch_in(Mode::Generic, program, change, pins)
            }
            Err(error) if error.is::<NoNativeMode>() => {
                bail!("{error}; if it has XDP at all, lower the MTU, or else set xdp = \"generic\"")
            }
            switched => switched,
        }
    }

    fn switch_in(
        &mut self,
        mode: Mode,
        program: &Program,
        change: &Change,
        pins: &Pins,
    ) -> Result<()> {
        let mut done = Vec::new();
        if let Err(error) = self.try_switch(mode, program, change, pins, &mut done) {
            for step in done.into_iter().rev() {
                if let Err(error) = self.undo(step, pins) {
                    warn!("cannot restore an interface: {error:#}");
                }
            }
            return Err(error);
        }
        let points = change.network.attach_points(change.balancer.config());
        self.remove(|attached| !points.contains(&attached.interface));
        Ok(())
    }

    fn try_switch(
        &mut self,
        mode: Mode,
        program: &Program,
        change: &Change,
        pins: &Pins,
        done: &mut Vec<Undo>,
    ) -> Result<()> {
        let (config, network) = (change.balancer.config(), change.network);
        let points = network.attach_points(config);
        let has_other_mode = |a: &Attached| points.contains(&a.interface) && a.mode != mode;
        if let Some(attached) = self.0.iter().find(|attached| has_other_mode(attached)) {
            ensure!(
                change.force,
                "changing `xdp` to {} detaches from {} for a moment, which loses packets; use \
                 --force to do it anyway",
                mode.name(),
                network.name(attached.interface)
            );
        }
        check_tags(config, network, mode)?;

        // The kernel allows no program on both a bond and its port.
        let master = |index: u32| network.links.get(&index).and_then(|link| link.master);
        let is_in_the_way = |attached: &Attached| {
            let (index, is_wanted) = (attached.interface, points.contains(&attached.interface));
            let is_kin =
                |point: &u32| master(index) == Some(*point) || master(*point) == Some(index);
            has_other_mode(attached) || !is_wanted && points.iter().any(is_kin)
        };
        let undo = |a: &Attached| Ok(Undo::Detached(a.interface, a.mode, a.program(pins)?));
        done.extend(
            self.0.iter().filter(|a| is_in_the_way(a)).map(undo).collect::<Result<Vec<_>>>()?,
        );
        self.remove(is_in_the_way);

        // Attaching is what may fail, so it comes before any traffic changes program.
        let (kept, new): (Vec<u32>, Vec<u32>) = points.iter().partition(|i| self.on(**i).is_some());
        for index in new {
            self.0.push(attach(program, index, mode, network, pins)?);
            done.push(Undo::Attached(index));
        }
        for index in kept {
            let attached = self.on(index).context("a link vanished")?;
            let before = attached.program(pins)?;
            let updated = attached.link.update(program);
            updated.with_context(|| format!("{} refused the new program", network.name(index)))?;
            done.push(Undo::Updated(index, before));
        }
        Ok(())
    }

    fn undo(&mut self, step: Undo, pins: &Pins) -> Result<()> {
        match step {
            Undo::Attached(index) => self.remove(|attached| attached.interface == index),
            Undo::Updated(index, program) => {
                self.on(index).context("no link")?.link.update(&program)?
            }
            Undo::Detached(index, mode, program) => {
                self.0.push(Attached::new(&program, index, mode, pins)?);
            }
        }
        Ok(())
    }

    fn remove(&mut self, unwanted: impl Fn(&Attached) -> bool) {
        for attached in self.0.extract_if(.., |attached| unwanted(attached)) {
            if let Err(error) = attached.link.detach().and_then(|()| fs::remove_file(&attached.pin))
            {
                warn!("cannot remove {}: {error}", attached.pin.display());
            }
        }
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

impl Attached {
    fn new(program: impl AsFd, interface: u32, mode: Mode, pins: &Pins) -> io::Result<Self> {
        let link = XdpLink::attach(program, interface, mode)?;
        let pin = pins.link(interface, mode)?;
        link.pin(&pin)?;
        Ok(Self { link, interface, mode, pin })
    }

    fn is_live(&self) -> bool {
        self.link.info().is_ok_and(|info| info.interface.is_some())
    }

    fn program(&self, pins: &Pins) -> Result<ProgramFd> {
        let id = self.link.info()?.program_id;
        let mut places = pins.list()?.map_sets.into_iter().map(|dir| dir.program(id));
        let pin = places.find(|pin| pin.exists()).context("a link has another's program")?;
        Ok(program::open(&pin)?.fd()?.try_clone()?)
    }
}

fn attach(
    program: &Program,
    index: u32,
    mode: Mode,
    network: &Network,
    pins: &Pins,
) -> Result<Attached> {
    let name = network.name(index);
    let refusal = match Attached::new(program, index, mode, pins) {
        Ok(attached) => {
            info!("attached to {name} in {} mode", mode.name());
            return Ok(attached);
        }
        Err(error) => link::explain(error, program, index, mode),
    };
    ensure!(
        !refusal.is(libc::EBUSY) && !refusal.is(libc::EEXIST),
        "another XDP program is attached to {name} ({refusal}), and Turnout never replaces one; \
         remove it first (`ip link show {name}` names it)"
    );
    ensure!(mode == Mode::Native, "cannot attach to {name}: {refusal}");
    // Drivers share no error number for this.
    let few_queues = Obstacle::FewQueues(index);
    if refusal.to_string().contains("queue") && !network.obstacles.contains(&few_queues) {
        return Err(few_queues.into());
    }
    Err(NoNativeMode { name: name.to_owned(), refusal }.into())
}
