//! A flow's record, and finding it by its inside flow.

use super::{NatTable, State};
use crate::{
    flow::{Address, Family, Flow, Ports},
    hash::mix,
    image::{Header, Lane},
    schedule::Effect,
    shared::{Half, Shared},
    tracking::{Age, Tick},
};

/// Records in a set.
pub const WAYS: u32 = 4;

/// All of an IPv4 flow, in one cache line.
#[derive(Clone, Default)]
#[repr(C)]
pub struct Record {
    pub state: Shared,
    pub seen: Half,
    pub life: Half,
    /// Outside and inside: the first word of each address, and the ports.
    flows: [[Half; 3]; 2],
    pub lane: Half,
    /// Where in the index its link is.
    pub link: Half,
    /// Added to the client's sequence numbers.
    pub shift: Half,
    /// The number that acknowledges the backend's SYN, and until that comes an
    /// [`Offer`](super::Offer).
    pub handshake: Half,
    /// The client's next sequence number, as the backend sees it: exactly after the SYN and the
    /// FIN, and roughly between them.
    pub sequence: Half,
    /// The index of the route that the last reply took.
    pub route: Half,
}

const _: () = assert!(size_of::<Record>() == 64);

/// Outside and inside: the other three words of each address.
pub type Extension = [[Half; 6]; 2];

/// A record, and the state in which it was found.
#[derive(Clone, Copy)]
pub struct Found<'a> {
    pub index: u32,
    pub record: &'a Record,
    pub state: State,
}

impl<'a> Found<'a> {
    const OUTSIDE: usize = 0;
    const INSIDE: usize = 1;
    /// The most that a TCP flow lasts while it is half-open, or once it is over.
    const WEAK_SECONDS: u32 = 60;
    /// The longest that a backend remembers a closed connection (RFC 9293, 3.4.2).
    const TIME_WAIT_SECONDS: u32 = 240;

    #[inline(always)]
    pub fn at(table: &'a impl NatTable, index: u32) -> Option<Self> {
        let record = table.record(index)?;
        Some(Self { index, record, state: State(record.state.load()) })
    }

    /// Client to service.
    #[inline(always)]
    pub fn outside(&self, table: &impl NatTable) -> Option<Flow> {
        self.flow::<{ Found::OUTSIDE }>(table)
    }

    /// Source to backend.
    #[inline(always)]
    pub fn inside(&self, table: &impl NatTable) -> Option<Flow> {
        self.flow::<{ Found::INSIDE }>(table)
    }

    #[inline(always)]
    fn flow<const SIDE: usize>(&self, table: &impl NatTable) -> Option<Flow> {
        let family = self.state.families()[SIDE];
        let [client, service, ports] = &self.record.flows[SIDE];
        let (mut client, mut service) = ([client.load(), 0, 0, 0], [service.load(), 0, 0, 0]);
        if family == Family::V6 {
            let rest = &table.extension(self.index)?[SIDE];
            for word in 0..3 {
                (client[word + 1], service[word + 1]) = (rest[word].load(), rest[word + 3].load());
            }
        }
        Some(Flow {
            family,
            client: Address(client),
            service: Address(service),
            ports: Ports(ports.load()),
        })
    }

    /// Only for a record that is busy or in no one else's reach.
    #[inline(always)]
    pub fn set_flows(&self, table: &impl NatTable, outside: &Flow, inside: &Flow) -> Option<()> {
        self.set_flow::<{ Found::OUTSIDE }>(table, outside)?;
        self.set_flow::<{ Found::INSIDE }>(table, inside)
    }

    #[inline(always)]
    fn set_flow<const SIDE: usize>(&self, table: &impl NatTable, flow: &Flow) -> Option<()> {
        let [client, service, ports] = &self.record.flows[SIDE];
        client.store(flow.client.0[0]);
        service.store(flow.service.0[0]);
        ports.store(flow.ports.0);
        if flow.family == Family::V6 {
            let rest = &table.extension(self.index)?[SIDE];
            for word in 0..3 {
                rest[word].store(flow.client.0[word + 1]);
                rest[word + 3].store(flow.service.0[word + 1]);
            }
        }
        Some(())
    }

    /// Whether what was read since it was found is of one flow. A record that gives way may be
    /// replaced at any time.
    #[inline(always)]
    pub fn is_unreplaced(&self) -> bool {
        self.state.is_same_flow(State(self.record.state.load()))
    }

    #[inline(always)]
    pub fn age(&self, hz: u32) -> Age {
        let (seen, life) = (self.record.seen.load(), self.record.life.load());
        let is_weak = !self.state.is_udp() && !self.state.is_open();
        Age { seen, life: if is_weak { life.min(Self::WEAK_SECONDS * hz) } else { life } }
    }

    #[inline(always)]
    pub(super) fn is_an_epoch_old(&self, lane: &Lane, now: Tick) -> bool {
        now.wrapping_sub(self.record.seen.load()).wrapping_shr(lane.epoch_shift.into()) != 0
    }

    /// Whether its backend may still be in TIME-WAIT, expired though the record may be.
    #[inline(always)]
    pub fn is_remembered(&self, hz: u32, now: Tick) -> bool {
        let time_wait = Age { seen: self.record.seen.load(), life: Self::TIME_WAIT_SECONDS * hz };
        self.state.has_client_fin() && !time_wait.is_expired(now)
    }

    /// Moves the state on, and says whether it changed. The other direction may be doing so too.
    #[inline(always)]
    pub fn advance(&self, effect: &mut Effect, next: impl Fn(State) -> State) -> bool {
        let mut state = self.state;
        for _ in 0..3 {
            let new = next(state);
            if new == state || !state.is_same_flow(self.state) {
                return false;
            }
            if self.record.state.replace(state.0, new.0) {
                effect.note(state.number(), state.is_live(), new.is_live());
                return true;
            }
            state = State(self.record.state.load());
        }
        false
    }
}

/// The records that an inside flow may be in.
#[derive(Clone, Copy)]
pub struct Set {
    /// Its low bits are the way to try first.
    home: u32,
    pub tag: u32,
}

impl Set {
    #[inline(always)]
    pub fn of(inside: &Flow, protocol: u8, header: &Header) -> Self {
        let (place, tag) = header.flow_hash.of(inside, protocol.into());
        Self { home: place & (header.set_mask * WAYS + WAYS - 1), tag }
    }

    #[inline(always)]
    pub fn way(&self, step: u32) -> u32 {
        self.home ^ step
    }

    /// Reads each record's line, so that the processor waits for all at once.
    #[inline(always)]
    pub(super) fn fetch(&self, table: &impl NatTable) {
        for step in 0..WAYS {
            Found::at(table, self.way(step));
        }
    }

    /// The step at which lies the way that `lane` leaves to others. Each lane is kept from
    /// another quarter of the table.
    #[inline(always)]
    pub(super) fn step_barred_to(&self, lane: u32) -> u32 {
        let way = mix(mix(u64::from(self.home / WAYS) << 32 | u64::from(lane))) >> 62;
        (way as u32 ^ self.home) % WAYS
    }

    #[inline(always)]
    pub fn find<'a>(&self, table: &'a impl NatTable, inside: &Flow) -> Option<Found<'a>> {
        for step in 0..WAYS {
            let found = Found::at(table, self.way(step))?;
            if found.state.has_tag(self.tag) && !found.state.is_busy() {
                return found.inside(table)?.is(inside).then_some(found);
            }
        }
        None
    }
}
