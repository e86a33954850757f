//! How long a lane's entries last, in ticks.

use std::time::Duration;

use crate::{
    config::{Protocol, ServiceConfig},
    time::Hz,
};

/// How long NAT waits for the reply to a datagram that stands alone.
const LONE_LIFE: Duration = Duration::from_secs(10);

pub(crate) struct Lifetime {
    pub life: u32,
    pub epoch_shift: u8,
    /// Of the entries that `sticky` makes.
    pub sticky_life: u32,
}

impl Lifetime {
    pub fn of(config: &ServiceConfig, protocol: Protocol, hz: Hz) -> Self {
        let idle = config.idle_timeout.of(protocol);
        let idle = hz.ticks(if idle.is_zero() { LONE_LIFE } else { idle }) as u32;
        // An epoch is between a 32nd and an 8th of the timeout. An entry may miss the packets
        // of one epoch, so it lives that much longer.
        // A client's stickiness is renewed with its flows, so it may need them shorter.
        let sticky = config.sticky.map_or(idle, |time| hz.ticks(time) as u32);
        let shift = (idle.min(sticky) / 8).max(1).ilog2() & !1;
        Self {
            life: idle + (1 << shift),
            epoch_shift: shift as u8,
            sticky_life: sticky + (1 << shift),
        }
    }
}
