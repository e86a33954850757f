//! Brings an instance's announced routes in line with those that it should have.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::Result;

use crate::{
    host::netlink::announced::{Announced, AnnouncedRoutes},
    instance::Instance,
};

pub struct Routes {
    kernel: AnnouncedRoutes,
    present: BTreeSet<Announced>,
    last_withdrawal: Option<Instant>,
}

impl Routes {
    pub fn find(instance: &Instance, tables: &BTreeSet<u32>) -> Result<Self> {
        let kernel = AnnouncedRoutes::of(instance);
        Ok(Self { present: kernel.list(tables)?, kernel, last_withdrawal: None })
    }

    pub fn present(&self) -> &BTreeSet<Announced> {
        &self.present
    }

    /// Asks the kernel, in case someone else has changed them.
    pub fn review(&mut self, tables: &BTreeSet<u32>) -> Result<()> {
        self.present = self.kernel.list(tables)?;
        Ok(())
    }

    /// Adds before it removes, so an address that changes tables is always in one.
    pub fn keep_exactly(&mut self, wanted: &BTreeSet<Announced>) -> Result<()> {
        let added = (wanted - &self.present)
            .into_iter()
            .try_for_each(|route| self.kernel.add(route).map(|()| _ = self.present.insert(route)));
        self.withdraw(|route| !wanted.contains(route)).and(added)
    }

    pub fn withdraw(&mut self, is_meant: impl Fn(&Announced) -> bool) -> Result<()> {
        for route in self.present.iter().copied().filter(is_meant).collect::<Vec<_>>() {
            self.kernel.remove(route)?;
            self.present.remove(&route);
            self.last_withdrawal = Some(Instant::now());
        }
        Ok(())
    }

    /// When the routers will have followed every withdrawal so far.
    pub fn followed_at(&self, linger: Duration) -> Instant {
        self.last_withdrawal.map_or_else(Instant::now, |at| at + linger)
    }
}
