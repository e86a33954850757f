//! Where a new flow goes when its slot does not say: the schedulers that do not hash, and
//! `sticky`. Either way the flow is then recorded, and follows its entry.

mod ladder;
mod load;
mod sticky;

use bytemuck::{Pod, Zeroable};
pub use ladder::Ladder;
pub use load::{Load, Weighing};
pub use sticky::Sticky;

use crate::{
    counters::CounterId,
    flow::{Flow, Segment, TCP},
    hash::scale,
    image::{Image, Lane, List, Number},
    shared::Shared,
    tracking::{Bucket, Tracker},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Method(u32);

impl Method {
    /// The flow's own slot.
    pub const SLOT: Self = Self(0);
    pub const ROUND_ROBIN: Self = Self(1);
    pub const RANDOM: Self = Self(2);
    pub const TWO_CHOICES: Self = Self(3);
    pub const LEAST_CONNECTIONS: Self = Self(4);
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Schedule {
    pub method: Method,
    /// The column whose shared word counts the turns through `cycle`.
    pub cursor: CounterId,
    /// Each a [`Number`], as often as its weight has it and evenly spaced.
    pub cycle: List,
    /// A [`Weighing`] for each number, or none if connections are not counted.
    pub weighings: List,
    pub ladder: Ladder,
    pub sticky: Sticky,
}

/// What scheduling needs from its surroundings.
pub trait Board {
    fn random(&self) -> u32;
    /// A counter column's word that all CPUs share.
    fn word(&self, id: CounterId) -> Option<&Shared>;
    /// A line of a [`Ladder`], by its offset in the image.
    fn rung(&self, offset: u64) -> Option<&Bucket>;
}

/// What a packet has done to its flow, for [`Scheduler::settle`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(align(8))]
pub struct Effect {
    /// The backends that have gained and lost a live connection.
    pub joined: Number,
    pub left: Number,
    /// The backend of a flow that was renewed after its handshake.
    pub renewed: Number,
}

impl Effect {
    #[inline(always)]
    pub fn is_none(&self) -> bool {
        self.joined.0 | self.left.0 | self.renewed.0 == 0
    }

    /// For one flow of `backend`.
    #[inline(always)]
    pub(crate) fn note(&mut self, backend: Number, was_live: bool, is_live: bool) {
        match (was_live, is_live) {
            (false, true) => self.joined = backend,
            (true, false) => self.left = backend,
            _ => {}
        }
    }
}

/// One lane's schedule, and all that it works on.
pub struct Scheduler<'a, I, B> {
    image: &'a I,
    lane: &'a Lane,
    schedule: &'a Schedule,
    board: &'a B,
}

impl<'a, I: Image, B: Board> Scheduler<'a, I, B> {
    /// For a lane that [schedules](Lane::schedules).
    #[inline(always)]
    pub fn of(image: &'a I, lane: &'a Lane, board: &'a B) -> Option<Self> {
        Some(Self { image, lane, schedule: &lane.extras(image)?.schedule, board })
    }

    /// The backend for a new flow, whose slot has `current`.
    #[inline(always)]
    pub fn pick(&self, flow: &Flow, current: Number, tracker: &impl Tracker) -> Number {
        let segment = if self.lane.protocol == TCP { Segment::Syn } else { Segment::Datagram };
        match self.stick(flow, Number::NONE, segment, tracker) {
            Number::NONE => self.stick(flow, self.choose_or(current), segment, tracker),
            kept => kept,
        }
    }

    /// The same where it does not depend on the flow, and else `None`.
    #[inline(always)]
    pub fn pick_for_anyone(&self) -> Option<Number> {
        if self.schedule.sticky.life == 0 { self.choose() } else { None }
    }

    /// Brings the counts of connections, and the client's stickiness, up to date.
    #[inline(always)]
    pub fn settle(&self, flow: &Flow, effect: Effect, tracker: &impl Tracker) {
        if effect.joined != effect.left {
            self.add(effect.joined, Load::OPENED);
            self.add(effect.left, Load::CLOSED);
        }
        if effect.renewed != Number::NONE {
            self.stick(flow, effect.renewed, Segment::Data, tracker);
        }
    }

    #[inline(always)]
    fn stick(
        &self,
        flow: &Flow,
        offer: Number,
        segment: Segment,
        tracker: &impl Tracker,
    ) -> Number {
        match self.schedule.sticky.life {
            0 => offer,
            _ => self.keep_or_offer(flow, offer, segment, tracker),
        }
    }

    #[inline(never)]
    fn choose_or(&self, current: Number) -> Number {
        self.choose().unwrap_or(current)
    }

    #[inline(always)]
    fn choose(&self) -> Option<Number> {
        match self.schedule.method {
            Method::ROUND_ROBIN => self.next_in_turn(),
            Method::RANDOM => self.draw(),
            Method::TWO_CHOICES => {
                let (first, second) = (self.draw()?, self.draw()?);
                Some(if self.score(second)? < self.score(first)? { second } else { first })
            }
            // Taking turns among equals spreads connections that never overlap, too.
            Method::LEAST_CONNECTIONS => {
                let (next, (score, least)) = (self.next_in_turn()?, self.least()?);
                Some(if self.score(next)? <= score { next } else { least })
            }
            _ => None,
        }
    }

    /// One count for all CPUs keeps the shares exact at any rate.
    #[inline(always)]
    fn next_in_turn(&self) -> Option<Number> {
        let Schedule { cursor, cycle, .. } = self.schedule;
        let turn = self.board.word(*cursor)?.add(1).checked_rem(cycle.count.into())?;
        self.image.far(cycle.offset.wrapping_add(turn * size_of::<Number>() as u64))
    }

    /// The table already has the weights, and all that health and slow start do to them.
    #[inline(always)]
    fn draw(&self) -> Option<Number> {
        let slot = scale(u64::from(self.board.random()) << 32, self.lane.size);
        Some(self.lane.slot(self.image, slot)?.current())
    }
}
