//! The balancer's XDP program, loaded for one set of maps.

use std::{
    os::fd::{AsFd, BorrowedFd},
    path::Path,
    sync::Arc,
};

use anyhow::{Context, Result};
use aya::{
    Ebpf, EbpfLoader, VerifierLogLevel,
    maps::ProgramArray,
    programs::{ProgramFd, Xdp},
};
use aya_obj::programs::XdpAttachType;
use lb_common::{
    features::Features,
    image::{BLOCK_ALIGN, NEAR},
    stage::Stage,
};

use super::{
    diagnostics::Diagnostics,
    maps::{self, MapSet},
};

pub static OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/balancer"));

/// The array that holds the further programs. Loading creates and pins it; without the pin, the kernel
/// would empty it when the controller ends.
pub const STAGES: &str = "stages";

pub struct Program {
    fd: ProgramFd,
    _diagnostics: Option<Diagnostics>,
    /// For the slow path to run.
    pub entry: Arc<Xdp>,
    pub features: Features,
}

impl Program {
    pub fn load(maps: &MapSet, features: Features) -> Result<Self> {
        let loaded = Self::try_load(maps, features).inspect(|_| crate::host::memory::give_back());
        loaded.context("the kernel refused Turnout's XDP program")
    }

    fn try_load(maps: &MapSet, features: Features) -> Result<Self> {
        let is_paged = !maps.image.is_one_value();
        let near = if is_paged { NEAR } else { maps.image.bytes().len() as u64 - BLOCK_ALIGN };
        let (mask, is_paged) = (near - 1, u32::from(is_paged));
        let columns = maps.shared.counters.columns();
        let shared_row = maps.shared.counters.counts().len() as u32;
        let features = Features::from_iter([features].into_iter().chain(Diagnostics::needs()));
        let mut loader = EbpfLoader::new();
        loader
            // Only the reason for a refusal, and not each instruction before it.
            .verifier_log_level(VerifierLogLevel::STATS)
            .override_global("NEAR_MASK", &mask, true)
            .override_global("FEATURES", &features.0, true)
            .override_global("IS_PAGED", &is_paged, true)
            .override_global("COUNTER_COLUMNS", &columns, true)
            .override_global("SHARED_ROW", &shared_row, true);
        for name in maps::NAMES.into_iter().chain([STAGES]) {
            loader.map_pin_path(name, maps.dir.pin(name));
        }
        let mut object = loader.load(OBJECT)?;

        let fd = load(&mut object, Stage::Entry)?;
        for stage in Stage::FURTHER.into_iter().filter(|stage| features.has(stage.needs())) {
            load(&mut object, stage)?;
        }
        let entry = object.program_mut(Stage::Entry.program()).context("no entry point")?;
        let pin = maps.dir.program(entry.info()?.id());
        entry.pin(&pin)?;
        let entry = Arc::new(open(&pin)?);
        Ok(Self { fd, _diagnostics: Diagnostics::follow(&mut object)?, entry, features })
    }
}

pub fn open(pin: &Path) -> Result<Xdp> {
    Ok(Xdp::from_pin(pin, XdpAttachType::Interface)?)
}

fn load(object: &mut Ebpf, stage: Stage) -> Result<ProgramFd> {
    let program: &mut Xdp =
        object.program_mut(stage.program()).context("no such program")?.try_into()?;
    program.load()?;
    let fd = program.fd()?.try_clone()?;
    let stages = object.map_mut(STAGES).context("no stages")?;
    ProgramArray::try_from(stages)?.set(stage as u32, &fd, 0)?;
    Ok(fd)
}

impl AsFd for Program {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
