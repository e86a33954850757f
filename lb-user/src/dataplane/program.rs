//! The balancer's XDP program, loaded for one set of maps.

use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result};
use aya::{
    EbpfLoader, VerifierLogLevel,
    programs::{ProgramFd, Xdp},
};
use lb_common::image::PAGE;

use super::{
    diagnostics::Diagnostics,
    maps::{self, MapSet},
};

pub static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/balancer"));

pub struct Program {
    fd: ProgramFd,
    _diagnostics: Option<Diagnostics>,
}

impl Program {
    pub fn load(maps: &MapSet) -> Result<Self> {
        Self::try_load(maps).context("the kernel refused Turnout's XDP program")
    }

    fn try_load(maps: &MapSet) -> Result<Self> {
        let mask = (maps.image.bytes().len() - PAGE - 1) as u64;
        let columns = maps.shared.counters.columns();
        let log_level = Diagnostics::level();
        let mut loader = EbpfLoader::new();
        loader
            // Only the reason for a refusal, and not each instruction before it.
            .verifier_log_level(VerifierLogLevel::STATS)
            .override_global("FLAT_MASK", &mask, true)
            .override_global("COUNTER_COLUMNS", &columns, true)
            .override_global(aya_log::LEVEL, &log_level, true);
        for name in maps::NAMES {
            loader.map_pin_path(name, maps.dir.pin(name));
        }
        let mut object = loader.load(OBJECT)?;

        let entry = if maps.image.is_one_value() { "turnout" } else { "turnout_paged" };
        let program: &mut Xdp = object.program_mut(entry).context("no entry point")?.try_into()?;
        program.load()?;
        let fd = program.fd()?.try_clone()?;
        Ok(Self { fd, _diagnostics: Diagnostics::follow(&mut object)? })
    }
}

impl AsFd for Program {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
