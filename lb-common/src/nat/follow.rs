//! What a request or a reply becomes.

use super::{Found, Links, NatTable, Offer, Set, Signals, State};
use crate::{
    flow::{Flow, flags},
    image::{Backend, Directory, Header, Image, Lane, Number},
    marks::Position,
    schedule::Effect,
    tracking::Tick,
};

/// How to rewrite a packet.
#[derive(Clone, Copy)]
pub struct Translation {
    /// Its new addresses and ports, sender first.
    pub flow: Flow,
    /// How far the client's sequence numbers lie ahead on the inside.
    pub shift: u32,
    /// Whether a SYN must lose its timestamp.
    pub is_reused: bool,
    /// Of a SYN that opens a flow, from the caller.
    pub offer: Offer,
    /// Only ever added to. The caller clears it.
    pub effect: Effect,
}

pub enum Stale {
    /// A SYN-ACK that the client has no use for.
    Handshake,
    /// An ACK or a reset in answer to the SYN.
    Refusal(Retry),
}

/// A client's SYN, to be sent again.
#[derive(Clone, Copy)]
pub struct Retry {
    pub sequence: u32,
    pub offer: Offer,
}

/// A client's packet to a lane that translates.
pub struct Request<'a, 'p, I, T> {
    pub image: &'a I,
    pub directory: &'a Directory,
    pub lane: &'a Lane,
    pub outside: &'p Flow,
    pub tcp: &'p Signals,
    /// The backend that the packet itself names, or [`Number::NONE`].
    pub wish: Number,
    pub table: &'a T,
}

impl<'a, I: Image, T: NatTable> Request<'a, '_, I, T> {
    /// Returns the backend of the packet's flow, and writes the way to it in `out`.
    #[inline(never)]
    pub fn follow(&self, out: &mut Translation) -> Option<&'a Backend> {
        let (found, backend) = self.find()?;
        if self.is_new_flow(found.state, backend) {
            return None;
        }
        self.follow_record(&found, out, self.table.now()).map(|()| backend)
    }

    #[inline(always)]
    pub(super) fn current(&self) -> Option<Number> {
        if self.wish != Number::NONE {
            return Some(self.wish);
        }
        Some(self.lane.slot_of(self.image, self.directory, self.outside)?.current())
    }

    #[inline(always)]
    pub(super) fn links(&self, header: &Header) -> Links {
        let branch = if self.lane.has(Lane::SPLITS) { self.wish } else { Number::NONE };
        Links::of(self.outside, self.lane.id, branch, header)
    }

    /// A SYN on an open flow is left to the backend, since anyone can forge one.
    #[inline(always)]
    fn is_new_flow(&self, state: State, backend: &Backend) -> bool {
        if self.lane.lone != 0 || self.wish != Number::NONE {
            return self.current() != Some(state.number());
        }
        let is_over = state.is_over() && !state.has_cleared_port();
        self.tcp.is_syn() && (is_over || (!state.is_open() && backend.takes_new == 0))
    }

    #[inline(always)]
    fn follow_record(&self, found: &Found, out: &mut Translation, now: Tick) -> Option<()> {
        let (record, tcp) = (found.record, self.tcp);
        out.flow = found.inside(self.table)?;
        (out.shift, out.is_reused) = (record.shift.load(), found.state.is_reused());
        if !found.is_unreplaced() {
            return None;
        }
        // The backend ignores a reset outside its window, and so must the table.
        const WINDOW: u32 = 1 << 24;
        let ahead = tcp.sequence.wrapping_add(out.shift).wrapping_sub(record.sequence.load());
        if tcp.has(flags::RST) && ahead.wrapping_add(1) > WINDOW {
            return Some(());
        }
        if tcp.is_syn() && !found.state.is_syn_acked() {
            record.sequence.store(tcp.sequence.wrapping_add(out.shift).wrapping_add(1));
        } else if tcp.has(flags::FIN) {
            record.sequence.store(tcp.end.wrapping_add(out.shift));
        }
        let handshake = record.handshake.load();
        let moved = found.advance(&mut out.effect, |state| state.after_request(tcp, handshake));
        if renew(found, self.lane, moved, now) {
            out.effect.renewed = found.state.number();
            self.table.mark_if_synced(self.directory, Position::of_record(found.index));
        }
        Some(())
    }

    /// The flow's live record and its backend, which is all that an ICMP error may look at.
    #[inline(never)]
    pub fn look(&self) -> Option<(Found<'a>, &'a Backend)> {
        self.find()
    }

    #[inline(always)]
    pub(super) fn find(&self) -> Option<(Found<'a>, &'a Backend)> {
        let Self { image, lane, outside, table, .. } = *self;
        let header = image.header()?;
        let found = self.links(header).find(table, outside, lane.id)?;
        Some((found, live_backend(image, lane, &found, header, table.now())?))
    }
}

/// A packet that may be a backend's reply.
pub struct Reply<'a> {
    pub found: Found<'a>,
    pub lane: &'a Lane,
}

