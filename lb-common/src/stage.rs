//! The balancer's programs, by their place in the array that they jump through.

use crate::features::Features;

#[derive(Clone, Copy)]
pub enum Stage {
    Entry,
    Steady,
    Steer,
    Translate,
    Open,
    Rare,
    Log,
}

impl Stage {
    pub const COUNT: usize = 1 + Self::FURTHER.len();
    pub const FURTHER: [Self; 6] =
        [Self::Steady, Self::Steer, Self::Translate, Self::Open, Self::Rare, Self::Log];

    /// Its name in the object.
    pub fn program(self) -> &'static str {
        match self {
            Self::Entry => "turnout",
            Self::Steady => "turnout_steady",
            Self::Steer => "turnout_steer",
            Self::Translate => "turnout_nat",
            Self::Open => "turnout_open",
            Self::Rare => "turnout_rare",
            Self::Log => "turnout_log",
        }
    }

    /// Without these it is not loaded.
    #[inline(always)]
    pub fn needs(self) -> Features {
        match self {
            Self::Entry | Self::Steer | Self::Rare => Features(0),
            Self::Steady | Self::Translate | Self::Open => Features::NAT,
            Self::Log => Features::LOGS,
        }
    }
}
