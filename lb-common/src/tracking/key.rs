//! The whole identity of a tracked flow.

use bytemuck::{Pod, Zeroable};

use crate::flow::{Address, Family, Flow, Ports};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct FlowKey {
    pub lane: u32,
    pub slot: u32,
    ports: u32,
    family: u32,
    client: Address,
    service: Address,
}

impl FlowKey {
    pub const WORDS: usize = size_of::<Self>() / 8;

    #[inline(always)]
    pub fn new(flow: &Flow, lane: u32, slot: u32) -> Self {
        let Flow { family, client, service, ports } = *flow;
        Self { lane, slot, ports: ports.0, family: family as u32, client, service }
    }

    pub fn flow(&self) -> Flow {
        let family = if self.family == Family::V4 as u32 { Family::V4 } else { Family::V6 };
        Flow { family, client: self.client, service: self.service, ports: Ports(self.ports) }
    }

    #[inline(always)]
    pub(super) fn words(&self) -> &[u64; Self::WORDS] {
        bytemuck::must_cast_ref(self)
    }
}
