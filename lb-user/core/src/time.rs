//! Time, counted in the kernel's ticks so that the controller and the XDP program share a
//! clock, and so that a deadline means the same to the next controller.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Moment(pub u64);

impl Moment {
    pub const NEVER: Self = Self(u64::MAX);

    /// As the flow table holds it.
    pub fn tick(self) -> lb_common::tracking::Tick {
        self.0 as u32
    }
}

/// Ticks in a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hz(pub u32);

impl Hz {
    /// Rounded up, so that nothing ends early.
    pub fn ticks(self, duration: Duration) -> u64 {
        (duration.as_nanos() * u128::from(self.0)).div_ceil(1_000_000_000) as u64
    }

    pub fn after(self, start: Moment, duration: Duration) -> Moment {
        Moment(start.0 + self.ticks(duration))
    }

    /// Rounded down, for what must not end late.
    pub fn before(self, start: Moment, duration: Duration) -> Moment {
        Moment(start.0 + self.ticks(duration).saturating_sub(1))
    }

    pub fn duration(self, ticks: u32) -> Duration {
        Duration::from_secs(ticks.into()) / self.0
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub moment: Moment,
    pub hz: Hz,
    /// Only to tell people since when. No decision depends on it.
    pub wall: SystemTime,
}
