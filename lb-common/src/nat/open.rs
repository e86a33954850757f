//! Gives a new flow a source address, a port and a record, without a lock.

use super::{Found, Link, NatTable, Request, Set, State, Translation, WAYS, state::Birth};
use crate::{
    counters::DropReason,
    flow::{Address, Flow, Ports, UDP},
    hash::{mix, scale},
    image::{Backend, Header, Image, Lane, NatTarget, Number, Route, Source, Table},
    tracking::Tick,
};

/// Ports are drawn at random until one is free. A ripe record is taken after a few
/// draws, any other weak one after many, and after all of them the flow is refused.
const FEW_DRAWS: u32 = 4;
const MANY_DRAWS: u32 = 32;
const ALL_DRAWS: u32 = 96;
/// The oldest of this many weak records is as good as any. Under a flood it ends the search.
const PLENTY_WEAK: u32 = 12;

/// How fit a record is to be replaced. Among those that give way, the oldest is the fittest.
mod fitness {
    pub const NEVER: u32 = 0;
    /// This and the next grow with the record's silence.
    pub const WEAK: u32 = 1;
    /// Weak, and nothing is lost with it.
    pub const RIPE: u32 = 1 << 30;
    pub const EXPIRED: u32 = u32::MAX - 1;
    pub const EMPTY: u32 = u32::MAX;
}

/// How far the opening of a flow has got: [`Request::begin`], then [`Request::draw`] until that
/// says to stop, then [`Request::finish`]. The steps are apart so that the verifier can check a
/// draw once.
#[derive(Default)]
pub struct Search {
    number: Number,
    now: Tick,
    /// What the draws derive from. No sender can predict it.
    seed: u64,
    /// The best record so far, as it was, and the draw that found it.
    state: u64,
    index: u32,
    fitness: u32,
    draw: u32,
    /// Draws that failed because an open flow has the port, and not for lack of room.
    ports_taken: u32,
    weak_seen: u32,
}

impl Search {
    pub const DRAWS: u32 = ALL_DRAWS;
}

impl<I: Image, T: NatTable> Request<'_, '_, I, T> {
    /// For a SYN or a datagram that [`Request::follow`] had no flow for.
    #[inline(always)]
    pub fn begin(&self, search: &mut Search) -> Result<(), DropReason> {
        let Self { image, lane, outside, table, .. } = *self;
        let now = table.now();
        let header = image.header().filter(|header| !header.is_frozen(Table::Nat, now));
        let header = header.ok_or(DropReason::TableFull)?;
        // An old record stays, for late replies and for what its backend remembers.
        let old = self.links(header).find(table, outside, lane.id);
        if let Some(link) = old.and_then(|old| Link::of(table, &old)) {
            link.erase(table);
        }
        let number = self.current().unwrap_or(Number::NONE);
        let (place, tag) = header.flow_hash.of(outside, now);
        *search = Search {
            number,
            now,
            seed: u64::from(place) << 32 | u64::from(tag),
            ..Search::default()
        };
        match lane.backend(image, number).map(|backend| backend.route) {
            Some(Route::NAT) => Ok(()),
            Some(Route::NO_NEXT_HOP) => Err(DropReason::NoNextHop),
            _ => Err(DropReason::NoBackend),
        }
    }

    /// Makes draw number `draw`, and says whether to stop.
    #[inline(always)]
    pub fn draw(&self, draw: u32, search: &mut Search, out: &mut Translation) -> bool {
        let Some(opening) = self.opening(search) else { return true };
        // A table that is full enough for a second draw mostly takes a third.
        if draw == 1
            && let Some(set) = opening.inside(search.seed, 2, &mut out.flow)
        {
            set.fetch(self.table);
        }
        opening.try_draw(draw, &mut out.flow, search);
        let good_enough = match draw + 1 {
            _ if opening.keeps_client() || search.weak_seen >= PLENTY_WEAK => fitness::WEAK,
            ..FEW_DRAWS => fitness::EXPIRED,
            FEW_DRAWS..MANY_DRAWS => fitness::RIPE,
            _ => fitness::WEAK,
        };
        search.fitness >= good_enough
    }

