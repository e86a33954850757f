//! Flows, and the backends that the XDP program's own code gives them.

use lb_common::{
    flow::{Address, Family, Flow, Ports, UDP},
    hash::scale,
    image::{Image, Lane, Number},
    key::Key,
    schedule::{Effect, Scheduler},
};
use serde::Serialize;

use super::{Offline, pool::LISTEN};
use crate::config;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Traffic {
    /// So many random clients, or keys if the service has those.
    Flows(u32),
    /// The numbers below this, each taken as its own slot. They wrap round at the table's end.
    /// Where backends own runs of slots they are spaced evenly, or they would sample only the first.
    Ids(u32),
}

impl Traffic {
    /// Below what `least-conn` can count on one backend.
    pub const MOST: u32 = 100_000_000;

    pub fn count(self) -> u32 {
        let (Self::Flows(count) | Self::Ids(count)) = self;
        count
    }

    /// Each flow's backend. Every call has the same flows, and all of them stay open.
    pub(super) fn place(self, offline: &Offline) -> impl Iterator<Item = Number> {
        let (image, world) = (offline.memory.bytes(), &offline.world);
        let directory = *image.directory().expect("the image is in force");
        let lane = *directory.lane_of(&image, &flow(0), UDP).expect("the service listens there");
        let key_rule = lane.has(Lane::READS_KEY).then(|| lane.extras(&image)).flatten();
        let key_rule = key_rule.map(|extras| extras.key);
        let scheduler = offline.balancer.services()[0].config.scheduler;
        let has_runs = matches!(scheduler, config::Scheduler::Ring | config::Scheduler::Slots);

        // Not the scheduler's own random numbers.
        let mut random = fastrand::Rng::with_seed(u64::from_be_bytes(*b"clients!"));
        (0..self.count()).map(move |id| {
            let bits = random.u64(..);
            let flow @ Flow { client, family, ports, .. } = flow(bits);
            let slot = match (self, key_rule) {
                (Self::Ids(ids), _) if has_runs => {
                    (u64::from(id) * u64::from(lane.size) / u64::from(ids)) as u32
                }
                (Self::Ids(_), _) => id % lane.size,
                (_, Some(rule)) => {
                    rule.slot(Key::of(&bits.to_le_bytes(), rule), &directory, lane.size)
                }
                (_, None) => scale(lane.hash(&directory, (client, family, ports)), lane.size),
            };
            let current = lane.slot(&image, slot).expect("it is in the table").current();
            if !lane.schedules() {
                return current;
            }
            let scheduler = Scheduler::of(&image, &lane, world).expect("the lane has a schedule");
            let joined = scheduler.pick(&flow, current, world);
            scheduler.settle(&flow, Effect { joined, ..Effect::default() }, world);
            joined
        })
    }
}

fn flow(bits: u64) -> Flow {
    Flow {
        family: Family::V4,
        client: Address([bits as u32, 0, 0, 0]),
        service: std::net::IpAddr::from(*LISTEN.ip()).into(),
        ports: Ports::new((bits >> 32) as u16, LISTEN.port()),
    }
}
