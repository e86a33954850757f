//! An array map, mapped into the controller's memory: no system call for each value.
#![allow(unsafe_code, reason = "the kernel shares this memory")]

use std::{
    io,
    os::fd::{AsFd, AsRawFd},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use aya::maps::{MapData, MapType};
use aya_obj::generated::{BPF_F_MMAPABLE, bpf_map_type::BPF_MAP_TYPE_ARRAY};
use lb_common::{
    shared::{Shared, SharedWords},
    tracking::Bucket,
};
use memmap2::{MmapOptions, MmapRaw};

pub struct Mapped {
    map: MapData,
    memory: MmapRaw,
    value_size: usize,
    /// The kernel's name for it.
    pub id: u32,
}

impl Mapped {
    /// Zeroed. `value_size` must be a multiple of 8, or the kernel would pad the values.
    pub fn create(name: &str, value_size: usize, values: usize) -> Result<Self> {
        let create = || {
            let (size, count) = (value_size.try_into()?, values.try_into()?);
            let kind = BPF_MAP_TYPE_ARRAY as u32;
            let shape = aya_obj::Map::new_from_params(kind, 4, size, count, BPF_F_MMAPABLE);
            Self::new(MapData::create(shape, name, None)?)
        };
        let mebibytes = (value_size * values).div_ceil(1 << 20);
        create().with_context(|| format!("cannot allocate {mebibytes} MiB for the {name} map"))
    }

    pub fn of<T: SharedWords>(name: &str, values: u32) -> Result<Self> {
        Self::create(name, size_of::<T>(), values as usize)
    }

    pub fn values(&self) -> u32 {
        (self.memory.len() / self.value_size) as u32
    }

    pub fn open(pin: &Path) -> Result<Self> {
        let map = MapData::from_pin(pin).map_err(Into::into).and_then(Self::new);
        map.with_context(|| format!("cannot open {}", pin.display()))
    }

    pub fn new(map: MapData) -> Result<Self> {
        let info = map.info()?;
        let value_size = info.value_size() as usize;
        ensure!(
            info.map_type()? == MapType::Array && value_size.is_multiple_of(8),
            "wrong kind of map"
        );
        let length = value_size * info.max_entries() as usize;
        let memory = map_whole(&map, length)?;
        Ok(Self { map, memory, value_size, id: info.id() })
    }

    pub fn pin(&self, path: &Path) -> Result<()> {
        self.map.pin(path).with_context(|| format!("cannot pin {}", path.display()))
    }

    pub fn value_size(&self) -> usize {
        self.value_size
    }

    /// For a map that the XDP program writes too.
    pub fn shared<T: SharedWords>(&self) -> &[T] {
        let count = self.memory.len() / size_of::<T>();
        // SAFETY: the mapping is page-aligned and lives as long as `self`, and `SharedWords`
        // allows any bits, changed by anyone at any time.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr().cast(), count) }
    }
}

fn map_whole(map: &MapData, length: usize) -> io::Result<MmapRaw> {
    MmapOptions::new().len(length).map_raw(map.fd().as_fd().as_raw_fd())
}

/// A map that only the holder of the instance's lock writes, apart from the ladders in it.
pub struct Exclusive(Mapped);

impl Exclusive {
    pub fn new(map: Mapped) -> Self {
        Self(map)
    }

    pub fn pin(&self, path: &Path) -> Result<()> {
        self.0.pin(path)
    }

    /// Maps it anew, which takes the pages that were written out of this process, on kernels that
    /// map them as they are touched. `MADV_DONTNEED` would make them unreadable on the others.
    pub fn let_go_of_pages(&mut self) {
        if let Ok(memory) = map_whole(&self.0.map, self.0.memory.len()) {
            self.0.memory = memory;
        }
    }

    pub fn is_one_value(&self) -> bool {
        self.0.value_size == self.0.memory.len()
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the mapping lives as long as `self`, and what is read through
        // this changes only through `&mut self`.
        unsafe { std::slice::from_raw_parts(self.0.memory.as_ptr(), self.0.memory.len()) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `bytes`. Packets read concurrently, but not the parts being written.
        unsafe { std::slice::from_raw_parts_mut(self.0.memory.as_mut_ptr(), self.0.memory.len()) }
    }

    /// For the ladders, which nothing reads as bytes.
    pub fn lines(&self) -> &[Bucket] {
        self.0.shared()
    }

    /// Stores a word that packets are reading, after all that was written before. It must be
    /// one that the controller does not read meanwhile.
    pub fn publish(&self, offset: usize, word: u64) {
        self.0.shared::<Shared>()[offset / size_of::<Shared>()].store(word);
    }
}
