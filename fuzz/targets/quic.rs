//! A connection ID is found where quinn finds it.
#![no_main]

use std::io::Cursor;

use lb_common::quic::{Destination, LONGEST_ID};
use quinn_proto::{FixedLengthConnectionIdParser, LongType, ProtectedHeader};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some(([id_length, beyond], payload)) = bytes.split_first_chunk() else { return };
    let id_length = usize::from(*id_length) % LONGEST_ID + 1;
    let read = |wire: &[u8]| Destination::read(wire, 0, payload.len() as u32, id_length as u32);
    let ours = read(payload);
    assert_eq!(read(&[payload, &[*beyond; 32]].concat()), ours, "it has read Ethernet's padding");

    let parser = FixedLengthConnectionIdParser::new(1 + id_length);
    let Ok(header) = ProtectedHeader::decode(&mut Cursor::new(payload.into()), &parser, &[1], true)
    else {
        return;
    };
    let id = header.dst_cid();
    let is_routable = id.len() > id_length && id[0] >> 5 != 0b111;
    let Some(Destination { start, may_be_random }) = ours else {
        return assert!(!is_routable || payload.len() < 22, "it has missed {id}");
    };
    assert!(is_routable);
    assert_eq!(bytemuck::bytes_of(&start)[..=id_length], id[..=id_length]);
    let is_the_servers = matches!(
        header,
        ProtectedHeader::Short { .. } | ProtectedHeader::Long { ty: LongType::Handshake, .. }
    );
    assert_eq!(may_be_random, !is_the_servers);
});
