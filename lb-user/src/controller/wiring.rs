//! Keeps the links fit for the configuration in force: their settings, and what their
//! neighbours believe about claimed addresses.

use std::collections::BTreeSet;

use anyhow::Result;
use lb_core::{
    config::Config,
    network::{Harm, Need, Network, Obstacle, Place, Setting},
};
use tracing::{error, warn};

use super::announcer::{Announcer, Claims};
use crate::{
    dataplane::DataPlane,
    host::{self, Settings, devices::settings},
    instance::Instance,
};

pub struct Wiring {
    settings: Settings,
    announcer: Announcer,
    /// The needs that were last met, and the count of link events then. Without another event
    /// there is no need to look at the devices again.
    settled: Option<(Vec<Need>, u64)>,
    warnings: BTreeSet<String>,
}

impl Wiring {
    pub fn of(instance: &Instance) -> Result<Self> {
        let (settings, announcer) = (Settings::read(instance)?, Announcer::start()?);
        Ok(Self { settings, announcer, settled: None, warnings: BTreeSet::new() })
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

    /// Runs `switch`, which attaches for `config`, with the devices ready for it. If that fails
    /// they are put back. Otherwise [`Wiring::settle`] must follow, since only attaching shows the
    /// mode; `is_generic` is a guess.
    pub fn around<T>(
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
