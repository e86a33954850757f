//! What the default instance has pinned, seen without asking its controller.
#![allow(unsafe_code, reason = "a map is written through its mapping")]

use std::{
    fs,
    os::fd::{AsFd, AsRawFd},
    path::PathBuf,
    sync::atomic::AtomicU64,
};

use anyhow::{Context, Result};
use aya::{
    maps::MapData,
    programs::links::{FdLink, PinnedLink},
};
use memmap2::{MmapOptions, MmapRaw};
use xtask::lab::Node;

pub const DIR: &str = "/sys/fs/bpf/turnout/default";

/// Call it inside the balancer.
fn starting_with(prefix: &str) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(DIR)?.collect::<Result<Vec<_>, _>>()?.into_iter();
    let matching = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    Ok(matching.map(|entry| entry.path()).collect())
}

/// Whether a second set of maps is being built or put in force.
pub fn is_switching(balancer: &Node) -> Result<bool> {
    balancer.enter(|| Ok(starting_with("maps-")?.len() > 1))
}

/// The kernel's IDs of the link and of its program.
pub fn link_and_program(balancer: &Node) -> Result<(u32, u32)> {
    balancer.enter(|| {
        let pin = starting_with("link-")?.pop().context("no link is pinned")?;
        let info = FdLink::from(PinnedLink::from_pin(pin)?).info()?;
        Ok((info.id(), info.program_id()))
    })
}

/// An array map, as 64-bit words.
pub struct Words(MmapRaw);

impl Words {
    pub fn open(balancer: &Node, map: &str) -> Result<Self> {
        balancer.enter(|| {
            let set = starting_with("maps-")?.pop().context("no maps are pinned")?;
            let map = MapData::from_pin(set.join(map))?;
            let info = map.info()?;
            let length = info.value_size() as usize * info.max_entries() as usize;
            Ok(Self(MmapOptions::new().len(length).map_raw(map.fd().as_fd().as_raw_fd())?))
        })
    }

    pub fn all(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned and lives as long as `self`, and atomics may be
        // changed by others at any time.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / 8) }
    }
}
