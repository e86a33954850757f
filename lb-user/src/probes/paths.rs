//! Keeps the host ready for checks that take the clients' path, and tells them what has changed.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::Result;
use lb_core::{image::Terrain, network::Network};
use tokio::{sync::watch, task, time};

use super::hooks::Hooks;
use crate::{dataplane::WayMaps, instance::Instance, runtime::task::Task};

/// How soon filters that someone has deleted are back.
const MEND: Duration = Duration::from_secs(1);

/// All that a probe's way follows from.
#[derive(Default)]
pub struct Outlook {
    pub network: Arc<Network>,
    pub terrain: Terrain,
    pub maps: Option<&'static WayMaps>,
    /// The interfaces that have the programs.
    pub hooked: BTreeSet<u32>,
}

/// Dropping it takes the filters off.
pub struct Paths {
    keeper: Arc<Keeper>,
    _mender: Task,
}

struct Keeper {
    /// With the interfaces that should have the programs. `None` until that is known.
    hooks: Mutex<(Hooks, Option<BTreeSet<u32>>)>,
    outlook: watch::Sender<Outlook>,
}

impl Paths {
    pub fn new(instance: &Instance, outlook: watch::Sender<Outlook>) -> Self {
        let hooks = Mutex::new((Hooks::of(instance), None));
        let keeper = Arc::new(Keeper { hooks, outlook });
        Self { _mender: Task::spawn(keeper.clone().mend()), keeper }
    }

    /// Removes what a killed controller left.
    pub fn release(instance: &Instance) -> Result<()> {
        Hooks::of(instance).keep_only(&BTreeSet::new())
    }

    /// Without a new `terrain`, the last one holds.
    pub fn follow(&self, network: &Arc<Network>, terrain: Option<Terrain>) {
        let terrain = terrain.unwrap_or_else(|| self.keeper.outlook.borrow().terrain.clone());
        let ethernet = network.interfaces(&terrain.interfaces).filter(|it| it.link.mac.is_some());
        let interfaces: BTreeSet<_> = ethernet.map(|interface| interface.index).collect();
        let (hooks, wanted) = &mut *self.keeper.lock();
        if wanted.as_ref() != Some(&interfaces) {
            hooks.converge(wanted.insert(interfaces));
        }
        let (network, maps, hooked) = (network.clone(), hooks.maps(), hooks.working.clone());
        self.keeper.outlook.send_replace(Outlook { network, terrain, maps, hooked });
    }
}

impl Drop for Paths {
    fn drop(&mut self) {
        let (hooks, wanted) = &mut *self.keeper.lock();
        if wanted.take().is_some() {
            hooks.converge(&BTreeSet::new());
        }
    }
}

impl Keeper {
    fn lock(&self) -> MutexGuard<'_, (Hooks, Option<BTreeSet<u32>>)> {
        self.hooks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn mend(self: Arc<Self>) {
        loop {
            time::sleep(MEND).await;
            let keeper = self.clone();
            // Netlink may wait long for a driver, and the probes must not.
            let _ = task::spawn_blocking(move || keeper.mend_once()).await;
        }
    }

    fn mend_once(&self) {
        let (hooks, Some(wanted)) = &mut *self.lock() else { return };
        hooks.converge(wanted);
        self.outlook.send_if_modified(|outlook| {
            outlook.maps = hooks.maps();
            std::mem::replace(&mut outlook.hooked, hooks.working.clone()) != hooks.working
        });
    }
}
