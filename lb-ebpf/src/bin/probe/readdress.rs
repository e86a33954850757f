//! Gives a packet other addresses, which may be of the other family.

use aya_ebpf::{
    bindings::{BPF_F_MARK_MANGLED_0, BPF_F_PSEUDO_HDR, BPF_F_RECOMPUTE_CSUM},
    programs::TcContext,
};
use lb_common::{
    checksum::Sum,
    flow::{Family, TCP, UDP},
    headers::ETHERNET,
    image::Backend,
    probe::{ECHO_WORDS, Ends},
};
use lb_ebpf::skb;

use crate::packet::{Packet, echo_types, unreachable};

#[derive(Clone, Copy, PartialEq)]
pub enum Towards {
    Backend,
    Host,
}

/// On `None` the packet is spoilt.
#[inline(always)]
pub fn readdress(ctx: &TcContext, packet: &Packet, ends: &Ends, towards: Towards) -> Option<()> {
    let family = ends.family();
    change_family(ctx, packet.flow.family, family)?;
    let transport = ETHERNET + u32::from(family.header_length());
    let (checksum_at, flags) = match packet.protocol {
        TCP => (transport + 16, BPF_F_PSEUDO_HDR),
        UDP => (transport + 6, BPF_F_PSEUDO_HDR | BPF_F_MARK_MANGLED_0),
        _ => return rewrite_echo(ctx, ends, towards),
    };
    write_header(ctx, ETHERNET, ends, towards, (packet.protocol, packet.payload_length))?;
    let old = Sum::default().with_addresses(&packet.flow).partial();
    let change = sum_of_addresses(ends).without(old.into()).partial();
    // The helper knows whether a card is yet to finish the checksum.
    ctx.l4_csum_replace(checksum_at as usize, 0, change.into(), flags.into()).ok()
}

#[inline(always)]
fn rewrite_echo(ctx: &TcContext, ends: &Ends, towards: Towards) -> Option<()> {
    const LENGTH: u16 = 4 * ECHO_WORDS as u16;
    let family = ends.family();
    write_header(ctx, ETHERNET, ends, towards, (family.icmp(), LENGTH))?;
    let at = ETHERNET + u32::from(family.header_length());
    let echo: [u32; ECHO_WORDS] = ctx.load(at as usize).ok()?;
    let [request, reply] = echo_types(family);
    let kind = if towards == Towards::Backend { request } else { reply };
    let start = icmp_start(ends, [kind, 0], LENGTH, Sum::default().with_all(&echo[1..]));
    store(ctx, at, &start)
}

/// Writes a "destination unreachable" anew, as if it were about a packet between `ends`.
#[inline(always)]
pub fn rewrite_error(ctx: &TcContext, error: &Packet, quote: &Packet, ends: &Ends) -> Option<()> {
    let (old, family) = (error.flow.family, ends.family());
    let is_about_port = error.icmp_type_and_code()?[1] == unreachable(old)[1];
    let ([kind, port, host], header) = (unreachable(family), family.header_length());
    let (at, length) = (ETHERNET + u32::from(header), 8 + header + 8);
    change_family(ctx, old, family)?;
    skb::resize(ctx, at + u32::from(length))?;
    write_header(ctx, ETHERNET, ends, Towards::Host, (family.icmp(), length))?;
    let payload = (quote.protocol, quote.payload_length);
    let quoted = write_header(ctx, at + 8, ends, Towards::Backend, payload)?;
    let rest = [quote.flow.ports.0, quote.second_word];
    store(ctx, at + 8 + u32::from(header), &rest)?;
    let (code, sum) = (if is_about_port { port } else { host }, Sum::default().with(quoted));
    store(ctx, at, &[icmp_start(ends, [kind, code], length, sum.with_all(&rest)), 0])
}

/// An ICMP message's first word, given the sum of the others.
#[inline(always)]
fn icmp_start(ends: &Ends, type_and_code: [u8; 2], length: u16, mut sum: Sum) -> u32 {
    if ends.family() == Family::V6 {
        sum = sum.with(sum_of_addresses(ends).partial()).with(length.to_be());
        sum = sum.with(u16::from(Family::V6.icmp()).to_be());
    }
    let start = u16::from_le_bytes(type_and_code);
    u32::from(start) | u32::from(sum.with(start).checksum()) << 16
}

#[inline(always)]
fn sum_of_addresses(ends: &Ends) -> Sum {
    Sum::default().with_all(&ends.host.0).with_all(&ends.backend.0)
}

#[inline(always)]
fn change_family(ctx: &TcContext, old: Family, new: Family) -> Option<()> {
    if old == new { Some(()) } else { skb::change_family(ctx, new) }
}

/// Returns the header's sum.
#[inline(always)]
fn write_header(
    ctx: &TcContext,
    at: u32,
    ends: &Ends,
    towards: Towards,
    (protocol, payload_length): (u8, u16),
) -> Option<u16> {
    let (from, to) = match towards {
        Towards::Backend => (&ends.host.0, &ends.backend.0),
        Towards::Host => (&ends.backend.0, &ends.host.0),
    };
    if ends.family() == Family::V4 {
        let [high, low] = payload_length.wrapping_add(Family::V4.header_length()).to_be_bytes();
        let [flags, offset] = Backend::IPV4_FLAGS;
        let [start, piece, rest] = [
            u32::from_le_bytes([Backend::IPV4_START, 0, high, low]),
            u32::from_le_bytes([0, 0, flags, offset]),
            u32::from_le_bytes([Backend::HOP_LIMIT, protocol, 0, 0]),
        ];
        let checksum = sum_of_addresses(ends).with_all(&[start, piece, rest]).checksum();
        store(ctx, at, &[start, piece, rest | u32::from(checksum) << 16, from[0], to[0]])?;
        return Some(0);
    }
    let [high, low] = payload_length.to_be_bytes();
    let start = [6 << 4, u32::from_le_bytes([high, low, protocol, Backend::HOP_LIMIT])];
    store(ctx, at, &start)?;
    store(ctx, at + 8, from)?;
    store(ctx, at + 24, to)?;
    Some(sum_of_addresses(ends).with_all(&start).partial())
}

/// A card may have summed the whole packet.
#[inline(always)]
fn store<T>(ctx: &TcContext, at: u32, value: &T) -> Option<()> {
    ctx.store(at as usize, value, BPF_F_RECOMPUTE_CSUM.into()).ok()
}
