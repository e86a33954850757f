//! Keeps the host fit for the configuration in force: its links' settings, its reserved ports, and
//! what its neighbours believe about claimed addresses.

use std::collections::BTreeSet;

use anyhow::Result;
use lb_core::{
    config::Config,
    network::{Harm, Need, Network, Obstacle, Place, Setting},
    state::Balancer,
};
use tracing::{error, warn};

use super::announcer::{Announcer, Claims};
use crate::{
    dataplane::DataPlane,
    host::{self, Settings, devices::settings, reserved_ports::ReservedPorts},
    instance::Instance,
};

pub struct Wiring {
    settings: Settings,
    reserved_ports: ReservedPorts,
    announcer: Announcer,
    /// The needs that were last met, and the count of link events then. Without another event
    /// there is no need to look at the devices again.
    settled: Option<(Vec<Need>, u64)>,
    warnings: BTreeSet<String>,
}

impl Wiring {
    pub fn of(instance: &Instance) -> Result<Self> {
        let (settings, announcer) = (Settings::read(instance)?, Announcer::start()?);
        let reserved_ports = ReservedPorts::of(instance);
        Ok(Self { settings, reserved_ports, announcer, settled: None, warnings: BTreeSet::new() })
    }

    /// What a controller before has overcome, so that this one does not undo it.
    pub fn known_obstacles(&self, network: &Network) -> BTreeSet<Obstacle> {
        let changed = self.settings.changed().into_iter();
        let devices = changed.filter(|(_, setting)| *setting == Setting::Queues).map(|(d, _)| d);
        let with_masters = devices.flat_map(|device| {
            [device].into_iter().chain(network.links.get(&device).and_then(|link| link.master))
        });
        with_masters.map(Obstacle::FewQueues).collect()
    }

    /// Runs `switch`, which attaches for `config`, with the host ready for it. If that fails
    /// all is put back. Otherwise [`Wiring::settle`] must follow, since only attaching shows the
    /// mode; `is_generic` is a guess.
    pub fn switch<T>(
        &mut self,
        config: &Config,
        network: &Network,
        is_generic: bool,
        switch: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let ports = self.reserved_ports.clone();
        self.around(config, network, is_generic, || ports.around(config, network, switch))
    }

    /// The same for the state in force, when the host's links or addresses have changed.
    pub fn reattach(
        &mut self,
        data_plane: &mut DataPlane,
        balancer: &Balancer,
        network: &Network,
    ) -> Result<()> {
        let (config, is_generic) = (balancer.config(), data_plane.is_generic());
        self.reserved_ports.keep_up(config, network);
        self.around(config, network, is_generic, || data_plane.reattach(balancer, network))
    }

    fn around<T>(
        &mut self,
        config: &Config,
        network: &Network,
        is_generic: bool,
        switch: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        network.check_attach_points(config)?;
        let (before, needs) = (self.settings.changed(), network.needs(config, is_generic));
        let switched = self.prepare(&needs, network).and_then(|()| switch());
        if switched.is_err()
            && let Err(error) = self.settings.keep_only(&before)
        {
            error!("{error:#}");
        }
        switched
    }

    fn prepare(&mut self, needs: &[Need], network: &Network) -> Result<()> {
        if self.is_settled(needs, network) {
            return Ok(());
        }
        self.settled = None;
        let unmet = self.settings.meet(needs, network)?;
        let hides_tags = |need: &&Need| {
            matches!(need.place, Place::Device(device) if unmet.contains(&(device, need.setting)))
                && need.harm == Harm::HiddenTags
        };
        match needs.iter().find(hides_tags) {
            Some(need) => Err(Obstacle::HiddenTags(network.attach_point(need.interface).0).into()),
            None => Ok(()),
        }
    }

    fn is_settled(&self, needs: &[Need], network: &Network) -> bool {
        self.settled.as_ref().is_some_and(|(met, at)| met == needs && *at == network.link_events)
    }

    /// `config` is in force. Changes what it needs changed, and restores the rest.
    pub fn settle(&mut self, config: &Config, network: &Network, data_plane: &DataPlane) {
        let needs = network.needs(config, data_plane.is_generic());
        if !self.is_settled(&needs, network) {
            let met = self.settings.meet(&needs, network);
            match met.and_then(|_| self.settings.keep_only(&settings::keys(&needs))) {
                Ok(()) => self.settled = Some((needs.clone(), network.link_events)),
                Err(error) => error!("{error:#}"),
            }
            self.log_new_warnings(&needs, config, network);
        }
        let (taken, are_shared) = (network.taken(config), config.is_clustered());
        self.announcer.follow(Claims { taken, are_shared, tenure: data_plane.tenure() });
    }

    fn log_new_warnings(&mut self, needs: &[Need], config: &Config, network: &Network) {
        let mut warnings = BTreeSet::new();
        for interface in network.interfaces(&config.interfaces) {
            let found = host::warnings(needs, interface.index, network).into_iter();
            warnings.extend(found.map(|text| format!("on {}, {text}", interface.link.name)));
        }
        warnings.difference(&self.warnings).for_each(|warning| warn!("{warning}"));
        self.warnings = warnings;
    }
}
