//! A record's first word, and how packets move it on.
//!
//! ```text
//! 63      32 31     29 28     16 15        14 13      0
//! |   tag   | version |  flags  | generation |  number |
//! ```

use crate::{
    flow::{Family, flags},
    image::Number,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State(pub u64);

const PRESENT: u64 = 1 << 16;
/// The rest of the record is still being written.
const BUSY: u64 = 1 << 17;
const OUTSIDE_IPV6: u64 = 1 << 18;
const INSIDE_IPV6: u64 = 1 << 19;
const UDP: u64 = 1 << 20;
/// The backend may remember the port's last connection.
const REUSED: u64 = 1 << 21;
const SYN_ACKED: u64 = 1 << 22;
/// For UDP, a reply has come.
const ESTABLISHED: u64 = 1 << 23;
const CLIENT_FIN: u64 = 1 << 24;
const BACKEND_FIN: u64 = 1 << 25;
const CLIENT_RESET: u64 = 1 << 26;
const BACKEND_RESET: u64 = 1 << 27;
/// Its client's datagrams go to several backends, and it is the flow of one of them.
const SPLIT: u64 = 1 << 28;
/// Raised for each new flow, so that a reader can tell that the record was replaced.
const VERSION: u64 = 7 << 29;

const BOTH_FINS: u64 = CLIENT_FIN | BACKEND_FIN;
const RESET: u64 = CLIENT_RESET | BACKEND_RESET;
/// The flags that change during a flow's life.
const PROGRESS: u64 = SYN_ACKED | ESTABLISHED | BOTH_FINS | RESET;
const PORTABLE: u64 = REUSED | PROGRESS | SPLIT;

/// What a TCP header says of its connection, in host order. All zeros for UDP.
#[derive(Clone, Copy, Debug, Default)]
#[repr(align(8))]
pub struct Signals {
    pub sequence: u32,
    pub acknowledged: u32,
    /// The sequence number after this segment.
    pub end: u32,
    pub flags: u32,
}

impl Signals {
    #[inline(always)]
    pub fn has(&self, flag: u8) -> bool {
        self.flags as u8 & flag != 0
    }

    #[inline(always)]
    pub fn is_syn(&self) -> bool {
        self.flags as u8 & (flags::SYN | flags::ACK | flags::RST | flags::FIN) == flags::SYN
    }

    #[inline(always)]
    pub fn is_syn_ack(&self) -> bool {
        self.flags as u8 & (flags::SYN | flags::ACK | flags::RST) == flags::SYN | flags::ACK
    }
}

/// What a new flow's state is made of.
pub struct Birth {
    pub tag: u32,
    pub number: Number,
    pub generation: u8,
    pub outside: Family,
    pub inside: Family,
    pub is_udp: bool,
    pub is_reused: bool,
    pub is_split: bool,
}

impl State {
    pub const EMPTY: Self = Self(0);

    #[inline(always)]
    fn has(self, flags: u64) -> bool {
        self.0 & flags != 0
    }

    /// The state of the flow that replaces this one.
    #[inline(always)]
    pub fn successor(self, birth: &Birth) -> Self {
        let flag = |set: bool, flag: u64| u64::from(set) * flag;
        Self(
            u64::from(birth.tag) << 32
                | self.0.wrapping_add(1 << VERSION.trailing_zeros()) & VERSION
                | flag(birth.outside == Family::V6, OUTSIDE_IPV6)
                | flag(birth.inside == Family::V6, INSIDE_IPV6)
                | flag(birth.is_udp, UDP)
                | flag(birth.is_reused, REUSED)
                | flag(birth.is_split, SPLIT)
                | PRESENT
                | birth.number.with_generation(birth.generation),
        )
    }

    /// `handshake` is the number that acknowledges the backend's SYN.
    #[inline(always)]
    pub(super) fn after_request(self, tcp: &Signals, handshake: u32) -> Self {
        if tcp.has(flags::RST) {
            return Self(self.0 | CLIENT_RESET);
        }
        // A client that goes on after its reset never sent it.
        let mut word = self.0 & !CLIENT_RESET;
        if self.has(SYN_ACKED) && tcp.has(flags::ACK) && tcp.acknowledged == handshake {
            word |= ESTABLISHED;
        }
        Self(if tcp.has(flags::FIN) { word | CLIENT_FIN } else { word })
    }

    /// `is_new_handshake` if the backend has forgotten the old connection and begun another.
    #[inline(always)]
    pub(super) fn after_reply(self, tcp: &Signals, is_new_handshake: bool, is_lone: bool) -> Self {
        Self(match () {
            () if self.is_udp() => self.0 | if is_lone { 0 } else { ESTABLISHED },
            () if is_new_handshake => self.0 & !PROGRESS | SYN_ACKED,
            () if tcp.has(flags::RST) => self.0 | BACKEND_RESET,
            () if tcp.has(flags::FIN) => self.0 | BACKEND_FIN,
            // With Fast Open, data comes before the client's ACK, which may then be lost.
            () if self.is_syn_acked() && !tcp.has(flags::SYN) && tcp.end != tcp.sequence => {
                self.0 | ESTABLISHED
            }
            () => self.0,
        })
    }

    #[inline(always)]
    pub(super) fn given_up(self) -> Self {
        Self(self.0 | BACKEND_RESET)
    }

    /// With the progress that `other`, a copy of the same flow, has made as well.
    #[must_use]
    pub fn merged(self, other: Self) -> Self {
        Self(self.0 | other.0 & PROGRESS)
    }

    /// The flags that peers exchange. Their order is part of the wire format.
    pub fn portable(self) -> u8 {
        ((self.0 & PORTABLE) >> PORTABLE.trailing_zeros()) as u8
    }

    #[must_use]
    pub fn with_portable(self, flags: u8) -> Self {
        Self(self.0 & !PORTABLE | u64::from(flags) << PORTABLE.trailing_zeros())
    }

    /// Whether both are of one flow, however far it has got.
    #[inline(always)]
    pub fn is_same_flow(self, other: Self) -> bool {
        (self.0 ^ other.0) & !PROGRESS == 0
    }

    #[inline(always)]
    pub fn busy(self) -> Self {
        Self(self.0 | BUSY)
    }

    #[inline(always)]
    pub fn is_present(self) -> bool {
        self.has(PRESENT)
    }

    #[inline(always)]
    pub fn is_busy(self) -> bool {
        self.has(BUSY)
    }

    #[inline(always)]
    pub fn has_tag(self, tag: u32) -> bool {
        self.is_present() && (self.0 >> 32) as u32 == tag
    }

    #[inline(always)]
    pub fn is_udp(self) -> bool {
        self.has(UDP)
    }

    #[inline(always)]
    pub fn protocol(self) -> u8 {
        if self.is_udp() { crate::flow::UDP } else { crate::flow::TCP }
    }

    #[inline(always)]
    pub(super) fn is_reused(self) -> bool {
        self.has(REUSED)
    }

    #[inline(always)]
    pub fn is_syn_acked(self) -> bool {
        self.has(SYN_ACKED)
    }

    #[inline(always)]
    pub fn has_client_fin(self) -> bool {
        self.has(CLIENT_FIN)
    }

    /// Reset, or closed in both directions.
    #[inline(always)]
    pub fn is_over(self) -> bool {
        self.has(RESET) || self.0 & BOTH_FINS == BOTH_FINS
    }

    /// The client has reset a stale answer to its SYN, and will try again. The backend has now
    /// forgotten this port's last connection, but may remember that of any other.
    #[inline(always)]
    pub(super) fn has_cleared_port(self) -> bool {
        self.0 & PROGRESS == CLIENT_RESET
    }

    /// Whether it counts towards its backend's load.
    #[inline(always)]
    pub fn is_live(self) -> bool {
        self.is_present() && !self.is_over()
    }

    /// What tells it from the other flows with the same outside, for [`Links`](super::Links).
    #[inline(always)]
    pub fn branch(self) -> Number {
        if self.has(SPLIT) { self.number() } else { Number::NONE }
    }

    /// Established and not over. Any other record gives way.
    #[inline(always)]
    pub fn is_open(self) -> bool {
        self.has(ESTABLISHED) && !self.is_over()
    }

    #[inline(always)]
    pub fn number(self) -> Number {
        Number::from_low_bits(self.0 as u32)
    }

    #[inline(always)]
    pub fn generation(self) -> u8 {
        Number::generation_in(self.0)
    }

    /// Of the outside flow, and of the inside one.
    #[inline(always)]
    pub(super) fn families(self) -> [Family; 2] {
        [OUTSIDE_IPV6, INSIDE_IPV6].map(|v6| if self.has(v6) { Family::V6 } else { Family::V4 })
    }
}
