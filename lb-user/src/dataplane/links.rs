//! The interfaces that the program is attached to, and how that set changes.

use std::{fs, io, os::fd::AsFd, path::PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use aya::programs::{ProgramFd, ProgramInfo, loaded_programs};
use lb_core::{
    config::{Config, XdpMode},
    network::Network,
    status::InterfaceStatus,
};
use tracing::{info, warn};

use super::{
    Change,
    link::{Mode, XdpLink},
    pins::{LinkPin, Pins},
    program::Program,
};

pub struct Links(Vec<Attached>);

struct Attached {
    link: XdpLink,
    interface: u32,
    mode: Mode,
    pin: PathBuf,
}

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

    /// The program of each link.
    pub fn programs(&self) -> Result<Vec<ProgramInfo>> {
        self.0.iter().map(Attached::program).collect()
    }

    /// Whether every configured interface that exists is attached as configured, and no other.
    pub fn suit(&self, config: &Config, network: &Network) -> bool {
        let suits = |(_, index)| self.on(index).is_some_and(|a| a.is_live() && a.suits(config.xdp));
        wanted(config, network).all(suits) && wanted(config, network).count() == self.0.len()
    }

    pub fn status(&self, config: &Config, network: &Network) -> Vec<InterfaceStatus> {
        let status = |name: &String| {
            let attached = network
                .link_named(name)
                .and_then(|(index, _)| self.on(network.attach_point(index).0));
            let mode = attached.filter(|attached| attached.is_live()).map(|a| a.mode.name());
            InterfaceStatus { name: name.clone(), xdp: mode.unwrap_or("detached").to_owned() }
        };
        config.interfaces.iter().map(|name| status(name)).collect()
    }

    fn on(&self, interface: u32) -> Option<&Attached> {
        self.0.iter().find(|attached| attached.interface == interface)
    }

    /// Runs `program` on the configured interfaces and on no others, all or nothing.
    pub fn switch(&mut self, program: &Program, change: &Change, pins: &Pins) -> Result<()> {
        self.remove(|attached| !attached.is_live());
        let mut done = Vec::new();
        if let Err(error) = self.try_switch(program, change, pins, &mut done) {
            for step in done.into_iter().rev() {
                if let Err(error) = self.undo(step, pins) {
                    warn!("cannot restore an interface: {error:#}");
                }
            }
            return Err(error);
        }
        let wanted: Vec<_> = wanted(change.balancer.config(), change.network).collect();
        self.remove(|attached| !wanted.iter().any(|(_, index)| *index == attached.interface));
        Ok(())
    }

    fn try_switch(
        &mut self,
        program: &Program,
        change: &Change,
        pins: &Pins,
        done: &mut Vec<Undo>,
    ) -> Result<()> {
        let config = change.balancer.config();
        // Attaching is what may fail, so it comes before any traffic changes program.
        let mut kept = Vec::new();
        for (name, index) in wanted(config, change.network) {
            match self.on(index) {
                Some(attached) if attached.suits(config.xdp) => {
                    kept.push((name, index));
                    continue;
                }
                Some(attached) => {
                    ensure!(
                        change.force,
                        "changing `xdp` detaches from {name} for a moment, which loses packets; \
                         use --force to do it anyway"
                    );
                    done.push(Undo::Detached(index, attached.mode, attached.program()?.fd()?));
                    self.remove(|attached| attached.interface == index);
                }
                None => {}
            }
            self.0.push(attach_as_configured(program, name, index, config.xdp, pins)?);
            done.push(Undo::Attached(index));
        }
        for (name, index) in kept {
            let attached = self.on(index).context("a link vanished")?;
            let before = attached.program()?.fd()?;
            attached
                .link
                .update(program)
                .with_context(|| format!("{name} refused the new program"))?;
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

/// The attach points, with their names.
fn wanted<'a>(config: &'a Config, network: &'a Network) -> impl Iterator<Item = (&'a str, u32)> {
    network.attach_points(config).into_iter().map(|index| (network.name(index), index))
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

    fn suits(&self, wanted: XdpMode) -> bool {
        match wanted {
            XdpMode::Auto => true,
            XdpMode::Native => self.mode == Mode::Native,
            XdpMode::Generic => self.mode == Mode::Generic,
        }
    }

    fn program(&self) -> Result<ProgramInfo> {
        let id = self.link.info()?.program_id;
        loaded_programs().flatten().find(|info| info.id() == id).context("a link has no program")
    }
}

fn attach_as_configured(
    program: &Program,
    name: &str,
    index: u32,
    wanted: XdpMode,
    pins: &Pins,
) -> Result<Attached> {
    let is_taken =
        |error: &io::Error| matches!(error.raw_os_error(), Some(libc::EBUSY | libc::EEXIST));
    let mode = if wanted == XdpMode::Generic { Mode::Generic } else { Mode::Native };
    let attached = match Attached::new(program, index, mode, pins) {
        Err(error) if !is_taken(&error) && wanted == XdpMode::Native => bail!(
            "the driver of {name} refuses native XDP: {error}; if it has XDP at all, lower the MTU \
             or turn LRO off, or else set xdp = \"generic\""
        ),
        Err(error) if !is_taken(&error) && wanted == XdpMode::Auto => {
            warn!(
                "the driver of {name} refuses native XDP, so it gets the slower generic mode: {error}"
            );
            Attached::new(program, index, Mode::Generic, pins)
        }
        attached => attached,
    };
    let attached = attached.map_err(|error| match is_taken(&error) {
        true => anyhow!(
            "another XDP program is attached to {name}, and Turnout never replaces one; remove \
             it first (`ip link show {name}` names it)"
        ),
        false => anyhow!("cannot attach to {name}: {error}"),
    })?;
    info!("attached to {name} in {} mode", attached.mode.name());
    Ok(attached)
}
