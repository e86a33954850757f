//! One service: its backends, its table and its lanes.

use std::sync::Arc;

use lb_common::{counters::CounterId, image::Number};
use serde::{Deserialize, Serialize};

use super::{
    lane::{Change, LaneState, Recording},
    member::{Member, Setup},
};
use crate::{
    columns::Counts,
    config::{At, Listen, ServiceConfig},
    facts::Facts,
    flows::LaneCensus,
    table::redraw,
    time::{Moment, Now},
};

#[derive(Clone)]
pub struct Service {
    pub config: Arc<ServiceConfig>,
    pub state: ServiceState,
    /// The fill, by position in the file, and the number of the backend at each position.
    pub(super) filled: Arc<[Number]>,
    pub(super) numbers: Arc<[Number]>,
    /// By position, the availability that the table was drawn for. Empty before the first draw.
    pub(super) drawn_for: Vec<bool>,
    /// When a cut or a slot's clock is next due.
    pub(super) due: Moment,
}

/// What outlives a reload, and is stored for the next controller.
#[derive(Clone, Serialize, Deserialize)]
pub struct ServiceState {
    pub name: Arc<str>,
    pub(super) listens: Arc<[Listen]>,
    pub(super) setup: Arc<Setup>,
    /// The first of the service's own counter columns.
    pub(super) counters: u32,
    /// By number, so the first is always `None`.
    pub members: Vec<Option<Member>>,
    pub lanes: Vec<LaneState>,
    /// Each slot's `current`.
    #[serde(skip)]
    pub table: Arc<[Number]>,
}

impl ServiceState {
    pub fn counters(&self) -> CounterId {
        CounterId(self.counters)
    }

    pub fn members(&self) -> impl Iterator<Item = (Number, &Member)> {
        let numbered = self.members.iter().zip(0..);
        numbered.filter_map(|(member, number)| Some((Number(number), member.as_ref()?)))
    }

    pub fn member(&self, number: Number) -> Option<&Member> {
        self.members.get(number.index())?.as_ref()
    }
}

impl Service {
    pub fn members(&self) -> impl Iterator<Item = (Number, &Member)> {
        self.state.members()
    }

    /// The backends in the file, in its order, and then those that were removed.
    pub fn members_in_order(&self) -> impl Iterator<Item = (Number, &Member)> {
        let listed = self.numbers.iter().filter_map(|&n| Some((n, self.state.member(n)?)));
        listed.chain(self.members().filter(|(_, member)| member.is_removed()))
    }

    pub(crate) fn setup_of<'a>(&'a self, member: &'a Member) -> &'a Setup {
        member.removed.as_ref().unwrap_or(&self.state.setup)
    }

    pub(super) fn is_tracking(&self) -> bool {
        let tracks = |lane: &LaneState| {
            matches!(lane.recording, Recording::Always | Recording::Nat)
                || !lane.unsettled.is_empty()
        };
        let awaited = |m: &Member| m.is_removed() || (m.leaving.is_some() && !m.empty);
        self.state.lanes.iter().any(tracks) || self.members().any(|(_, member)| awaited(member))
    }

    /// `None` if nothing changes.
    pub(super) fn step(
        &self,
        interfaces: &[At<String>],
        facts: &impl Facts,
        now: Now,
        is_prompt: bool,
    ) -> Option<Self> {
        let mut next = self.clone();
        next.observe(interfaces, facts);
        next.due = next.advance_members(now);
        next.draw_table();
        next.due = next.due.min(next.advance_lanes(&self.state.table, facts, now, is_prompt));

        let same = next.state.members == self.state.members
            && next.drawn_for == self.drawn_for
            && next.due == self.due
            && next.state.lanes == self.state.lanes;
        (!same).then_some(next)
    }

    fn observe(&mut self, interfaces: &[At<String>], facts: &impl Facts) {
        for member in self.state.members.iter_mut().flatten() {
            let setup = member.removed.as_ref().unwrap_or(&self.state.setup);
            member.checked = facts
                .health(member.address, &setup.checks_for(member.port))
                .or(member.checked.take());
            member.next_hop = facts
                .next_hop(member.address, setup.forward, interfaces)
                .and_then(|hop| setup.can_send(member.address, hop));
        }
    }

    fn advance_members(&mut self, now: Now) -> Moment {
        let best = self.members().filter_map(|(_, member)| member.rank()).max();
        let members = self.state.members.iter_mut().flatten();
        let dues = members.map(|member| {
            member.advance(best.is_some() && member.rank() == best, &self.config, now)
        });
        dues.min().unwrap_or(Moment::NEVER)
    }

    fn draw_table(&mut self) {
        let takes_new = |&number| self.state.member(number).is_some_and(|member| member.takes_new);
        let available: Vec<bool> = self.numbers.iter().map(takes_new).collect();
        if available == self.drawn_for {
            return;
        }
        let mut table = redraw(&self.filled, &available);
        for owner in &mut table {
            *owner = self.numbers[owner.index()];
        }
        // Most tables equal their fill, and then need no memory of their own.
        self.state.table = if *table == *self.filled { self.filled.clone() } else { table.into() };
        self.drawn_for = available;
    }

    fn advance_lanes(
        &mut self,
        old: &[Number],
        facts: &impl Facts,
        now: Now,
        is_prompt: bool,
    ) -> Moment {
        let ServiceState { lanes, members, table, .. } = &mut self.state;
        let dues = lanes.iter_mut().map(|lane| {
            let is_cut = |m: &Option<Member>| m.as_ref().is_none_or(|m| m.is_cut(lane.protocol));
            let cut: Vec<bool> = members.iter().map(is_cut).collect();
            let idle_timeout = self.config.idle_timeout.of(lane.protocol);
            // A new table has no past.
            let old = if old.is_empty() { &**table } else { old };
            lane.advance(&Change {
                old,
                new: table,
                cut: &cut,
                idle_timeout,
                is_prompt,
                facts,
                now,
            })
        });
        dues.min().unwrap_or(Moment::NEVER)
    }

    /// `None` if nothing changes.
    pub(super) fn conclude(
        &self,
        census: &[LaneCensus],
        counts: &impl Counts,
        now: Now,
    ) -> Option<Self> {
        if !self.is_tracking() {
            return None;
        }
        let mut next = self.clone();
        let ServiceState { lanes, members, table, .. } = &mut next.state;
        let mut in_use = vec![false; members.len()];
        for (lane, census) in lanes.iter_mut().zip(census) {
            lane.settle(table, |slot| census.is_occupied(slot));
            for slot in lane.moving(table) {
                in_use[slot.previous.index()] = true;
            }
            for (in_use, flows) in in_use.iter_mut().zip(&census.flows) {
                *in_use |= *flows > 0;
            }
        }
        for (place, in_use) in members.iter_mut().zip(in_use) {
            if let Some(member) = place {
                let packets = counts.forwarded(member.counter()).packets;
                let is_heard = member.is_heard_from(packets, &self.config, now);
                member.empty = !in_use && !is_heard && !member.takes_new;
                member.update_condition(now);
            }
            // Nothing names its number now, so another backend may have it.
            place.take_if(|member| member.empty && member.is_removed());
        }
        let last_used = members.iter().rposition(Option::is_some);
        members.truncate(last_used.unwrap_or(0) + 1);

        let same = next.state.members == self.state.members && next.state.lanes == self.state.lanes;
        (!same).then_some(next)
    }
}
