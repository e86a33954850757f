//! One service: its backends, its table and its lanes.

use std::sync::Arc;

use lb_common::{counters::CounterId, image::Number};
use serde::{Deserialize, Serialize};

use super::{
    Scope,
    census::LaneCensus,
    columns::Counts,
    facts::Facts,
    lane::{Change, LaneState, Recording},
    member::{Member, Setup},
    pool::{Candidate, admit},
};
use crate::{
    config::{At, Config, Listen, Role, Scheduler, ServiceConfig},
    table::{Fills, Owners, Portion},
    time::{Moment, Now},
};

#[derive(Clone)]
pub struct Service {
    pub config: Arc<ServiceConfig>,
    pub state: ServiceState,
    /// They go by position in the file. `numbers` has the backend at each position.
    pub(super) fills: Arc<Fills>,
    pub(super) numbers: Arc<[Number]>,
    /// By position, the portions that the table was drawn for. Empty before the first draw.
    pub(super) drawn_for: Vec<Portion>,
    /// Fewer backends are healthy than `min_up`.
    pub is_down: bool,
    /// In a cluster, the only backend that `failover` may send to.
    pub(super) appointed: Option<Number>,
    /// When a cut, a step of a slow start or a slot's clock is next due.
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
    /// The lane id of its clients' entries, with `sticky`.
    pub(crate) sticky_lane: Option<u32>,
    /// Each slot's `current`.
    #[serde(skip)]
    pub table: Owners,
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
    /// Its `due` after a change that is not whole until it has taken a step.
    pub(super) const AT_ONCE: Moment = Moment(0);

    pub fn members(&self) -> impl Iterator<Item = (Number, &Member)> {
        self.state.members()
    }

    /// The backends in the file, in its order, and then those that were removed.
    pub fn members_in_order(&self) -> impl Iterator<Item = (Number, &Member)> {
        let listed = self.numbers.iter().filter_map(|&n| Some((n, self.state.member(n)?)));
        listed.chain(self.members().filter(|(_, member)| member.is_removed()))
    }

    /// The one backend that `failover` sends to.
    pub fn primary(&self) -> Option<&Member> {
        let chosen = self.members().map(|(_, member)| member).find(|member| member.takes_new());
        chosen.filter(|_| self.config.scheduler == Scheduler::Failover)
    }

    pub(crate) fn setup_of<'a>(&'a self, member: &'a Member) -> &'a Setup {
        member.removed.as_ref().unwrap_or(&self.state.setup)
    }

    pub(super) fn is_tracking(&self) -> bool {
        let tracks = |lane: &LaneState| {
            matches!(lane.recording, Recording::Always | Recording::Nat)
                || !lane.unsettled.is_empty()
        };
        self.state.lanes.iter().any(tracks)
            || self.state.sticky_lane.is_some()
            || self.has_leavers()
    }

    pub(super) fn has_leavers(&self) -> bool {
        self.members().any(|(_, it)| it.is_removed() || (it.leaving.is_some() && !it.empty))
    }

    /// `None` if nothing changes.
    pub(super) fn step(
        &self,
        Config { interfaces, sync, .. }: &Config,
        facts: &impl Facts,
        now: Now,
        scope: Scope,
    ) -> Option<Self> {
        let is_prompt = !matches!(scope, Scope::Configuration);
        let (mut next, is_synced) = (self.clone(), sync.is_some());
        for member in next.state.members.iter_mut().flatten() {
            member.is_used_by_peer &= is_synced;
        }
        next.observe(interfaces, facts, scope);
        next.due = next.advance_members(now);
        next.draw_table();
        next.due =
            next.due.min(next.advance_lanes(&self.state.table, facts, now, is_prompt, is_synced));

        let same = next.state.members == self.state.members
            && next.drawn_for == self.drawn_for
            && (next.due, next.is_down) == (self.due, self.is_down)
            && next.state.lanes == self.state.lanes;
        (!same).then_some(next)
    }

    fn observe(&mut self, interfaces: &[At<String>], facts: &impl Facts, scope: Scope) {
        for member in self.state.members.iter_mut().flatten().filter(|it| scope.covers(it)) {
            let setup = member.removed.as_ref().unwrap_or(&self.state.setup);
            member.checked =
                facts.health(member.address, &setup.checks_for(member)).or(member.checked.take());
            member.next_hop = facts
                .next_hop(member.address, setup.forward, interfaces)
                .and_then(|hop| setup.can_send(member.address, hop));
        }
    }

