//! Splits a packet, or a fragment, into smaller fragments.
//!
//! The packet itself is split and not its tunnel, so that a backend can unwrap each piece by
//! itself. That goes for IPv6 too, which RFC 8200 leaves to the sender: to the receiver it is
//! all the same.

use lb_common::{
    checksum::Sum,
    flow::Family,
    headers::{ETHERNET, Headers, Piece, extension},
};

use super::headers;

/// Smaller pieces would make too many of one packet. No IPv4 path with the customary least MTU
/// of 576 needs them.
const LEAST_ROOM: u32 = 256;

/// The frames of the pieces, in order, each with at most `room` bytes after its IP headers. An
/// IPv6 packet that was whole takes `new_id`.
pub fn split(frame: &[u8], room: u32, new_id: u32) -> Option<Vec<Vec<u8>>> {
    let packet = headers(frame).filter(|_| room >= LEAST_ROOM)?;
    // What each piece repeats ends with the fragment header, if there is one.
    let repeated =
        if packet.fragment_end == 0 { packet.header_length } else { packet.fragment_end };
    let frame = frame.get(..(ETHERNET + packet.length) as usize)?;
    let (head, payload) = frame.split_at((ETHERNET + repeated) as usize);
    let is_new = packet.flow.family == Family::V6 && !packet.piece.is_fragment();
    let id = if is_new { new_id } else { packet.piece.id };

    // The first piece must hold any headers after those (RFC 7112).
    let step = (room + packet.header_length - repeated) as usize & !7;
    let start = packet.piece.offset() as usize;
    let end = start + payload.len();
    let pieces = payload.chunks(step).zip((start..).step_by(step)).map(|(part, offset)| {
        let has_more = packet.piece.has_more() || offset + part.len() < end;
        let (piece, mut frame) = (Piece::new(id, offset as u32, has_more), head.to_vec());
        match packet.flow.family {
            Family::V4 => describe_in_ipv4(&mut frame[ETHERNET as usize..], piece, part.len()),
            Family::V6 => describe_in_ipv6(&mut frame, &packet, piece, part.len()),
        }
        frame.extend(part);
        frame
    });
    let pieces = (end <= u16::MAX.into()).then(|| Vec::from_iter(pieces))?;
    // A fragment header may be one extension header too many.
    headers(pieces.first()?).map(|_| pieces)
}

/// RFC 791, 3.2.
fn describe_in_ipv4(header: &mut [u8], piece: Piece, payload: usize) {
    if piece.is_later() {
        blank_uncopied(&mut header[20..]);
    }
    let length = (header.len() + payload) as u16;
    header[2..4].copy_from_slice(&length.to_be_bytes());
    header[4..8].copy_from_slice(&piece.ipv4_word(false).to_le_bytes());
    header[10..12].fill(0);
    let words = header.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
    let checksum = words.fold(Sum::default(), Sum::with).checksum();
    header[10..12].copy_from_slice(&checksum.to_le_bytes());
}

/// Some options belong in the first fragment alone.
fn blank_uncopied(mut options: &mut [u8]) {
    const END: u8 = 0;
    const NOP: u8 = 1;
    const COPIED: u8 = 0x80;
    while let [kind, length, ..] = *options {
        let length = if kind == NOP { 1 } else { usize::from(length).clamp(2, options.len()) };
        let (option, rest) = options.split_at_mut(length);
        match kind {
            END => return,
            _ if kind & COPIED == 0 => option.fill(NOP),
            _ => {}
        }
        options = rest;
    }
}

/// RFC 8200, 4.5.
fn describe_in_ipv6(frame: &mut Vec<u8>, packet: &Headers, piece: Piece, payload: usize) {
    let ip = ETHERNET as usize;
    let next = if packet.fragment_end == 0 {
        std::mem::replace(&mut frame[ip + packet.protocol_at as usize], extension::FRAGMENT)
    } else {
        frame.split_off(frame.len() - extension::FRAGMENT_LENGTH as usize)[0]
    };
    frame.extend(bytemuck::bytes_of(&piece.ipv6_header(next)));
    let length = (frame.len() - ip - 40 + payload) as u16;
    frame[ip + 4..ip + 6].copy_from_slice(&length.to_be_bytes());
}

#[cfg(test)]
mod tests {
    use etherparse::{PacketBuilder, SlicedPacket, defrag::IpDefragPool};

    use super::*;

    #[test]
    fn pieces_of_pieces_come_together_in_any_order() {
        let mut random = fastrand::Rng::with_seed(5);
        for round in 0..200 {
            let ethernet = PacketBuilder::ethernet2([2; 6], [4; 6]);
            let (ip, header) = match random.bool() {
                true => (ethernet.ipv4([10, 0, 0, 1], [10, 0, 0, 2], 9), 20),
                false => (ethernet.ipv6([1; 16], [2; 16], 9), 40),
            };
            let payload: Vec<_> = (0..random.usize(1500..9000)).map(|_| random.u8(..)).collect();
            let mut frame = Vec::new();
            ip.udp(1, 2).write(&mut frame, &payload).unwrap();

            let room = random.u32(LEAST_ROOM..1000);
            let large = split(&frame, 1400, round).unwrap();
            let mut pieces: Vec<_> =
                large.iter().flat_map(|f| split(f, room, 0).unwrap()).collect();
            random.shuffle(&mut pieces);
            let mut pool = IpDefragPool::<(), ()>::new();
            let mut wholes = pieces.iter().filter_map(|piece| {
                assert!(headers(piece).unwrap().payload_length() <= room);
                let piece = SlicedPacket::from_ethernet(piece).unwrap();
                pool.process_sliced_packet(&piece, (), ()).unwrap()
            });
            assert_eq!(wholes.next().unwrap().payload, frame[14 + header..], "round {round}");
            assert!(wholes.next().is_none());
        }
    }

    #[test]
    fn headers_after_a_fragment_header_stay_in_the_first_piece() {
        let (mut rest, mut frame) = (vec![0; 3000], Vec::new());
        rest[0] = extension::DESTINATION;
        // 512 bytes of options, and then UDP.
        rest[8..10].copy_from_slice(&[17, 63]);
        let ip = PacketBuilder::ethernet2([2; 6], [4; 6]).ipv6([1; 16], [2; 16], 9);
        ip.write(&mut frame, extension::FRAGMENT.into(), &rest).unwrap();
        let first = headers(&split(&frame, LEAST_ROOM, 1).unwrap()[0]).unwrap();
        assert_eq!((first.protocol, first.payload_length()), (17, LEAST_ROOM));
    }

    #[test]
    fn later_fragments_keep_only_the_options_that_are_copied() {
        let (record_route, router_alert) = ([7, 7, 4, 0, 0, 0, 0], [0x94, 4, 0, 0]);
        let mut options = [&record_route[..], &[1], &router_alert, &[0, 9, 9, 9]].concat();
        blank_uncopied(&mut options);
        assert_eq!(options, [&[1; 8][..], &router_alert, &[0, 9, 9, 9]].concat());
    }
}
