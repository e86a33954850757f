//! Writes a new packet in a buffer, and puts it in the frame's place.

use core::ops::ControlFlow;

use lb_common::{
    checksum::Sum,
    flow::{Family, Flow, TCP},
    headers::{Headers, Piece, extension, plain_length},
    image::Backend,
    verifier::{repeat, unknown},
};

use crate::{
    frame::{ETHERNET, Frame, checked_once},
    maps,
};

/// An ICMP header, and 128 bytes to quote.
pub const BODY_WORDS: usize = 2 + 32;

/// What follows the IP header.
#[repr(align(8))]
pub struct Body(pub [u32; BODY_WORDS]);

/// The fields of an IP header beside its addresses.
#[derive(Clone, Copy)]
pub struct Fields {
    /// Of what follows the header.
    pub length: u16,
    pub protocol: u8,
    pub hop_limit: u8,
    /// DSCP and ECN.
    pub class: u8,
    pub piece: Piece,
    pub forbids_fragments: bool,
}

impl Fields {
    #[inline(always)]
    pub fn new(protocol: u8, length: u16) -> Self {
        let (hop_limit, piece) = (Backend::HOP_LIMIT, Piece::default());
        Self { length, protocol, hop_limit, class: 0, piece, forbids_fragments: true }
    }

    /// The sum of the pseudo-header that TCP, UDP and ICMPv6 include in their checksums.
    #[inline(always)]
    pub fn pseudo_header(&self, flow: &Flow) -> Sum {
        let protocol = u16::from(self.protocol).to_be();
        Sum::default().with_addresses(flow).with(self.length.to_be()).with(protocol)
    }

    /// From `flow.client` to `flow.service`.
    #[inline(always)]
    pub fn ipv4(&self, flow: &Flow) -> [u32; 5] {
        let [high, low] = self.length.wrapping_add(20).to_be_bytes();
        let mut header = [
            u32::from_le_bytes([Backend::IPV4_START, self.class, high, low]),
            self.piece.ipv4_word(self.forbids_fragments),
            u32::from_le_bytes([self.hop_limit, self.protocol, 0, 0]),
            flow.client.0[0],
            flow.service.0[0],
        ];
        header[2] |= u32::from(Sum::default().with_all(&header).checksum()) << 16;
        header
    }

    /// Without a fragment header.
    #[inline(always)]
    pub fn ipv6(&self, flow: &Flow) -> [u32; 10] {
        let ([a, b, c, d], [e, f, g, h]) = (flow.client.0, flow.service.0);
        let [high, low] = self.length.to_be_bytes();
        let start = (6 << 28 | u32::from(self.class) << 20).to_be();
        [
            start,
            u32::from_le_bytes([high, low, self.protocol, self.hop_limit]),
            a,
            b,
            c,
            d,
            e,
            f,
            g,
            h,
        ]
    }

    /// Writes the EtherType and the IP header, over a frame that has room for them.
    #[inline(always)]
    pub fn write(&self, frame: Frame, flow: &Flow) -> Option<()> {
        frame.head::<ETHERNET>()?.set::<12, _>(flow.family.ether_type());
        match flow.family {
            Family::V4 => frame.at::<20>(ETHERNET)?.set_words(self.ipv4(flow)),
            Family::V6 => frame.at::<40>(ETHERNET)?.set_words(self.ipv6(flow)),
        }
        Some(())
    }

    /// Puts these in place of all of `old`'s IP headers. The MAC addresses are left to the caller.
    #[inline(never)]
    pub fn exchange(&self, frame: Frame, old: &Headers, flow: &Flow) -> Option<()> {
        frame.grow_head(
            plain_length(flow.family, self.piece).wrapping_sub(old.header_length) as i32
        )?;
        self.write(frame, flow)?;
        if flow.family == Family::V6 && self.piece.is_fragment() {
            let ip = frame.at::<48>(ETHERNET)?;
            ip.set::<4, _>(self.length.wrapping_add(extension::FRAGMENT_LENGTH as u16).to_be());
            ip.set::<6, _>(extension::FRAGMENT);
            ip.part::<40, 8>().set_words(self.piece.ipv6_header(self.protocol));
        }
        Some(())
    }
}

/// The fields of a TCP header beside its ports.
pub struct Tcp {
    pub sequence: u32,
    pub acknowledged: u32,
    pub flags: u8,
    pub window: u16,
}

impl Tcp {
    /// Replaces the frame's IP packet with this segment, as [`Body::replace`] does.
    #[inline(always)]
    pub fn replace<const N: usize>(
        &self,
        frame: Frame,
        flow: &Flow,
        options: [u32; N],
    ) -> Option<()> {
        let (body, words) = (maps::body()?, 5 + N);
        let fields = Fields::new(TCP, 4 * words as u16);
        let [high, low] = self.window.to_be_bytes();
        let control = u32::from_le_bytes([(words as u8) << 4, self.flags, high, low]);
        *body.0.first_chunk_mut()? =
            [flow.ports.0, self.sequence.to_be(), self.acknowledged.to_be(), control, 0];
        *body.0[5..].first_chunk_mut()? = options;
        body.0[4] = fields.pseudo_header(flow).with_all(&body.0[..words]).checksum().into();
        body.replace(frame, flow, &fields)
    }
}

impl Body {
    /// So that a checksum may cover all of it.
    #[inline(always)]
    pub fn clear(&mut self) {
        self.0 = [0; BODY_WORDS];
    }

    #[inline(never)]
    pub fn sum(&self) -> u32 {
        Sum::default().with_all(&self.0).partial().into()
    }

    /// Replaces the frame's IP packet with this one. The MAC addresses are left to the caller.
    #[inline(never)]
    pub fn replace(&self, frame: Frame, flow: &Flow, fields: &Fields) -> Option<()> {
        let start = ETHERNET + usize::from(flow.family.header_length());
        frame.resize(start + usize::from(fields.length))?;
        fields.write(frame, flow)?;
        frame.store(start, &self.0, fields.length.into())
    }
}

checked_once! {
    /// The sum of some of the frame's bytes.
    pub fn sum_bytes(frame, start, length) {
        const PIECE: u32 = 4 * BODY_WORDS as u32;
        let mut sum = Sum::default().with(unknown(0));
        repeat(length.div_ceil(PIECE), |piece| {
            let Some(body) = maps::body() else { return ControlFlow::Break(()) };
            let done = piece.wrapping_mul(PIECE);
            body.clear();
            let rest = length.wrapping_sub(done).min(PIECE);
            frame.load(start.wrapping_add(done) as usize, &mut body.0, rest as usize);
            sum = sum.with(body.sum());
            ControlFlow::Continue(())
        });
        sum.partial().into()
    }
}
