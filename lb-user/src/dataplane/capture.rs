//! The [capturing program](lb_common::capture). `turnout capture` loads and reads it, and the
//! controller only puts it on the links, so no captured packet costs the controller anything.

use std::{
    fs,
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use aya::{
    EbpfLoader, VerifierLogLevel,
    maps::{Array, MapData, PerCpuArray, RingBuf},
    programs::{ProgramFd, Xdp},
};
use lb_common::capture::{Filter, SNAP_LENGTH, Sighting};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use tracing::{error, info};

use super::{
    DataPlane,
    link::XdpLink,
    maps::COUNTERS,
    pins::MapSetDir,
    program::{self, STAGES},
};

const PROGRAM: &str = "turnout_capture";

type FilterWords = [u64; size_of::<Filter>() / 8];

/// What the program must be loaded for.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct CaptureSite {
    maps: MapSetDir,
    counter_columns: u32,
}

/// The program, pinned beside the maps. The controller removes the pin.
pub struct Recorder {
    pub pin: PathBuf,
    ring: RingBuf<MapData>,
    missed: PerCpuArray<MapData, u64>,
}

impl Recorder {
    pub fn load(site: &CaptureSite, filter: &Filter) -> Result<Self> {
        Self::try_load(site, filter).context("cannot load the capturing program")
    }

    fn try_load(site: &CaptureSite, filter: &Filter) -> Result<Self> {
        let mut loader = EbpfLoader::new();
        loader.verifier_log_level(VerifierLogLevel::STATS);
        loader.override_global("COUNTER_COLUMNS", &site.counter_columns, true);
        for name in [COUNTERS, STAGES] {
            loader.map_pin_path(name, site.maps.pin(name));
        }
        let mut object =
            loader.load(aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/capture")))?;
        let place = object.map_mut("filter").context("no filter")?;
        let words: FilterWords = bytemuck::must_cast(*filter);
        Array::<_, FilterWords>::try_from(place)?.set(0, words, 0)?;
        let program: &mut Xdp = object.program_mut(PROGRAM).context("no program")?.try_into()?;
        program.load()?;
        let pin = site.maps.program(program.info()?.id());
        program.pin(&pin)?;
        let ring = object.take_map("sightings").context("no ring")?.try_into()?;
        Ok(Self { pin, ring, missed: object.take_map("missed").context("no count")?.try_into()? })
    }

    /// Shows the next packet, before and after, if there is one.
    pub fn next<T>(&mut self, look: impl FnOnce(&Sighting, [&[u8]; 2]) -> T) -> Option<T> {
        let entry = self.ring.next()?;
        let (sighting, frames) = entry.split_at(size_of::<Sighting>());
        let sighting: Sighting = bytemuck::pod_read_unaligned(sighting);
        Some(look(&sighting, frames.split_at(SNAP_LENGTH.min(sighting.lengths[0] as usize)).into()))
    }

    /// Packets that came while the ring was full, wanted or not.
    pub fn missed(&self) -> Result<u64> {
        Ok(self.missed.get(&0, 0)?.iter().sum())
    }
}

/// While it lasts, the links run the capturing program.
pub(super) struct Capture {
    links: Vec<XdpLink>,
    balancer: ProgramFd,
    pin: PathBuf,
    /// Each side learns by this that the other has ended.
    reader: oneshot::Sender<()>,
}

impl Drop for Capture {
    fn drop(&mut self) {
        // The link of an interface that is gone takes no program.
        let live = self.links.iter().filter(|it| it.info().is_ok_and(|it| it.interface.is_some()));
        match live.map(|link| link.update(&self.balancer)).fold(Ok(()), Result::and) {
            Ok(()) => drop(fs::remove_file(&self.pin)),
            Err(error) => error!("cannot take the capturing program off: {error}"),
        }
        info!("a capture has ended");
    }
}

impl DataPlane {
    pub fn capture_site(&self) -> CaptureSite {
        let maps = self.loaded.maps.dir.clone();
        CaptureSite { maps, counter_columns: self.shared().counters.columns() }
    }

    /// The receiver hears when the capture has ended, as it does when the program is replaced.
    pub fn start_capture(&mut self, pin: &Path) -> Result<oneshot::Receiver<()>> {
        self.end_unread_capture();
        let program = self.capturing_program(pin).inspect_err(|_| self.discard(pin))?;
        let (reader, ended) = oneshot::channel();
        let balancer = self.loaded.program.entry.fd()?.try_clone()?;
        let capture = Capture { links: self.links.live()?, balancer, pin: pin.to_owned(), reader };
        capture.links.iter().try_for_each(|link| link.update(program.as_fd()))?;
        info!("a capture has begun");
        self.capture = Some(capture);
        Ok(ended)
    }

    fn capturing_program(&self, pin: &Path) -> Result<ProgramFd> {
        ensure!(self.capture.is_none(), "another capture is running; end it first");
        ensure!(self.is_recorders(pin), "the configuration has changed meanwhile");
        Ok(program::open(pin)?.fd()?.try_clone()?)
    }

    /// Whether it can be a [`Recorder`]'s for the maps in force. Forwarding needs all other pins.
    fn is_recorders(&self, pin: &Path) -> bool {
        let id = pin.to_str().and_then(|path| path.rsplit_once('-')?.1.parse().ok());
        let is_another = |id| self.loaded.program.entry.info().is_ok_and(|own| own.id() != id);
        id.is_some_and(|id| pin == self.loaded.maps.dir.program(id) && is_another(id))
    }

    fn discard(&self, pin: &Path) {
        if self.is_recorders(pin) {
            let _ = fs::remove_file(pin);
        }
    }

    pub fn is_captured(&self) -> bool {
        self.capture.is_some()
    }

    pub fn end_unread_capture(&mut self) {
        self.capture.take_if(|capture| capture.reader.is_closed());
    }
}
