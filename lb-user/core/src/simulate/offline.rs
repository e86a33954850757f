//! A balancer without a kernel: the real state, and the real image in plain memory.

use std::sync::Arc;

use lb_common::{hash::FlowHash, image::Header};

use super::world::{HZ, World, empty};
use crate::{
    flows::Sizes,
    image::Writer,
    state::{Balancer, Blueprint, Legacy, Scope, columns::Columns},
};

pub struct Offline {
    pub world: World,
    pub balancer: Balancer,
    pub memory: Memory,
}

impl Offline {
    /// Counter columns for the backends that reloads add.
    const SPARE_COLUMNS: u32 = 128;

    pub fn start(blueprint: &Arc<Blueprint>, mut world: World, secret: FlowHash) -> Self {
        let balancer = Legacy::default().configure(blueprint, false, world.moment());
        let balancer = balancer.expect("a cold start has no connections to break");
        let balancer = balancer.step(&world, world.moment(), Scope::All);
        let buckets = Sizes::of(balancer.config()).buckets;
        (world.buckets, world.details) = (empty(buckets), empty(buckets));
        world.marks = empty(Sizes::of(balancer.config()).mark_groups());
        let columns = Columns::used_by(balancer.services().iter().map(|service| &service.state));
        world.loads = empty(columns.count() + Self::SPARE_COLUMNS);
        let mut offline = Self { memory: Memory::holding(&balancer, secret), world, balancer };
        offline.rebuild_ladders(false);
        offline
    }

    pub fn rebuild_ladders(&mut self, all: bool) {
        if self.balancer.config().services.iter().any(|service| service.schedules()) {
            self.world.rungs.resize_with(self.memory.words.len() / 8, Default::default);
            self.memory.writer.rebuild_ladders(self.memory.bytes(), &self.world, all);
        }
    }

    pub fn commit(&mut self, next: Balancer) {
        if next.is_same(&self.balancer) {
            return;
        }
        if !self.memory.publish(&next) {
            self.memory = Memory::holding(&next, self.memory.header().flow_hash);
        }
        self.balancer = next;
        self.rebuild_ladders(false);
    }

    pub fn stepped(&self, balancer: &Balancer, scope: Scope) -> Balancer {
        balancer.step(&self.world, self.world.moment(), scope)
    }
}

/// An image in words, which keeps it aligned.
pub struct Memory {
    pub words: Vec<u64>,
    pub writer: Writer,
}

impl Memory {
    pub fn holding(balancer: &Balancer, secret: FlowHash) -> Self {
        let tables = Sizes::of(balancer.config());
        let sizes = (10..).map(|bits| 1 << bits);
        let mut attempts = sizes.filter_map(|size| {
            let mut words = vec![0; size];
            let writer = Writer::format(bytemuck::cast_slice_mut(&mut words), secret, tables, HZ);
            let mut memory = Self { words, writer };
            memory.publish(balancer).then_some(memory)
        });
        attempts.next().expect("endless")
    }

    fn publish(&mut self, balancer: &Balancer) -> bool {
        let staged = self.writer.stage(bytemuck::cast_slice_mut(&mut self.words), balancer);
        staged.is_ok_and(|staged| {
            self.header().root = staged.root;
            self.writer.release(staged.retired);
            true
        })
    }

    pub fn header(&mut self) -> &mut Header {
        bytemuck::from_bytes_mut(bytemuck::cast_slice_mut(
            &mut self.words[..size_of::<Header>() / 8],
        ))
    }

    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.words)
    }
}
