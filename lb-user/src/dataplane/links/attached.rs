//! The program on one device, and why a device may refuse it.

use std::{fmt, io, os::fd::AsFd, path::PathBuf};

use anyhow::{Context, Result, ensure};
use aya::programs::ProgramFd;
use lb_core::network::{Network, Obstacle};
use tracing::info;

use crate::{
    dataplane::{
        link::{self, Mode, XdpLink},
        pins::Pins,
        program::{self, Program},
    },
    host::netlink::request::Refusal,
};

pub struct Attached {
    pub link: XdpLink,
    pub interface: u32,
    pub mode: Mode,
    pub pin: PathBuf,
}

/// A driver's refusal of native mode.
#[derive(Debug)]
pub struct NoNativeMode {
    name: String,
    refusal: Refusal,
}

impl fmt::Display for NoNativeMode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "the driver of {} refuses native XDP ({})", self.name, self.refusal)
    }
}

impl std::error::Error for NoNativeMode {}

impl Attached {
    pub fn new(program: impl AsFd, interface: u32, mode: Mode, pins: &Pins) -> io::Result<Self> {
        let link = XdpLink::attach(program, interface, mode)?;
        let pin = pins.link(interface, mode)?;
        link.pin(&pin)?;
        Ok(Self { link, interface, mode, pin })
    }

    pub fn is_live(&self) -> bool {
        self.link.info().is_ok_and(|info| info.interface.is_some())
    }

    pub fn program(&self, pins: &Pins) -> Result<ProgramFd> {
        let id = self.link.info()?.program_id;
        let mut places = pins.list()?.map_sets.into_iter().map(|dir| dir.program(id));
        let pin = places.find(|pin| pin.exists()).context("a link has another's program")?;
        Ok(program::open(&pin)?.fd()?.try_clone()?)
    }
}

pub fn attach(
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
