//! Turns a packet that does not fit into the ICMP error that tells its sender what would.

use lb_common::{checksum::Sum, flow::Family, image::Backend};

use crate::{
    frame::{Bytes, ETHERNET, Frame},
    maps::may_send_icmp,
    parse::{Ip, Ipv4, Ipv6},
};

/// How much of the packet is sent back: any IP header, and more than eight bytes after it.
const QUOTE: usize = 128;
const ICMP: usize = 8 + QUOTE;

/// `None` if the packet gets no answer.
#[inline(always)]
pub fn answer(frame: Frame, family: Family, mtu: u16) -> Option<()> {
    match family {
        Family::V4 => answer_ipv4(frame, mtu),
        Family::V6 => answer_ipv6(frame, mtu),
    }
}

/// RFC 1191: "fragmentation needed".
#[inline(always)]
fn answer_ipv4(frame: Frame, mtu: u16) -> Option<()> {
    const PROTOCOL: u8 = 1;
    let ip = frame.head::<{ ETHERNET + 20 }>()?.part::<ETHERNET, 20>();
    let forbids_fragments = ip.get::<6, u8>() & Backend::IPV4_FLAGS[0] != 0;
    // RFC 1812 4.3.2.7: no error goes to a source that is not one host.
    if !forbids_fragments || !matches!(ip.get::<12, u8>(), 1..=126 | 128..=223) {
        return None;
    }
    let out = turn_around::<20, { ETHERNET + 20 + ICMP }>(frame, Ipv4::ETHER_TYPE)?;
    let (ip, icmp) = (out.part::<ETHERNET, 20>(), out.part::<{ ETHERNET + 20 }, ICMP>());
    ip.set::<0, _>(u16::from_le_bytes(Backend::IPV4_START));
    ip.set::<2, _>((20 + ICMP as u16).to_be());
    ip.set::<4, _>(0_u16);
    ip.set::<6, _>(u16::from_le_bytes(Backend::IPV4_FLAGS));
    ip.set::<8, _>(u32::from_le_bytes([Backend::HOP_LIMIT, PROTOCOL, 0, 0]));
    ip.set::<12, u32>(icmp.get::<{ 8 + 16 }, _>());
    ip.set::<16, u32>(icmp.get::<{ 8 + 12 }, _>());
    ip.set::<10, _>(ip.words().fold(Sum::default(), Sum::with).checksum());
    write_icmp(icmp, [3, 4], mtu, Sum::default());
    Some(())
}

/// RFC 4443 3.2: "packet too big".
#[inline(always)]
fn answer_ipv6(frame: Frame, mtu: u16) -> Option<()> {
    const PROTOCOL: u8 = 58;
    let ip = frame.head::<{ ETHERNET + 40 }>()?.part::<ETHERNET, 40>();
    // RFC 4443 2.4: no error goes to a multicast or unspecified source.
    if matches!(ip.get::<8, u8>(), 0xff) || ip.get::<8, u64>() | ip.get::<16, u64>() == 0 {
        return None;
    }
    let out = turn_around::<40, { ETHERNET + 40 + ICMP }>(frame, Ipv6::ETHER_TYPE)?;
    let (ip, icmp) = (out.part::<ETHERNET, 40>(), out.part::<{ ETHERNET + 40 }, ICMP>());
    let length = (ICMP as u16).to_be();
    ip.set::<0, _>(u32::from_le_bytes([0x60, 0, 0, 0]));
    ip.set::<4, _>(length);
    ip.set::<6, _>(u16::from_le_bytes([PROTOCOL, Backend::HOP_LIMIT]));
    ip.set::<8, u64>(icmp.get::<{ 8 + 24 }, _>());
    ip.set::<16, u64>(icmp.get::<{ 8 + 32 }, _>());
    ip.set::<24, u64>(icmp.get::<{ 8 + 8 }, _>());
    ip.set::<32, u64>(icmp.get::<{ 8 + 16 }, _>());
    let addresses = ip.part::<8, 32>().words().fold(Sum::default(), Sum::with);
    let pseudo_header = addresses.with(length).with(u16::from(PROTOCOL).to_be());
    write_icmp(icmp, [2, 0], mtu, pseudo_header);
    Some(())
}

/// Cuts the packet down to the quote, makes room in front for an IP header of `IP` bytes and
/// an ICMP header, and addresses the frame to where it came from.
#[inline(always)]
fn turn_around<const IP: usize, const ALL: usize>(
    frame: Frame,
    ether_type: u16,
) -> Option<Bytes<ALL>> {
    let old = frame.head::<{ ETHERNET + QUOTE }>()?;
    let (to, from) = (old.get::<0, u64>(), old.get::<6, u64>());
    if !may_send_icmp() {
        return None;
    }
    frame.truncate(ETHERNET + QUOTE)?;
    frame.grow_head(IP + 8)?;
    let out = frame.head::<ALL>()?;
    // Each write runs two bytes over, into what the next one replaces.
    out.set::<0, _>(from);
    out.set::<6, _>(to);
    out.set::<12, _>(ether_type);
    Some(out)
}

#[inline(always)]
fn write_icmp(icmp: Bytes<ICMP>, [kind, code]: [u8; 2], mtu: u16, pseudo_header: Sum) {
    icmp.set::<0, _>(u32::from_le_bytes([kind, code, 0, 0]));
    icmp.set::<4, _>(u32::from(mtu).to_be());
    icmp.set::<2, _>(icmp.words().fold(pseudo_header, Sum::with).checksum());
}
