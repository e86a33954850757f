//! ICMP errors, in the numbers of either family.

use lb_common::{
    checksum::Sum,
    flow::{Family, Flow},
    headers::IPV6_MIN_MTU,
};

use crate::{
    compose::{Body, Fields},
    frame::Frame,
    maps,
};

/// The most of a packet that an error quotes: any IP header, and the transport header after it.
pub const QUOTE: u32 = 128;

#[derive(Clone, Copy)]
pub struct Problem {
    pub kind: u8,
    pub code: u8,
    /// An MTU, or an offset into the quote.
    pub value: u32,
}

impl Problem {
    /// RFC 1191 and RFC 4443, 3.2.
    #[inline(always)]
    pub fn too_big(family: Family, mtu: u32) -> Self {
        match family {
            Family::V4 => Self { kind: 3, code: 4, value: mtu.min(0xffff) },
            Family::V6 => Self { kind: 2, code: 0, value: mtu.max(IPV6_MIN_MTU) },
        }
    }

    #[inline(always)]
    pub fn is_too_big(&self, family: Family) -> bool {
        if family == Family::V4 { self.kind == 3 && self.code == 4 } else { self.kind == 2 }
    }

    #[inline(always)]
    pub fn closed_port(family: Family) -> Self {
        let (kind, code) = if family == Family::V4 { (3, 3) } else { (1, 4) };
        Self { kind, code, value: 0 }
    }

    #[inline(always)]
    pub fn time_exceeded(family: Family) -> Self {
        Self { kind: if family == Family::V4 { 11 } else { 3 }, code: 0, value: 0 }
    }

    /// `None` if the message is no error about a packet on its way.
    #[inline(always)]
    pub fn read(family: Family, kind: u8, code: u8, rest: u32) -> Option<Self> {
        // The rest may also give the quote's length (RFC 4884), which a new quote would falsify.
        let value = match (family, kind) {
            (Family::V4, 3) => rest & 0xffff,
            (Family::V4, 12) => rest & 0xff00_0000,
            (Family::V6, 2 | 4) => rest,
            (Family::V4, 11) | (Family::V6, 1 | 3) => 0,
            _ => return None,
        };
        Some(Self { kind, code, value })
    }

    /// As the other family would say it, if it can (RFC 7915, 4.2 and 5.2). The quoted packet's
    /// headers are `growth` longer in IPv6.
    #[inline(always)]
    pub fn translated(self, to: Family, growth: u32) -> Option<Self> {
        let plain = |kind, code| Self { kind, code, value: 0 };
        Some(match (to, self.kind, self.code) {
            (Family::V6, 3, 4) => Self::too_big(to, self.value + growth),
            (Family::V6, 3, 3) => plain(1, 4),
            (Family::V6, 3, 9 | 10 | 13 | 15) => plain(1, 1),
            (Family::V6, 3, _) => plain(1, 0),
            (Family::V6, 11, code) => plain(3, code),
            (Family::V4, 2, _) => Self::too_big(to, self.value.max(IPV6_MIN_MTU) - growth),
            (Family::V4, 1, 4) => plain(3, 3),
            (Family::V4, 1, 1 | 5 | 6) => plain(3, 10),
            (Family::V4, 1, _) => plain(3, 1),
            (Family::V4, 3, code) => plain(11, code),
            _ => return None,
        })
    }

    /// Replaces the frame's packet with this error, which quotes the start of some of its bytes.
    #[inline(always)]
    pub fn write_quoting(&self, frame: Frame, flow: &Flow, start: u32, length: u32) -> Option<()> {
        let (body, quoted) = (maps::body()?, length.min(QUOTE));
        body.clear();
        let quote = body.0.last_chunk_mut::<{ QUOTE as usize / 4 }>()?;
        frame.load(start as usize, quote, quoted as usize)?;
        self.write(frame, body, flow, quoted)
    }

    /// Replaces the frame's packet with this error. `quoted` bytes lie in `body` after its first
    /// two words, and all else there is zero.
    #[inline(never)]
    pub fn write(&self, frame: Frame, body: &mut Body, flow: &Flow, quoted: u32) -> Option<()> {
        let fields = Fields::new(flow.family.icmp(), 8 + quoted as u16);
        body.0[0] = u32::from_le_bytes([self.kind, self.code, 0, 0]);
        body.0[1] = self.value.to_be();
        let sum =
            if flow.family == Family::V4 { Sum::default() } else { fields.pseudo_header(flow) };
        body.0[0] |= u32::from(sum.with(body.sum()).checksum()) << 16;
        body.replace(frame, flow, &fields)
    }
}