impl<'a> Reply<'a> {
    /// Replaces the inside flow in `out` with its outside flow. `None` if it is no live one.
    #[inline(never)]
    pub fn look(
        image: &'a impl Image,
        directory: &Directory,
        protocol: u8,
        table: &'a impl NatTable,
        out: &mut Translation,
    ) -> Option<Self> {
        let (reply, outside) = Self::find(image, directory, (&out.flow, protocol), table)?;
        (out.flow, out.shift, out.is_reused) = (outside, reply.found.record.shift.load(), false);
        reply.found.is_unreplaced().then_some(reply)
    }

    /// With the outside flow. The record may have been replaced meanwhile.
    #[inline(always)]
    pub fn find(
        image: &'a impl Image,
        directory: &Directory,
        (inside, protocol): (&Flow, u8),
        table: &'a impl NatTable,
    ) -> Option<(Self, Flow)> {
        let header = image.header()?;
        let found = Set::of(inside, protocol, header).find(table, inside)?;
        let outside = found.outside(table)?;
        let lane = directory
            .lane_of(image, &outside, protocol)
            .filter(|lane| lane.id == found.record.lane.load())?;
        live_backend(image, lane, &found, header, table.now())?;
        Some((Self { found, lane }, outside))
    }

    /// The client's sequence number is kept in steps, so that most replies write nothing.
    #[inline(always)]
    pub(super) fn is_far_ahead(&self, acknowledged: u32) -> bool {
        const STEP: i32 = 1 << 16;
        acknowledged.wrapping_sub(self.found.record.sequence.load()) as i32 >= STEP
    }

    /// Whether this is the backend's word on an earlier connection from the same port.
    #[inline(always)]
    pub fn staleness(&self, tcp: &Signals, effect: &mut Effect) -> Option<Stale> {
        let Found { record, state, .. } = self.found;
        if state.is_syn_acked() || state.is_over() || !tcp.has(flags::ACK) {
            return None;
        }
        let (offer, after_syn) =
            (Offer::from_word(record.handshake.load()), record.sequence.load());
        if tcp.is_syn_ack() {
            // It may acknowledge data that came with the SYN, too.
            let is_for_another = tcp.acknowledged.wrapping_sub(after_syn) > u16::MAX.into();
            return is_for_another.then_some(Stale::Handshake);
        }
        let offer = offer.with_tries(offer.tries_left.checked_sub(1)?);
        let is_retried = match tcp.has(flags::RST) {
            // The SYN has cleared the port of a half-open connection, and can have it now.
            true => state.is_reused(),
            // Ending the flow makes the next SYN draw another port.
            false => self.found.advance(effect, State::given_up),
        };
        if !is_retried {
            return None;
        }
        record.handshake.store(offer.to_word());
        let sequence = after_syn.wrapping_sub(record.shift.load()).wrapping_sub(1);
        Some(Stale::Refusal(Retry { sequence, offer }))
    }

    #[inline(always)]
    pub fn follow(
        &self,
        tcp: &Signals,
        directory: &Directory,
        table: &impl NatTable,
        effect: &mut Effect,
    ) {
        let Self { found, lane } = self;
        let is_news = self.is_far_ahead(tcp.acknowledged) || !found.state.is_syn_acked();
        if tcp.has(flags::ACK) && !found.state.has_client_fin() && is_news {
            found.record.sequence.store(tcp.acknowledged);
        }
        // It acknowledges the SYN alone, whatever data came with that.
        let handshake = tcp.sequence.wrapping_add(1);
        let is_new_handshake = tcp.is_syn_ack()
            && !(found.state.is_syn_acked() && found.record.handshake.load() == handshake);
        if is_new_handshake {
            found.record.handshake.store(handshake);
            found.record.sequence.store(tcp.acknowledged);
        }
        let moved =
            found.advance(effect, |state| state.after_reply(tcp, is_new_handshake, lane.lone != 0));
        if renew(found, lane, moved, table.now()) {
            // A SYN-ACK proves nothing of the client.
            if found.state.is_open() {
                effect.renewed = found.state.number();
            }
            table.mark_if_synced(directory, Position::of_record(found.index));
        }
    }
}

#[inline(always)]
fn live_backend<'a>(
    image: &'a impl Image,
    lane: &Lane,
    found: &Found,
    header: &Header,
    now: Tick,
) -> Option<&'a Backend> {
    if found.age(header.hz).is_expired(now) {
        return None;
    }
    lane.uncut_backend(image, found.state.number(), found.state.generation())
}

/// An open flow writes once an epoch, so that both directions' CPUs can keep its cache line.
/// Repeated segments do not prolong one that is half-open or over.
#[inline(always)]
fn renew(found: &Found, lane: &Lane, has_moved: bool, now: Tick) -> bool {
    let is_due = match found.state.is_open() {
        true => found.is_an_epoch_old(lane, now),
        false => found.state.is_udp(),
    };
    if has_moved || is_due {
        found.record.seen.store(now);
        found.record.life.store(lane.life);
    }
    has_moved || is_due
}
