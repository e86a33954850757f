//! Releases run side by side, so the bytes of each message are pinned to the protocol's version.

use std::fmt::Debug;

use lb_core::{
    config::{Endpoint, Listen, Protocol},
    sync::{Occasion, wire::*},
};

#[track_caller]
fn assert_bytes<T: Wire + PartialEq + Debug>(message: T, expected: &str) {
    assert_eq!(PROTOCOL, b"turnout-sync/1");
    let bytes = message.encode();
    let hex: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    assert_eq!(hex, expected.replace(' ', ""));
    assert_eq!(T::decode(&bytes).unwrap(), message);
    assert!((0..bytes.len()).all(|length| T::decode(&bytes[..length]).is_err()));
    assert!(T::decode(&[&bytes[..], &[0]].concat()).is_err());
}

#[test]
fn requests() {
    let listen = Some(([10, 0, 0, 2], 300).into());
    assert_bytes(Request::Hello { id: 9, listen }, "00 09 01 00 0a000002 ac02");
    assert_bytes(Request::Pulse, "01");
    assert_bytes(Request::Copy, "02");
    assert_bytes(Request::Keepers { lane: 7 }, "03 07");
}

#[test]
fn reports() {
    let endpoint = Endpoint { address: [10, 0, 0, 1].into(), port: Some(81) };
    let service = ServiceReport {
        name: "w".into(),
        listen: Listen {
            address: [192, 0, 2, 1].into(),
            protocol: Protocol::Udp,
            first_port: 53,
            last_port: 54,
        },
        is_nat: true,
        backends: vec![
            None,
            Some(BackendReport {
                endpoint,
                name: "b".into(),
                is_in_use: true,
                is_cut: [false, true],
                leaving: Some(Millis(4)),
            }),
        ],
        lanes: vec![LaneReport {
            id: 7,
            kind: LaneKind::Translated(Protocol::Tcp),
            life: 8,
            shape: 9,
            coverage: Coverage::All,
            keepers: 10,
            moves: vec![(Millis(11), vec![12])],
        }],
    };
    let flow = Tuple::V4([1, 2, 3, 4], [5, 6, 7, 8], [0, 9, 0, 80]);
    let tracked = vec![TrackedFlow { lane: 7, backend: 1, flow, progress: 5, silence: 6 }];
    let translated = vec![TranslatedFlow {
        lane: 7,
        backend: 1,
        outside: flow,
        inside: Tuple::V6([1; 16], [2; 16], [3; 4]),
        flags: 6,
        is_linked: true,
        shift: 2,
        handshake: 3,
        sequence: 4,
        silence: 5,
    }];
    let (v4, v6) = (
        "00 01020304 05060708 00090050",
        format!("01 {} {} 03030303", "01".repeat(16), "02".repeat(16)),
    );
    for (report, expected) in [
        (Report::Pulse { id: 9, is_newcomer: true }, "00 09 01"),
        (
            Report::Service(service.into()),
            "01 0177 00c0000201 01 35 36 01  02 00 01 000a000001 0151 0162 01 0001 0104  \
             01 07 0100 08 09 02 0a 01 0b 010c",
        ),
        (Report::Gone { service: "w".into() }, "02 0177"),
        (Report::Keepers { lane: 7, slots: vec![1, 300] }, "03 07 02 01 ac02"),
        (
            Report::Flows { occasion: Occasion::Copy, tracked, translated },
            &format!("04 01  01 07 01 {v4} 05 06  01 07 01 {v4} {v6} 06 01 02 03 04 05"),
        ),
        (Report::Failures { lane: 7, slots: vec![(1, Millis(2))] }, "05 07 01 01 02"),
        (Report::Busy(vec![("w".into(), endpoint)]), "06 01 0177 000a000001 0151"),
        (Report::CopyEnd, "07"),
    ] {
        assert_bytes(Message { sent: Millis(127), report }, &format!("7f {expected}"));
    }
}

#[test]
fn flags() {
    use lb_common::{
        flow::Segment,
        image::Number,
        nat::State,
        tracking::{Entry, Stamp},
    };
    let progress = |segment| Entry::new(0, Number(1), 0, segment, Stamp::at(0, 0)).progress();
    assert_eq!([Segment::Syn, Segment::Close, Segment::Data].map(progress), [5, 6, 0]);
    let state = |flags| State::EMPTY.with_portable(flags);
    assert!(state(2).is_syn_acked() && state(6).is_open() && state(14).has_client_fin());
    assert!([24, 32, 64].into_iter().all(|flags| state(flags).is_over()));
}
