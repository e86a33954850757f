//! A lane is one protocol of one service: its table of slots, and its backends.

use core::hint::cold_path;

use bytemuck::{Pod, Zeroable};

use super::{BLOCK_ALIGN, Backend, Directory, Image, Line, Number};
use crate::{
    counters::CounterId,
    flow::{Address, Family, Flow, Ports},
    hash::scale,
    key::KeyRule,
    quic::ServerIds,
    schedule::Schedule,
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct Lane {
    /// Other lanes may have the same. A settled slot holds its backend's number. Values from
    /// `backends` on stand for the unsettled [`Slot`]s in the palette, which follows the slots.
    pub slots: Line,
    /// The [`Backend`] of [`Number::NONE`]. The others follow it.
    pub records: Line,
    pub size: u32,
    /// The bits of a word that one slot takes.
    pub slot_mask: u32,
    /// Set in every slot: [`Slot::HELD`] if the lane records all flows, or nothing.
    pub always: u32,
    /// Never reused, so that a flow entry cannot be taken for another lane's.
    pub id: u32,
    /// Ticks for which an entry outlives its last renewal.
    pub life: u32,
    /// The service's columns.
    pub counters: CounterId,
    /// How many backend records there are, counting [`Number::NONE`].
    pub backends: u16,
    /// A slot takes `1 << slot_shift` bits: as few as hold what the lane needs now.
    pub slot_shift: u8,
    /// An entry is renewed once in `1 << epoch_shift` ticks. Always even.
    pub epoch_shift: u8,
    /// The length of a TCP or UDP header.
    pub header_length: u8,
    pub protocol: u8,
    /// Bits for what keeps its packets off the shortest path.
    pub traits: u8,
    /// Nonzero if, with NAT, each datagram chooses its backend anew.
    pub lone: u8,
}

/// What few lanes need. It lies in the [`BLOCK_ALIGN`] bytes before the backends of those that do.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Extras {
    pub schedule: Schedule,
    pub key: KeyRule,
    pub reserved: u32,
    pub server_ids: ServerIds,
}

impl Lane {
    /// NAT, whose slots are always settled and choose only for new flows.
    pub const TRANSLATES: u8 = 1;
    /// QUIC's connection IDs may name a backend.
    pub const READS_IDS: u8 = 2;
    /// A key in the payload picks the slot.
    pub const READS_KEY: u8 = 4;
    /// The client's address alone picks the slot.
    pub const BY_CLIENT: u8 = 8;
    /// Its [`Schedule`] places new flows.
    pub const SCHEDULES: u8 = 16;
    /// Each datagram chooses its backend, whatever its flow.
    pub const SPLITS: u8 = 32;
    /// It forwards only under a cluster's [lease](crate::tenure).
    pub const LEASED: u8 = 64;
    /// It looks flows up, its slots lie [far](Image::far), or a tunnel has a header of its own.
    pub const INTRICATE: u8 = 128;

    /// Whether a packet needs nothing but its [`Lane::owner`].
    #[inline(always)]
    pub fn is_simple(&self) -> bool {
        self.traits == 0
    }

    #[inline(always)]
    pub fn has(&self, any_of: u8) -> bool {
        self.traits & any_of != 0
    }

    #[inline(always)]
    pub fn schedules(&self) -> bool {
        self.has(Self::SCHEDULES)
    }

    #[inline(always)]
    pub fn translates(&self) -> bool {
        self.has(Self::TRANSLATES)
    }

    #[inline(always)]
    pub fn reads_payload(&self) -> bool {
        self.has(Self::READS_IDS | Self::SPLITS)
    }

    #[inline(always)]
    pub fn has_extras(&self) -> bool {
        self.has(Self::READS_IDS | Self::READS_KEY | Self::SCHEDULES)
    }

