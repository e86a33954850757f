//! Gives a plain frame the shapes that IP allows, and takes fragments back together. It shares no
//! code with Turnout.

use anyhow::{Result, ensure};
use etherparse::{
    Ethernet2Header, IpFragOffset, IpNumber, IpSlice, Ipv4Header, Ipv6FragmentHeader, Ipv6Header,
    Ipv6RawExtHeader, defrag::IpDefragBuf,
};

use super::wrapping::{with_class, with_ipv4_header};

pub const ETHERNET: usize = Ethernet2Header::LEN;

pub const HOP_BY_HOP: IpNumber = IpNumber::IPV6_HEADER_HOP_BY_HOP;
pub const ROUTING: IpNumber = IpNumber::IPV6_ROUTE_HEADER;
pub const DESTINATION: IpNumber = IpNumber::IPV6_DESTINATION_OPTIONS;

fn is_ipv4(frame: &[u8]) -> bool {
    frame[ETHERNET] >> 4 == 4
}

pub fn edit_ipv4(frame: &[u8], edit: impl FnOnce(&mut Ipv4Header)) -> Result<Vec<u8>> {
    let packet = with_ipv4_header(&frame[ETHERNET..], |header| {
        edit(header);
        Ok(())
    })?;
    Ok([&frame[..ETHERNET], &packet].concat())
}

/// With this DSCP and ECN.
pub fn classed(frame: &[u8], class: u8) -> Result<Vec<u8>> {
    Ok([&frame[..ETHERNET], &with_class(frame[ETHERNET..].to_vec(), class)?].concat())
}

pub fn class_of(ip: &IpSlice) -> u8 {
    match ip {
        IpSlice::Ipv4(ip) => ip.header().slice()[1],
        IpSlice::Ipv6(ip) => ip.header().traffic_class(),
    }
}

/// With `length` bytes of IPv4 options or of a hop-by-hop header, which ask for nothing.
pub fn with_options(frame: &[u8], length: usize) -> Result<Vec<u8>> {
    if !is_ipv4(frame) {
        return with_extension(frame, HOP_BY_HOP, length);
    }
    let options = vec![1; length][..].try_into()?;
    edit_ipv4(frame, |header| header.options = options)
}

/// With a further extension header before all others. It is zeros after its length.
pub fn with_extension(frame: &[u8], kind: IpNumber, length: usize) -> Result<Vec<u8>> {
    let (header, payload) = Ipv6Header::from_slice(&frame[ETHERNET..])?;
    let mut extension = vec![0; length];
    extension[..2].copy_from_slice(&[header.next_header.0, (length / 8 - 1).try_into()?]);
    repacked(frame, kind, &[&extension, payload].concat())
}

/// With other contents after its first IP header.
fn repacked(frame: &[u8], protocol: IpNumber, payload: &[u8]) -> Result<Vec<u8>> {
    let (ethernet, packet) = frame.split_at(ETHERNET);
    if is_ipv4(frame) {
        let header = Ipv4Header::from_slice(packet)?.0.to_bytes();
        return edit_ipv4(&[ethernet, &header, payload].concat(), |ip| ip.protocol = protocol);
    }
    let mut header = Ipv6Header { next_header: protocol, ..Ipv6Header::from_slice(packet)?.0 };
    header.set_payload_length(payload.len())?;
    Ok([ethernet, &header.to_bytes(), payload].concat())
}

/// In order. All that follows the first IP header is split, into `size` bytes each.
pub fn fragments(frame: &[u8], id: u16, size: usize) -> Result<Vec<Vec<u8>>> {
    let (protocol, payload) = match is_ipv4(frame) {
        true => Ipv4Header::from_slice(&frame[ETHERNET..]).map(|(ip, rest)| (ip.protocol, rest))?,
        false => Ipv6Header::from_slice(&frame[ETHERNET..]).map(|(ip, it)| (ip.next_header, it))?,
    };
    let fragment = |(part, start): (&[u8], usize)| {
        let offset = IpFragOffset::try_new((start / 8).try_into()?)?;
        let has_more = start + part.len() < payload.len();
        if !is_ipv4(frame) {
            let header = Ipv6FragmentHeader::new(protocol, offset, has_more, id.into()).to_bytes();
            return repacked(frame, IpNumber::IPV6_FRAGMENTATION_HEADER, &[&header, part].concat());
        }
        edit_ipv4(&repacked(frame, protocol, part)?, |ip| {
            (ip.identification, ip.fragment_offset) = (id, offset);
            (ip.dont_fragment, ip.more_fragments) = (false, has_more);
        })
    };
    payload.chunks(size).zip((0..).step_by(size)).map(fragment).collect()
}

/// The frames must be one whole packet, or exactly its fragments.
pub fn reassembled(frames: &[Vec<u8>]) -> Result<Vec<u8>> {
    if let [whole] = frames {
        return Ok(whole.clone());
    }
    let (first, _) = as_fragment(&frames[0])?;
    let mut whole = IpDefragBuf::new(first.next_header, Vec::new(), Vec::new());
    for frame in frames {
        let (place, part) = as_fragment(frame)?;
        ensure!(!whole.is_complete(), "a fragment is left over");
        ensure!(place.identification == first.identification, "the IDs differ");
        whole.add(place.fragment_offset, place.more_fragments, part)?;
    }
    ensure!(whole.is_complete(), "the fragments make no packet");
    let frame = repacked(&frames[0], first.next_header, whole.data())?;
    if !is_ipv4(&frame) {
        return Ok(frame);
    }
    edit_ipv4(&frame, |ip| (ip.more_fragments, ip.fragment_offset) = (false, IpFragOffset::ZERO))
}

/// Its place, as IPv6 would put it, and its bytes. etherparse's own reading would look for further
/// headers in a later fragment.
fn as_fragment(frame: &[u8]) -> Result<(Ipv6FragmentHeader, &[u8])> {
    if is_ipv4(frame) {
        let (ip, rest) = Ipv4Header::from_slice(&frame[ETHERNET..])?;
        ensure!(ip.header_checksum == ip.calc_header_checksum(), "bad sum: {ip:?}");
        let id = ip.identification.into();
        let place = Ipv6FragmentHeader::new(ip.protocol, ip.fragment_offset, ip.more_fragments, id);
        return Ok((place, &rest[..ip.payload_len()?.into()]));
    }
    let (ip, rest) = Ipv6Header::from_slice(&frame[ETHERNET..])?;
    let mut rest = &rest[..ip.payload_length.into()];
    if ip.next_header == HOP_BY_HOP {
        rest = Ipv6RawExtHeader::from_slice(rest)?.1;
    }
    Ok(Ipv6FragmentHeader::from_slice(rest)?)
}

/// Bytes that would show any that went missing or changed places.
pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}
