//! The kernel's side: maps, program and links. Only this module writes to them.
//!
//! Most changes are written beside what is in force and switched in by one store. One that
//! needs other maps or interfaces builds a new set of maps and a program for them, and is
//! switched in through the links. Either way, a controller killed at any point leaves one whole
//! state in force, and the next one finds it by asking the links.

mod capture;
mod counters;
mod diagnostics;
mod explain;
mod freeze;
mod inheritance;
mod kernel;
mod link;
mod links;
mod loaded;
mod mapped;
mod maps;
mod pins;
mod program;
mod slow_path;
mod tenure;
mod ways;

use std::sync::Arc;

use anyhow::Result;
use capture::Capture;
pub use capture::{CaptureSite, Recorder};
pub use inheritance::Inheritance;
pub use kernel::Kernel;
use lb_common::image::Header;
use lb_core::{
    image,
    network::Network,
    state::{Balancer, columns::Columns},
    status::InterfaceStatus,
};
use links::Links;
use loaded::Loaded;
pub use maps::SharedMaps;
pub use pins::Pins;
use slow_path::SlowPath;
pub use tenure::Tenure;
pub use ways::{Entry, Pass, WayMaps, WayPrograms};

/// A state to put in force.
pub struct Change<'a> {
    pub balancer: &'a Balancer,
    pub network: &'a Network,
    /// Whether it may break connections.
    pub force: bool,
}

pub struct DataPlane {
    kernel: Arc<Kernel>,
    pins: Pins,
    links: Links,
    loaded: Loaded,
    slow_path: SlowPath,
    tenure: Tenure,
    capture: Option<Capture>,
}

impl DataPlane {
    pub fn shared(&self) -> &Arc<SharedMaps> {
        &self.loaded.maps.shared
    }

    pub fn header(&self) -> Header {
        *image::header(self.loaded.maps.image.bytes()).expect("this controller wrote it")
    }

    pub fn interfaces(&self, balancer: &Balancer, network: &Network) -> Vec<InterfaceStatus> {
        self.links.status(balancer.config(), network)
    }

    pub fn tenure(&self) -> Tenure {
        self.tenure.clone()
    }

    pub fn is_generic(&self) -> bool {
        self.links.is_generic()
    }

    /// For when a sweep has changed the counts of connections.
    pub fn rebuild_ladders(&self) {
        self.loaded.rebuild_ladders();
    }

    /// Puts a change of state in force at once, unless that takes a [`DataPlane::rebuild`].
    #[must_use]
    pub fn try_publish(&mut self, balancer: &Balancer) -> bool {
        self.loaded.try_publish(balancer, &self.kernel)
    }

    /// Either way, for a change that adds or removes backends, which may need more counters.
    pub fn change_backends(&mut self, before: &Balancer, change: &Change) -> Result<()> {
        self.clear_new_columns(before, change.balancer);
        if self.shared().suit(change.balancer) && self.try_publish(change.balancer) {
            Ok(())
        } else {
            self.rebuild(change)
        }
    }

    /// The same for any change of configuration.
    pub fn reconfigure(&mut self, before: &Balancer, change: &Change) -> Result<()> {
        let config = change.balancer.config();
        let fits = self.loaded.program.features.has(config.features())
            && self.links.suit(config, change.network)
            && image::suits(self.loaded.maps.image.bytes().len() as u64, change.balancer);
        if fits {
            return self.change_backends(before, change);
        }
        self.clear_new_columns(before, change.balancer);
        self.rebuild(change)
    }

    fn clear_new_columns(&self, before: &Balancer, after: &Balancer) {
        self.shared().counters.clear(columns_of(after).new_since(&columns_of(before)));
    }

    /// Puts a change in force with new maps and a new program, all or nothing.
    pub fn rebuild(&mut self, change: &Change) -> Result<()> {
        self.capture = None;
        self.loaded.maps.image.let_go_of_pages();
        let before = Some(&self.loaded.maps);
        self.loaded = Loaded::switch_to(change, before, &mut self.links, &self.pins, &self.kernel)?;
        self.slow_path.follow(&self.loaded);
        Ok(())
    }

    /// Attaches again to an interface that was deleted and has come back.
    pub fn reattach(&mut self, balancer: &Balancer, network: &Network) -> Result<()> {
        if self.links.suit(balancer.config(), network) {
            return Ok(());
        }
        self.capture = None;
        let change = Change { balancer, network, force: false };
        self.links.switch(&self.loaded.program, &change, &self.pins)
    }
}

fn columns_of(balancer: &Balancer) -> Columns {
    Columns::used_by(balancer.services().iter().map(|service| &service.state))
}
