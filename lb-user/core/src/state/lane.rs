//! The slots of one protocol of one service, as they move from one backend to the next.

use std::{sync::Arc, time::Duration};

use bytemuck::{Pod, Zeroable};
use lb_common::{image::Number, tracking::failure_cell};
use serde::{Deserialize, Serialize};

use super::facts::Facts;
use crate::{
    config::Protocol,
    table::Owners,
    time::{Moment, Now},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LaneState {
    pub id: u32,
    pub protocol: Protocol,
    pub(crate) recording: Recording,
    /// Since when it has recorded every UDP flow, while some from before may not have spoken yet.
    learning: Option<Moment>,
    /// When a change was made that may have been slow to come into force. The clocks that it set
    /// to start later wait for the next prompt step.
    unconfirmed: Option<Moment>,
    /// Sorted by slot. With [`Recording::Always`] every slot is held, and only the moving ones
    /// are listed.
    #[serde(skip)]
    pub(crate) unsettled: Arc<[Unsettled]>,
    #[serde(skip)]
    pub(super) accord: Accord,
}

/// Where the peers send each slot's flows. A slot is **disputed**, and records them all, unless
/// every peer sends them to its `current`.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Accord {
    /// The disputes stay as the last controller left them.
    #[default]
    Unheard,
    Alone,
    /// By slot: the backend that is both `current` and `previous` at every peer, or
    /// [`Accord::NONE`].
    With(Owners),
}

impl Accord {
    pub const NONE: Number = Number(u16::MAX);
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Recording {
    /// Each datagram stands alone.
    Never,
    OnChange,
    Always,
    /// NAT's own table has every flow, so no slot is ever unsettled.
    Nat,
}

/// A slot whose flows are looked up. It is moving while `previous` differs from the table.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Unsettled {
    /// When its clock started.
    since: u64,
    pub slot: u32,
    pub previous: Number,
    disputed: u16,
}

impl Unsettled {
    fn new(slot: usize, previous: Number, since: Moment) -> Self {
        Self { since: since.0, slot: slot as u32, previous, disputed: 0 }
    }

    pub fn is_moving(&self, table: &Owners) -> bool {
        self.previous != table[self.slot as usize]
    }

    pub fn is_disputed(&self) -> bool {
        self.disputed != 0
    }

    pub(crate) fn records(&self, table: &Owners) -> bool {
        self.is_moving(table) || self.is_disputed()
    }

    pub(crate) fn since(&self) -> Moment {
        Moment(self.since)
    }
}

/// The usual time for a start or a reload to come into force, if it must load a program.
const SLOW_SWITCH: Duration = Duration::from_secs(1);
/// Time for a peer to hear of a change, and for its answer to come.
const PEERS_DELAY: Duration = Duration::from_secs(1);

/// A change of table, or none, at some time.
pub(super) struct Change<'a, F> {
    pub old: &'a Owners,
    pub new: &'a Owners,
    /// By number. [`Number::NONE`] counts as cut.
    pub cut: &'a [bool],
    pub idle_timeout: Duration,
    /// Whether it comes into force at once. If not, no clock runs out, and new ones start late.
    pub is_prompt: bool,
    pub is_synced: bool,
    pub facts: &'a F,
    pub now: Now,
}

impl LaneState {
    pub(super) fn new(id: u32, protocol: Protocol, recording: Recording) -> Self {
        Self {
            id,
            protocol,
            recording,
            learning: None,
            unconfirmed: None,
            unsettled: Arc::default(),
            accord: Accord::Unheard,
        }
    }

    /// The same lane, recording otherwise. Any slot may have entries after `Always`.
    pub(super) fn recording(&self, recording: Recording, table: &Owners, now: Now) -> Self {
        let mut unsettled = self.unsettled.clone();
        if (self.recording, recording) == (Recording::Always, Recording::OnChange) {
            let held = |(slot, current)| Unsettled::new(slot, current, now.moment);
            let mut all: Vec<_> = table.iter().enumerate().map(held).collect();
            for moving in unsettled.iter() {
                all[moving.slot as usize] = *moving;
            }
            // Until the peers are heard, any slot may be disputed. The next step knows better.
            all.iter_mut().for_each(|slot| slot.disputed = 1);
            unsettled = all.into();
        }
        let learning = match (self.recording, recording, self.protocol) {
            (Recording::OnChange, Recording::Always, Protocol::Udp) => {
                Some(now.hz.after(now.moment, SLOW_SWITCH))
            }
            (_, Recording::Always, _) => self.learning,
            _ => None,
        };
        Self { recording, learning, unsettled, accord: self.accord.clone(), ..*self }
    }

