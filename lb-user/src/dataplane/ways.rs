//! The tc programs that send checks along the clients' path, and their maps.

use std::sync::{
    Mutex, MutexGuard, PoisonError,
    atomic::{AtomicU32, Ordering},
};

use anyhow::{Context, Result, bail};
use aya::{
    Ebpf, EbpfLoader, VerifierLogLevel,
    maps::{HashMap, Map, MapData},
    programs::SchedClassifier,
};
use lb_common::{
    probe::{Carrier, Ticket, Way},
    shared::Shared,
};

use super::mapped::Mapped;
use crate::host::{memory, netlink::tc::Hook};

type WayWords = [u64; size_of::<Way>() / 8];

pub struct WayPrograms {
    object: Ebpf,
    /// They last as long as the process, so that a check's target can be copied freely.
    pub maps: &'static WayMaps,
}

impl WayPrograms {
    pub fn load() -> Result<Self> {
        let loaded = Self::try_load().inspect(|_| memory::give_back());
        loaded.context("the kernel refused the tc programs for checks")
    }

    fn try_load() -> Result<Self> {
        let mut object = EbpfLoader::new()
            .verifier_log_level(VerifierLogLevel::STATS)
            .load(aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/probe")))?;
        for hook in Hook::BOTH {
            program(&mut object, hook)?.load()?;
        }
        let Some(Map::Array(tickets)) = object.take_map("tickets") else { bail!("no tickets") };
        let ways = Mutex::new(object.take_map("ways").context("no ways")?.try_into()?);
        let maps = WayMaps { tickets: Mapped::new(tickets)?, ways, last_key: AtomicU32::new(0) };
        Ok(Self { object, maps: Box::leak(Box::new(maps)) })
    }

    pub fn name(hook: Hook) -> &'static str {
        match hook {
            Hook::Ingress => "turnout_reply",
            Hook::Egress => "turnout_check",
        }
    }

    pub fn at(&mut self, hook: Hook) -> Result<&mut SchedClassifier> {
        program(&mut self.object, hook)
    }
}

fn program(object: &mut Ebpf, hook: Hook) -> Result<&mut SchedClassifier> {
    Ok(object.program_mut(WayPrograms::name(hook)).context("a program is missing")?.try_into()?)
}

pub struct WayMaps {
    tickets: Mapped,
    ways: Mutex<HashMap<MapData, u32, WayWords>>,
    last_key: AtomicU32,
}

impl WayMaps {
    pub fn enter(&'static self, way: &Way) -> Result<Entry> {
        let pass = Pass { maps: self, key: self.last_key.fetch_add(1, Ordering::Relaxed) + 1 };
        let mut entry = Entry { pass, words: WayWords::default() };
        entry.update(way).map(|()| entry)
    }

    fn ways(&self) -> MutexGuard<'_, HashMap<MapData, u32, WayWords>> {
        self.ways.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A way, for as long as it is in the map.
pub struct Entry {
    pub pass: Pass,
    words: WayWords,
}

impl Entry {
    /// Connections that are open follow it.
    pub fn update(&mut self, way: &Way) -> Result<()> {
        let (Pass { maps, key }, words) = (self.pass, bytemuck::must_cast(*way));
        if words != self.words {
            maps.ways().insert(key, words, 0).context("cannot record the way of a check")?;
            self.words = words;
        }
        Ok(())
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        // It fails only for a key that is not there.
        let _ = self.pass.maps.ways().remove(&self.pass.key);
    }
}

/// Lets sockets use a way.
#[derive(Clone, Copy)]
pub struct Pass {
    maps: &'static WayMaps,
    key: u32,
}

impl Pass {
    /// One store, and no system call.
    pub fn issue(self, carrier: Carrier, number: u16, cookie: u64) {
        let place = &self.maps.tickets.shared::<Shared>()[carrier.place(number) as usize];
        place.store(Ticket::new(self.key, cookie).0);
    }

    /// Whether nothing has come back since the last try began.
    pub fn is_unanswered(self) -> bool {
        let way = self.maps.ways().get(&self.key, 0).map(bytemuck::must_cast::<_, Way>);
        way.is_ok_and(|way| way.is_unanswered != 0)
    }
}
