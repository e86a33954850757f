use lb_core::config::{Forward, Track};

use crate::{refusals::assert_lines_refused, service_with};

#[test]
fn nat_tracks_every_flow() {
    for (written, forward) in [("Full-NAT", Forward::FullNat), ("dnat", Forward::Dnat)] {
        let service = service_with(&format!("forward = '{written}'"));
        assert_eq!((service.forward, service.track), (forward, Track::Always));
    }
}

#[test]
fn backends_are_named_by_address_and_port() {
    let service = service_with(
        "forward = 'full-nat'\nbackends = ['10.0.0.1', '10.0.0.1 : 81', '[2001:DB8::1]:82', \
         { address = '10.0.0.1:83', name = 'api' }]",
    );
    let backends: Vec<_> = service.backends.iter().map(|it| (&*it.name, it.port)).collect();
    assert_eq!(
        backends,
        [
            ("10.0.0.1", None),
            ("10.0.0.1:81", Some(81)),
            ("[2001:db8::1]:82", Some(82)),
            ("api", Some(83))
        ]
    );
}

#[test]
fn a_check_without_a_port_goes_to_the_backends() {
    for (keys, expected) in [
        ("backends = ['10.0.0.1:81', '10.0.0.2']", [81, 80]),
        ("backends = ['10.0.0.1:81', '10.0.0.2']\ncheck = 'http'", [81, 80]),
        ("backends = ['10.0.0.1:81', '10.0.0.2']\ncheck = { type = 'tcp', port = 80 }", [80, 80]),
        ("backends = ['10.0.0.1:81', '10.0.0.1:82']\nlisten = '192.0.2.1:*/udp'", [81, 82]),
        (
            "backends = ['10.0.0.1:81', '10.0.0.1:82']\nlisten = '192.0.2.1:*'\ncheck = 'http'",
            [81, 82],
        ),
    ] {
        let service = service_with(&format!("forward = 'dnat'\n{keys}"));
        let ports = service
            .backends
            .iter()
            .map(|backend| service.checks[0].for_port(backend.port).kind.socket().unwrap().1);
        assert_eq!(ports.collect::<Vec<_>>(), expected, "{keys}");
    }
}

#[test]
fn refusals() {
    assert_lines_refused(&[
        ("backends = '10.0.0.1:0'\nforward = 'dnat'", "from 1 to 65535"),
        ("backends = '10.0.0.1:80-90'\nforward = 'dnat'", "has an invalid port"),
        ("backends = '192.0.2.10:8080'\nforward = 'full-nat'", "must be on another host"),
        ("backends = '0.0.0.0:80'\nforward = 'full-nat'", "is the wildcard address"),
        ("backends = ['10.0.0.1:81', '10.0.0.1:081']\nforward = 'dnat'", "10.0.0.1:81 is already"),
        ("backends = '2001:db8::1'\nforward = 'dnat'", "write forward = \"full-nat\""),
        ("track = 'on-change'\nforward = 'full-nat'", "records every flow"),
        ("source = '10.0.0.2'\nforward = 'dnat'", "keeps the client's address"),
        (
            "listen = '192.0.2.1:*'\nforward = 'dnat'\nbackends = ['10.0.0.1:81', '10.0.0.2']",
            "no port to try",
        ),
    ]);
}