    /// Whether a datagram without an entry may be of an old flow, and so must go by its slot.
    pub(crate) fn is_learning(&self) -> bool {
        self.learning.is_some()
    }

    /// For when there are flows that have no entries, as a newcomer finds at its peers.
    pub(super) fn learn(&mut self, now: Moment) {
        if (self.recording, self.protocol) == (Recording::Always, Protocol::Udp) {
            self.learning.get_or_insert(now);
        }
    }

    /// Applies a change, and returns when the next slot's clock runs out.
    pub(super) fn advance(&mut self, change: &Change<impl Facts>) -> Moment {
        let Change { old, new, cut, is_prompt, facts, now, .. } = *change;
        if matches!(self.recording, Recording::Never | Recording::Nat) {
            return Moment::NEVER;
        }
        let mut idle = now.hz.ticks(change.idle_timeout);
        if change.is_synced {
            // A peer tells of a flow once in an epoch, and begins to record a moment late.
            idle += idle / 8 + now.hz.ticks(PEERS_DELAY);
        }
        if !change.is_synced {
            self.accord = Accord::Alone;
        }
        let start = if is_prompt { now.moment } else { now.hz.after(now.moment, SLOW_SWITCH) };
        let unconfirmed = self.unconfirmed.take_if(|_| is_prompt).unwrap_or(Moment::NEVER);
        let confirmed = |since| if since > unconfirmed { now.moment.max(since) } else { since };
        self.learning = self.learning.map(confirmed);
        self.learning.take_if(|since| is_prompt && since.0 + idle < now.moment.0);
        let mut due = self.learning.map_or(Moment::NEVER, |since| Moment(since.0 + idle + 1));
        let mut next = Vec::with_capacity(self.unsettled.len());

        for (mut slot, was_unsettled) in self.with_changed(old, new, now.moment) {
            let current = new[slot.slot as usize];
            if slot.previous != current {
                // A slot's clock starts when it starts moving, and later changes leave it alone.
                if !slot.is_moving(old) {
                    slot.since = start.0;
                }
                slot.since = confirmed(slot.since()).0;
                if slot.since + idle < now.moment.0 {
                    slot.since = slot.since.max(self.failed_record(&slot, facts).0);
                }
                // By then, every live connection has spoken and is recorded.
                if (is_prompt && slot.since + idle < now.moment.0) || cut[slot.previous.index()] {
                    slot.previous = current;
                }
            }
            let moving = slot.previous != current;
            if moving {
                due = due.min(Moment(slot.since + idle + 1));
            }
            slot.disputed = u16::from(match self.disputes() {
                Accord::Unheard => slot.is_disputed(),
                Accord::Alone => false,
                Accord::With(agreed) => agreed[slot.slot as usize] != current,
            });
            // A slot that leaves a cut backend straight from settled has no entries to hold.
            if slot.records(new) || (was_unsettled && self.recording == Recording::OnChange) {
                next.push(slot);
            }
        }
        let mut clocks = next.iter().map(Unsettled::since).chain(self.learning);
        if !is_prompt && clocks.any(|since| since > now.moment) {
            self.unconfirmed.get_or_insert(now.moment);
        }
        if *self.unsettled != *next {
            self.unsettled = next.into();
        }
        self.unconfirmed.unwrap_or(due)
    }

    /// Has the clocks that have started since `before` wait for the next prompt step, and returns
    /// whether there are any.
    pub(super) fn await_confirmation(&mut self, before: &Self) -> bool {
        let latest = |lane: &Self| lane.unsettled.iter().map(Unsettled::since).max();
        let has_new_clocks = latest(self) > latest(before);
        if has_new_clocks {
            self.unconfirmed.get_or_insert(latest(before).unwrap_or(Moment(1)));
        }
        has_new_clocks
    }

