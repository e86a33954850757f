//! Headers read as etherparse reads them, and the pieces of a split packet make it up again.
#![no_main]

use etherparse::{IpSlice, Ipv4Header, SlicedPacket, TransportSlice};
use lb_common::{
    flow::{Family, Ports},
    headers::{ETHERNET, Headers},
};
use lb_core::slow::{quoted_destination, split};

const IP: usize = ETHERNET as usize;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(([room, filling], packet)) = bytes.split_first_chunk() else { return };
    let family = if packet.first() >= Some(&0x50) { Family::V6 } else { Family::V4 };
    // So that a short input makes a long packet.
    let filling = Vec::from_iter((0..=u8::MAX).cycle().take(usize::from(*filling) * 37));
    let frame = [&[0; 12][..], &family.ether_type().to_le_bytes(), packet, &filling].concat();
    quoted_destination(&frame);
    let Ok(headers) = Headers::of(&frame[..], ETHERNET, family) else { return };
    compare(headers, &frame);
    let room = 256 + u32::from(*room) * 5;
    if let Some(pieces) = split(&frame, room, 7) {
        check_pieces(&headers, &frame, room, &pieces);
    }
});

fn compare(mut ours: Headers, frame: &[u8]) {
    let Ok(ip) = IpSlice::from_slice(&frame[IP..]) else { return };
    let addresses = [ours.flow.client, ours.flow.service].map(|it| it.to_ip(ours.flow.family));
    assert_eq!(addresses, [ip.source_addr(), ip.destination_addr()]);
    if ours.piece.is_later() {
        return assert_eq!(ours.flow.ports, Ports(0));
    }
    // etherparse steps over IPsec's AH too, and takes a length of 0 for "all there is".
    if !ours.has_ports() || ours.payload_length() == 0 {
        return;
    }
    let payload = ip.payload();
    assert_eq!(ours.protocol, payload.ip_number.0);
    assert_eq!(ours.piece.is_fragment(), payload.fragmented);
    assert_eq!(ours.payload_length() as usize, payload.payload.len());
    assert_eq!(ours.flow.ports.0.to_le_bytes(), payload.payload[..4]);

    let is_whole = ours.read_transport(frame).is_some();
    match SlicedPacket::from_ethernet(frame).map(|sliced| sliced.transport) {
        Ok(Some(TransportSlice::Tcp(tcp))) => {
            assert!(is_whole);
            assert_eq!(ours.options_length as usize, tcp.options().len());
            let numbers = (ours.tcp.sequence, ours.tcp.acknowledged);
            assert_eq!(numbers, (tcp.sequence_number(), tcp.acknowledgment_number()));
            let taken = tcp.payload().len() as u32 + u32::from(tcp.syn()) + u32::from(tcp.fin());
            assert_eq!(ours.tcp.end, ours.tcp.sequence.wrapping_add(taken));
        }
        Ok(Some(_)) => assert!(is_whole),
        Ok(None) => {}
        // UDP's own length is left to the backend.
        Err(_) => assert!(!is_whole || ours.protocol == etherparse::ip_number::UDP.0),
    }
}

/// What a fragment's offset counts.
fn fragmentable<'a>(headers: &Headers, frame: &'a [u8]) -> &'a [u8] {
    let start =
        if headers.fragment_end == 0 { headers.header_length } else { headers.fragment_end };
    &frame[IP..][start as usize..headers.length as usize]
}

fn check_pieces(whole: &Headers, frame: &[u8], room: u32, pieces: &[Vec<u8>]) {
    let (mut joined, mut ids) = (Vec::new(), Vec::new());
    for (index, piece) in pieces.iter().enumerate() {
        let headers = Headers::of(&piece[..], ETHERNET, whole.flow.family).unwrap();
        assert_eq!(IP + headers.length as usize, piece.len());
        assert!(headers.length <= whole.split_header_length_as(whole.flow.family) + room);
        assert_eq!(headers.piece.offset(), whole.piece.offset() + joined.len() as u32);
        assert_eq!(headers.piece.has_more(), whole.piece.has_more() || index + 1 < pieces.len());
        if let Ok((ip, _)) = Ipv4Header::from_slice(&piece[IP..]) {
            assert!(!ip.dont_fragment && ip.header_checksum == ip.calc_header_checksum());
        }
        joined.extend_from_slice(fragmentable(&headers, piece));
        ids.push(headers.piece.id);
    }
    assert_eq!(joined, fragmentable(whole, frame));
    assert!(
        ids.iter().all(|id| *id == if whole.piece.is_fragment() { whole.piece.id } else { ids[0] })
    );
}
