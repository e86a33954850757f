//! Lets `explain` see the maps in force.

use lb_core::{explain::Scene, network::Network, state::Balancer, time::Now};

use super::DataPlane;

impl DataPlane {
    pub fn scene<'a>(
        &'a self,
        balancer: &'a Balancer,
        network: &'a Network,
        now: Now,
    ) -> Scene<'a> {
        let maps = &self.loaded.maps;
        let (image, tables) = (maps.image.bytes(), maps.shared.tables(now));
        let has_lease = now.moment.0 < self.tenure.deadline();
        Scene { balancer, network, image, tables, board: maps, has_lease }
    }
}