    /// A lane that records every flow has nothing to dispute.
    fn disputes(&self) -> &Accord {
        if self.recording == Recording::Always { &Accord::Alone } else { &self.accord }
    }

    /// In order, the unsettled slots and those that the change or a dispute unsettles, and which
    /// each is.
    fn with_changed(&self, old: &Owners, new: &Owners, now: Moment) -> Vec<(Unsettled, bool)> {
        let mut changed = old.differences(new);
        if let Accord::With(agreed) = self.disputes() {
            // A slot that comes twice is merged with itself.
            changed.extend(agreed.differences(new));
            changed.sort();
        }
        self.merged(changed.into_iter().map(|slot| Unsettled::new(slot, old[slot], now)))
    }

    /// In order, the unsettled slots and those of `others` that are not, and which each is.
    fn merged(&self, others: impl Iterator<Item = Unsettled>) -> Vec<(Unsettled, bool)> {
        let mut listed = self.unsettled.iter().map(|slot| (*slot, true)).peekable();
        let mut slots = Vec::new();
        for other in others {
            slots
                .extend(std::iter::from_fn(|| listed.next_if(|(slot, _)| slot.slot <= other.slot)));
            if slots.last().is_none_or(|(slot, _)| slot.slot != other.slot) {
                slots.push((other, false));
            }
        }
        slots.extend(listed);
        slots
    }

    /// Holds those of `slots`, which are in order, that are settled.
    pub(super) fn hold(&mut self, slots: impl Iterator<Item = usize>, table: &Owners, now: Moment) {
        let all = self.merged(slots.map(|slot| Unsettled::new(slot, table[slot], now)));
        if all.len() != self.unsettled.len() {
            self.unsettled = all.into_iter().map(|(slot, _)| slot).collect();
        }
    }

    /// Gives each slot the `previous` and the clock that `past` has for it, if any.
    pub(super) fn inherit(
        &mut self,
        table: &Owners,
        past: impl Fn(usize) -> Option<(Number, Moment)>,
    ) {
        let differs =
            |slot: &usize| past(*slot).is_some_and(|(previous, _)| previous != table[*slot]);
        self.hold((0..table.len()).filter(differs), table, Moment(0));
        let inherit = |slot: &Unsettled| match past(slot.slot as usize) {
            Some((previous, since)) if previous != slot.previous => {
                Unsettled { previous, since: since.0, ..*slot }
            }
            _ => *slot,
        };
        self.unsettled = self.unsettled.iter().map(inherit).collect();
    }

    /// Whether an entry in this slot is sure to be followed, whatever a sweep under way finds.
    pub(crate) fn is_recording(&self, slot: u32, table: &Owners) -> bool {
        let listed = self.unsettled.binary_search_by_key(&slot, |listed| listed.slot);
        self.recording == Recording::Always
            || listed.is_ok_and(|nth| self.unsettled[nth].records(table))
    }

    /// Settles the held slots for which `occupied` is false.
    pub(super) fn settle(&mut self, table: &Owners, occupied: impl Fn(u32) -> bool) {
        let stays = |slot: &&Unsettled| slot.records(table) || occupied(slot.slot);
        if !self.unsettled.iter().all(|slot| stays(&slot)) {
            self.unsettled = self.unsettled.iter().filter(stays).copied().collect();
        }
    }

    pub fn unsettled(&self) -> &[Unsettled] {
        &self.unsettled
    }

    pub fn moving<'a>(&'a self, table: &'a Owners) -> impl Iterator<Item = &'a Unsettled> {
        self.unsettled.iter().filter(|slot| slot.is_moving(table))
    }

    /// Whether a full flow table has restarted this moving slot's clock.
    pub(crate) fn is_waiting(&self, slot: &Unsettled, facts: &impl Facts) -> bool {
        self.failed_record(slot, facts).0 >= slot.since
    }

    fn failed_record(&self, slot: &Unsettled, facts: &impl Facts) -> Moment {
        match self.protocol {
            Protocol::Tcp => facts.failed_record(failure_cell(self.id, slot.slot)),
            Protocol::Udp => Moment(0),
        }
    }
}