    fn advance_members(&mut self, now: Now) -> Moment {
        let Self { config, state, numbers, fills, appointed, .. } = self;
        // With no table yet, no backend is newer than another.
        let slow_start = config.slow_start.filter(|_| !state.table.is_empty());
        let mut due = Moment::NEVER;
        let mut candidates = Vec::with_capacity(config.backends.len());
        for (backend, position) in config.backends.iter().zip((1..).map(Number)) {
            let member =
                state.members[numbers[position.index()].index()].as_mut().expect("it is listed");
            let (role, lacks_slots) =
                (backend.role(), config.scheduler == Scheduler::Slots && backend.slots.is_empty());
            let in_rotation = member.weight > 0
                && member.leaving.is_none()
                && !(role == Role::Primary && lacks_slots);
            let (grown, next_step) =
                member.grow(in_rotation, slow_start.filter(|_| role == Role::Primary), now);
            due = due.min(next_step);
            candidates.push(Candidate {
                role,
                in_rotation,
                is_reachable: member.is_reachable(),
                is_healthy: member.is_healthy(),
                grown: member.ruling.as_ref().map_or(grown, |ruling| ruling.grown),
                reported: member.reported(),
                is_incumbent: appointed
                    .map_or(member.takes_new(), |it| it == numbers[position.index()]),
                stand_in: fills.stand_in(position).map(|position| position.index() - 1),
            });
        }
        let admission = admit(&candidates, config);
        let has_takers = admission.portions.iter().any(|portion| portion.is_any());
        let mut portions = vec![Portion::NONE; state.members.len()];
        numbers[1..]
            .iter()
            .zip(admission.portions)
            .for_each(|(number, it)| portions[number.index()] = it);
        self.is_down = admission.is_down;
        let members = state.members.iter_mut().zip(portions).zip((0..).map(Number));
        let dues = members.filter_map(|((member, portion), number)| {
            let (portion, has_successor) = match *appointed {
                None => (portion, has_takers),
                Some(primary) if primary == number => (portion, false),
                Some(_) => (Portion::NONE, true),
            };
            Some(member.as_mut()?.advance(portion, has_successor, config, now))
        });
        dues.fold(due, Moment::min)
    }

    fn draw_table(&mut self) {
        let portion = |&number| self.state.member(number).map_or(Portion::NONE, |it| it.portion);
        let portions: Vec<_> = self.numbers.iter().map(portion).collect();
        if portions == self.drawn_for {
            return;
        }
        self.state.table = self.fills.draw(&self.config, &portions, &self.numbers);
        self.drawn_for = portions;
    }

    fn advance_lanes(
        &mut self,
        old: &Owners,
        facts: &impl Facts,
        now: Now,
        is_prompt: bool,
        is_synced: bool,
    ) -> Moment {
        let ServiceState { lanes, members, table, .. } = &mut self.state;
        let dues = lanes.iter_mut().map(|lane| {
            let is_cut = |m: &Option<Member>| m.as_ref().is_none_or(|m| m.is_cut(lane.protocol));
            let cut: Vec<bool> = members.iter().map(is_cut).collect();
            let idle_timeout = self.config.idle_timeout.of(lane.protocol);
            // A new table has no past.
            let old = if old.is_empty() { &*table } else { old };
            lane.advance(&Change {
                old,
                new: table,
                cut: &cut,
                idle_timeout,
                is_prompt,
                is_synced,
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
            for ((in_use, flows), number) in in_use.iter_mut().zip(&census.flows).zip(0..) {
                *in_use |= *flows > 0 || census.expected.contains(&Number(number));
            }
        }
        for (place, in_use) in members.iter_mut().zip(in_use) {
            if let Some(member) = place {
                let packets = counts.forwarded(member.counter()).packets;
                let is_heard = member.is_heard_from(packets, &self.config, now);
                member.empty = !in_use && !is_heard && !member.takes_new();
                member.update_condition(now);
            }
            // Nothing names its number now, so another backend may have it.
            place.take_if(|member| member.empty && member.is_removed() && !member.is_used_by_peer);
        }
        let last_used = members.iter().rposition(Option::is_some);
        members.truncate(last_used.unwrap_or(0) + 1);

        let same = next.state.members == self.state.members && next.state.lanes == self.state.lanes;
        (!same).then_some(next)
    }
}
