//! What a configuration needs of the programs. It is a constant at load time, so the verifier
//! neither checks nor keeps the code for the rest.

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Features(pub u32);

impl Features {
    pub const NAT: Self = Self(1);
    /// `sticky`, and the schedulers that do not hash.
    pub const SCHEDULES: Self = Self(2);
    /// Keys, and QUIC's connection IDs.
    pub const PAYLOADS: Self = Self(4);
    /// A line for each drop, with `--log debug`.
    pub const LOGS: Self = Self(8);

    #[inline(always)]
    pub fn has(self, all: Self) -> bool {
        self.0 & all.0 == all.0
    }
}

impl FromIterator<Self> for Features {
    fn from_iter<I: IntoIterator<Item = Self>>(features: I) -> Self {
        Self(features.into_iter().fold(0, |all, one| all | one.0))
    }
}