    /// If another CPU has just taken the same record or port, there is still no flow, and the caller
    /// must start over.
    #[inline(always)]
    pub fn finish(&self, search: &Search, out: &mut Translation) -> Result<(), DropReason> {
        if search.fitness == fitness::NEVER && search.ports_taken > ALL_DRAWS / 2 {
            return Err(DropReason::NoPort);
        }
        let opening = self.opening(search).filter(|_| search.fitness != fitness::NEVER);
        // Moved into a `Result`, its pointers would be numbers to the verifier.
        let Some(opening) = &opening else { return Err(DropReason::TableFull) };
        opening.take(search, out);
        Ok(())
    }

    #[inline(always)]
    fn opening(&self, search: &Search) -> Option<Opening<'_, I, T>> {
        let (header, backend) =
            (self.image.header()?, self.lane.backend(self.image, search.number)?);
        Some(Opening { request: self, header, backend, number: search.number, now: search.now })
    }
}

struct Opening<'a, I, T> {
    request: &'a Request<'a, 'a, I, T>,
    header: &'a Header,
    backend: &'a Backend,
    number: Number,
    now: Tick,
}

impl<I: Image, T: NatTable> Opening<'_, I, T> {
    #[inline(always)]
    fn keeps_client(&self) -> bool {
        NatTarget::of(self.backend).sources.count == 0
    }

    /// Writes the inside flow of a draw. A client that keeps its address first tries its port.
    #[inline(always)]
    fn inside(&self, seed: u64, draw: u32, inside: &mut Flow) -> Option<Set> {
        let Request { image, directory, lane, outside, .. } = *self.request;
        let target = NatTarget::of(self.backend);
        let first = mix(mix(seed ^ u64::from(draw)));
        let second = mix(first);

        let (source, port) = match target.sources.draw::<Source>(image, second) {
            Some(Source { network, spread }) => {
                let word = |index: usize| network.0[index] | spread.0[index] & second as u32;
                (
                    Address([word(0), word(1), word(2), word(3)]),
                    *directory.nat.ports.draw(image, first)?,
                )
            }
            None if draw == 0 => (outside.client, outside.ports.client()),
            None => (outside.client, 1024 + scale(first, (1 << 16) - 1024) as u16),
        };
        let backend_port = if target.port == 0 { outside.ports.service() } else { target.port };
        let ports = Ports::new(port, backend_port);
        *inside = Flow { family: target.family(), client: source, service: target.address, ports };
        Some(Set::of(inside, lane.protocol, self.header))
    }

    #[inline(always)]
    fn try_draw(&self, draw: u32, inside: &mut Flow, search: &mut Search) -> Option<()> {
        let Request { directory, lane, table, .. } = *self.request;
        let set = self.inside(search.seed, draw, inside)?;
        set.fetch(table);
        let barred = if directory.nat.is_shared == 0 { WAYS } else { set.step_barred_to(lane.id) };
        let (mut state, mut index, mut best, mut weak) = (State::EMPTY, 0, fitness::NEVER, 0);
        for step in 0..core::hint::black_box(WAYS) {
            let found = Found::at(table, set.way(step))?;
            // If the port has a record, that is the only one to replace.
            let has_port = found.state.has_tag(set.tag);
            let fitness = self.fitness(&found, has_port);
            weak += u32::from(fitness != fitness::NEVER);
            if has_port || (fitness > best && step != barred) {
                (state, index, best) = (found.state, found.index, fitness);
            }
            if has_port {
                search.ports_taken += u32::from(fitness == fitness::NEVER);
                weak = u32::from(fitness != fitness::NEVER);
                break;
            }
        }
        search.weak_seen += weak;
        if best > search.fitness {
            (search.state, search.index, search.fitness, search.draw) =
                (state.0, index, best, draw);
        }
        Some(())
    }

    #[inline(always)]
    fn fitness(&self, found: &Found, has_port: bool) -> u32 {
        let (state, age, hz) = (found.state, found.age(self.header.hz), self.header.hz);
        // Another CPU may have seen a later time.
        let silence =
            (self.now.wrapping_sub(age.seen) as i32).clamp(0, fitness::RIPE as i32 / 2) as u32;
        let is_ripe = match state.is_over() {
            // Once its last ACK has arrived. Taken for another port, it could no longer tell
            // what the backend remembers of its own.
            true => has_port && silence > hz / 4,
            // A handshake finishes in this time, even with a packet lost.
            false => silence > 3 * hz,
        };
        match () {
            () if !state.is_present() => fitness::EMPTY,
            () if state.is_busy() => fitness::NEVER,
            () if age.is_expired(self.now) => fitness::EXPIRED,
            () if state.is_open() => fitness::NEVER,
            // The same client's flow to another service address, however young.
            () if has_port && self.keeps_client() && !state.is_over() => fitness::NEVER,
            () if is_ripe => fitness::RIPE + silence,
            () => fitness::WEAK + silence,
        }
    }

    #[inline(never)]
    fn take(&self, search: &Search, out: &mut Translation) -> Option<()> {
        let Request { lane, outside, tcp, table, .. } = *self.request;
        let set = self.inside(search.seed, search.draw, &mut out.flow)?;
        let old = Found { state: State(search.state), ..Found::at(table, search.index)? };
        let record = old.record;

        let first = self.first_sequence(&old, &set);
        out.is_reused = first.is_some();
        out.shift = first.map_or(0, |first| first.wrapping_sub(tcp.sequence));

        let state = old.state.successor(&Birth {
            tag: set.tag,
            number: self.number,
            generation: self.backend.generation,
            outside: outside.family,
            inside: out.flow.family,
            is_udp: lane.protocol == UDP,
            is_reused: out.is_reused,
            is_split: lane.has(Lane::SPLITS),
        });
        if !record.state.replace(old.state.0, state.busy().0) {
            return None;
        }
        if let Some(link) = Link::of(table, &old) {
            link.erase(table);
        }
        // Another lane's count is left for the sweep to mend.
        out.effect.note(
            old.state.number(),
            old.state.is_live() && record.lane.load() == lane.id,
            false,
        );
        record.seen.store(self.now);
        record.life.store(lane.life);
        record.lane.store(lane.id);
        record.shift.store(out.shift);
        record.sequence.store(tcp.sequence.wrapping_add(out.shift).wrapping_add(1));
        // A client that keeps its port gets the answer that it would get without a balancer.
        record.handshake.store(if self.keeps_client() { 0 } else { out.offer.to_word() });
        let written = (!self.has_rival(&set, old.index))
            .then(|| old.set_flows(table, outside, &out.flow))
            .flatten()
            .and_then(|()| self.request.links(self.header).insert(table, &old));
        record.state.replace(state.busy().0, written.map_or(State::EMPTY, |()| state).0);
        out.effect.note(self.number, false, written.is_some());
        written
    }

    /// The SYN's sequence number, if it must suit what the backend remembers of the port. It
    /// then loses its timestamp too, which the backend would compare with the last client's.
    #[inline(always)]
    fn first_sequence(&self, old: &Found, set: &Set) -> Option<u32> {
        const MARGIN: u32 = 1 << 17;
        let Request { outside, tcp, table, .. } = *self.request;
        let (state, next) = (old.state, old.record.sequence.load());
        if !state.has_tag(set.tag) || state.is_udp() {
            return None;
        }
        // A SYN within a half-open connection's window resets it (RFC 9293, 3.10.7.4).
        if !state.is_open() && !state.is_over() && !self.keeps_client() {
            return Some(next);
        }
        // TIME-WAIT yields to a SYN beyond the last FIN (RFC 6191), as the same client's are.
        let is_same_client = !state.is_reused() && old.outside(table)?.is(outside);
        let is_beyond = tcp.sequence.wrapping_sub(next) as i32 > 0;
        (old.is_remembered(self.header.hz, self.now) && !is_same_client)
            .then(|| if is_beyond { tcp.sequence } else { next.wrapping_add(MARGIN) })
    }

    /// Whether another CPU has just taken the same port in another record. Each looks only
    /// after its own compare-and-swap, so at least one of them sees the other.
    #[inline(always)]
    fn has_rival(&self, set: &Set, own: u32) -> bool {
        let is_rival = |step| {
            Found::at(self.request.table, own ^ step).is_some_and(|f| f.state.has_tag(set.tag))
        };
        (1..WAYS).any(is_rival)
    }
}
