//! What a service needs for its scheduler: the ladder, the weighings and the cycle.

use bytemuck::Zeroable;
use lb_common::{
    counters::CounterId,
    image::{List, Number},
    schedule::{Ladder, Method, Schedule, Weighing},
    tracking::Bucket,
};

use crate::{
    config::{Protocol, Scheduler},
    directory::put,
    state::Service,
    table::cycle,
};

/// Weights whose exact cycle is longer are rounded to this many turns.
const LONGEST_CYCLE: u32 = 1 << 16;

pub(super) struct ScheduleTables {
    scheduler: Scheduler,
    columns: CounterId,
    ladder_lines: u64,
    weighings: Vec<Weighing>,
    pub cycle: Vec<Number>,
}

impl ScheduleTables {
    pub fn of(service: &Service) -> Self {
        let (scheduler, members) = (service.config.scheduler, &service.state.members);
        let weights: Vec<_> = (service.members_in_order().filter(|_| !scheduler.hashes()))
            .map(|(number, member)| (number, member.portion.of(member.weight)))
            .collect();
        let mut weighings = Vec::new();
        if scheduler.counts_connections() {
            weighings.resize(members.len(), Weighing::zeroed());
            let lightest = weights.iter().map(|(_, weight)| *weight).filter(|it| *it > 0).min();
            let scale = u64::from(Weighing::LONGEST_STRIDE) * u64::from(lightest.unwrap_or(0));
            for ((_, member), &(number, weight)) in service.members_in_order().zip(&weights) {
                let stride = scale.checked_div(weight.into()).map_or(0, |it| it.max(1) as u32);
                weighings[number.index()] = Weighing { stride, column: member.counter() };
            }
        }
        let has_ladder = scheduler == Scheduler::LeastConn;
        Self {
            scheduler,
            columns: service.state.counters(),
            ladder_lines: if has_ladder { Ladder::lines_for(members.len()) } else { 0 },
            weighings,
            cycle: cycle(&weights, LONGEST_CYCLE),
        }
    }

    fn ladder_size(&self) -> u64 {
        self.ladder_lines * size_of::<Bucket>() as u64
    }

    /// Without the cycle.
    pub fn size(&self) -> u64 {
        self.ladder_size() + size_of_val(&*self.weighings) as u64
    }

    /// Writes from `start`, and returns a schedule without `sticky`. The cycle must lie at `cycle`.
    /// The ladder is left for
    /// [`Scheduler::rebuild_ladder`](lb_common::schedule::Scheduler::rebuild_ladder).
    pub fn write(
        &self,
        bytes: &mut [u8],
        start: u64,
        cycle: u64,
        protocol: Protocol,
        is_lone: bool,
    ) -> Schedule {
        let weighings = start + self.ladder_size();
        put(bytes, weighings, &self.weighings);
        let is_counted = !is_lone && self.scheduler.counts_connections();
        Schedule {
            method: match self.scheduler {
                Scheduler::Random => Method::RANDOM,
                Scheduler::LeastConn if is_counted => Method::LEAST_CONNECTIONS,
                Scheduler::TwoChoices if is_counted => Method::TWO_CHOICES,
                _ if self.scheduler.hashes() => Method::SLOT,
                // Datagrams that stand alone leave nothing to count.
                _ => Method::ROUND_ROBIN,
            },
            // With one for both, a client that alternates would send each protocol to half.
            cursor: CounterId(self.columns.0 + protocol as u32),
            cycle: List { offset: cycle, count: self.cycle.len() as u32 },
            weighings: List {
                offset: weighings,
                count: if is_counted { self.weighings.len() as u32 } else { 0 },
            },
            ladder: Ladder { offset: start, lines: if is_counted { self.ladder_lines } else { 0 } },
            ..Schedule::zeroed()
        }
    }
}
