//! Finds the backend that a QUIC packet names. A plain QUIC-LB connection ID is one byte, whose
//! top three bits say which configuration made it, then the server's ID, then a nonce.

use bytemuck::{Pod, Zeroable};

use crate::{
    flow::{Address, Family},
    headers::Wire,
    image::{Image, Lane, Number, PerfectHash},
};

/// QUIC-LB leaves 19 bytes for the server's ID and a nonce of at least four.
pub const LONGEST_ID: usize = 15;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ServerIds {
    /// Of [`ServerId`] entries.
    pub table: PerfectHash,
    /// The bits that are the server's ID, in a connection ID's first 16 bytes.
    pub mask: Address,
    pub length: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ServerId {
    pub id: Address,
    pub number: Number,
    pub reserved: [u16; 7],
}

impl ServerId {
    /// A server's ID where a connection ID has it.
    pub fn placed(id: &[u8]) -> Address {
        let mut bytes = [0; 1 + LONGEST_ID];
        bytes[1..=id.len()].copy_from_slice(id);
        bytemuck::cast(bytes)
    }
}

/// The start of a packet's destination connection ID.
#[derive(Debug, PartialEq)]
pub struct Destination {
    pub start: Address,
    /// The client may have made it up, as for its first packets, and a match be chance.
    pub may_be_random: bool,
}

impl Destination {
    /// RFC 8999. The UDP payload lies at `at`. `None` if it has no room for a server's ID.
    #[inline(always)]
    pub fn read(wire: impl Wire, at: u32, length: u32, id_length: u32) -> Option<Self> {
        const LONG_HEADER: u8 = 0x80;
        const UNROUTABLE: u8 = 0b111;
        let [[first, a, b, c], [d, own_length, ..]] = wire.words(at)?.map(u32::to_le_bytes);
        let (mut offset, mut may_be_random) = (1, false);
        if first & LONG_HEADER != 0 {
            (u32::from(own_length) > id_length).then_some(())?;
            (offset, may_be_random) = (6, !is_handshake(u32::from_be_bytes([a, b, c, d]), first));
        }
        // Any protected packet has this many bytes (RFC 9001, 5.4.2).
        (offset + 16 <= length).then_some(())?;
        let start = Address(wire.words(at.wrapping_add(offset))?);
        (start.0[0] as u8 >> 5 != UNROUTABLE).then_some(Self { start, may_be_random })
    }
}

/// RFC 9000, 17.2.4, and RFC 9369, 3.2.
#[inline(always)]
fn is_handshake(version: u32, first: u8) -> bool {
    matches!((version, first >> 4 & 3), (1, 2) | (0x6b33_43cf, 3))
}

/// The backend that the UDP payload at `at` names.
#[inline(always)]
pub fn named(
    wire: impl Wire,
    at: u32,
    length: u32,
    image: &impl Image,
    lane: &Lane,
) -> Option<Number> {
    let ids = &lane.extras(image)?.server_ids;
    let Destination { start, may_be_random } =
        Destination::read(wire, at, length, ids.length as u32)?;
    let word = |index: usize| start.0[index] & ids.mask.0[index];
    let id = Address([word(0), word(1), word(2), word(3)]);
    let entry: &ServerId = ids.table.candidate(image, &id, Family::V6, 0)?;
    let is_welcome = !may_be_random || lane.backend(image, entry.number)?.takes_new != 0;
    (entry.id.is(&id, Family::V6) && is_welcome).then_some(entry.number)
}