    /// Only for a lane that has them.
    #[inline(always)]
    pub fn extras<'a>(&self, image: &'a impl Image) -> Option<&'a Extras> {
        image.at(self.extras_offset())
    }

    #[inline(always)]
    pub fn extras_offset(&self) -> u64 {
        self.records.offset().wrapping_sub(BLOCK_ALIGN)
    }

    #[inline(always)]
    pub fn slot(&self, image: &impl Image, index: u32) -> Option<Slot> {
        let mut slot = self.part_of(image.far(self.word_offset(index))?, index);
        if let Some(nth) = slot.checked_sub(self.backends.into()) {
            cold_path();
            slot = image.far(self.word_offset(self.size) + 4 + u64::from(nth) * 4)?;
        }
        Some(Slot(slot | self.always))
    }

    /// The backend of a simple lane's slot.
    #[inline(always)]
    pub fn owner(&self, image: &impl Image, index: u32) -> Option<Number> {
        Some(Number(self.part_of(*image.at(self.word_offset(index))?, index) as u16))
    }

    #[inline(always)]
    fn word_offset(&self, index: u32) -> u64 {
        self.slots.offset() + u64::from(index.wrapping_shl(self.slot_shift.into()) / u32::BITS * 4)
    }

    #[inline(always)]
    fn part_of(&self, word: u32, index: u32) -> u32 {
        word.wrapping_shr(index.wrapping_shl(self.slot_shift.into())) & self.slot_mask
    }

    /// The hash that picks a flow's slot. The service address takes no part, as all addresses of a
    /// service share its table.
    #[inline(always)]
    pub fn hash(&self, directory: &Directory, client: (Address, Family, Ports)) -> u64 {
        let (address, family, ports) = client;
        directory.slot_hash.of(
            &address,
            family,
            if self.has(Self::BY_CLIENT) { 0 } else { ports.0 },
        )
    }

    #[inline(always)]
    pub fn slot_of(&self, image: &impl Image, directory: &Directory, flow: &Flow) -> Option<Slot> {
        let hash = self.hash(directory, (flow.client, flow.family, flow.ports));
        self.slot(image, scale(hash, self.size))
    }

    #[inline(always)]
    pub fn backend<'a>(&self, image: &'a impl Image, number: Number) -> Option<&'a Backend> {
        image.at(self.backend_offset(number))
    }

    /// The backend that an entry names, unless it has been cut since.
    #[inline(always)]
    pub fn uncut_backend<'a>(
        &self,
        image: &'a impl Image,
        number: Number,
        generation: u8,
    ) -> Option<&'a Backend> {
        if number.0 >= self.backends {
            return None;
        }
        self.backend(image, number).filter(|backend| backend.generation == generation)
    }

    #[inline(always)]
    pub fn backend_offset(&self, number: Number) -> u64 {
        self.records.offset() + u64::from(number.0) * size_of::<Backend>() as u64
    }

    #[inline(always)]
    pub fn records_always(&self) -> bool {
        self.always != 0
    }
}

/// A settled slot is only its backend's number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(pub u32);

impl Slot {
    /// Flows are looked up.
    pub const HELD: u32 = 1 << 30;
    /// Flows are looked up and recorded: `previous` differs from `current`, or a peer from both.
    pub const MOVING: u32 = 1 << 31;

    pub fn unsettled(current: Number, previous: Number) -> Self {
        let moving = if previous == current { 0 } else { Self::MOVING };
        Self(u32::from(current.0) | u32::from(previous.0) << 16 | Self::HELD | moving)
    }

    #[inline(always)]
    pub fn is_settled(self) -> bool {
        self.0 <= Number::MAX.0.into()
    }

    #[inline(always)]
    pub fn is_moving(self) -> bool {
        self.0 & Self::MOVING != 0
    }

    #[inline(always)]
    pub fn current(self) -> Number {
        Number::from_low_bits(self.0)
    }

    #[inline(always)]
    pub fn previous(self) -> Number {
        if self.is_moving() { Number::from_low_bits(self.0 >> 16) } else { self.current() }
    }
}
