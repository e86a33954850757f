use std::time::Duration;

use lb_core::config::{
    Check, CheckKind, Forward, HttpCheck, IdleTimeout, Seed, Track, XdpMode, parse, parse_duration,
};

use crate::{file_with, service_with};

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[test]
fn defaults() {
    let config = parse(&file_with("")).unwrap();
    assert_eq!((config.xdp, config.seed), (XdpMode::Auto, Seed::DEFAULT));
    assert_eq!(config.max_flows, 2_000_000);
    let service = &config.services[0];
    assert_eq!((service.table_size, service.track), (65_537, Track::OnChange));
    assert_eq!(service.idle_timeout, IdleTimeout { tcp: seconds(900), udp: seconds(30) });
    assert_eq!((service.drain_timeout, service.down_grace), (seconds(3600), seconds(10)));
    assert!(service.sources.is_empty());
    let kind = CheckKind::Tcp { port: 80 };
    let (interval, timeout) = (seconds(1), seconds(1));
    let check = Check { kind, interval, timeout, rise: 2, fall: 3, follows_backend_port: false };
    assert_eq!(*service.checks, [check]);
}

#[test]
fn top_level_keys_need_no_service() {
    let config = parse("interface = [' eth0', 'bond0.7']\nxdp = 'Native '\nmax_flows = 8").unwrap();
    let interfaces: Vec<_> = config.interfaces.iter().map(|name| &name.value).collect();
    assert_eq!(interfaces, ["eth0", "bond0.7"]);
    assert_eq!((config.xdp, config.max_flows, config.services.len()), (XdpMode::Native, 8, 0));
}

#[test]
fn service_keys() {
    let service = service_with(
        "forward = 'IPIP'\ntrack = 'Always'\ntable_size = 1_048_573\ndrain_timeout = '365d'\n\
         down_grace = '0s'\nsource = ['10.1.0.0 / 24', '2001:db8::1']",
    );
    assert_eq!((service.forward, service.track), (Forward::Ipip, Track::Always));
    assert_eq!(service.table_size, 1_048_573);
    assert_eq!((service.drain_timeout, service.down_grace), (seconds(365 * 86_400), seconds(0)));
    assert_eq!(service.sources, ["10.1.0.0/24", "2001:db8::1/128"].map(|it| it.parse().unwrap()));
}

#[test]
fn idle_timeouts() {
    for (written, tcp, udp) in
        [("'2m'", 120, 120), ("{ udp = '0s' }", 900, 0), ("{ tcp = '7d' }", 604_800, 30)]
    {
        let expected = IdleTimeout { tcp: seconds(tcp), udp: seconds(udp) };
        assert_eq!(service_with(&format!("idle_timeout = {written}")).idle_timeout, expected);
    }
}

#[test]
fn listens() {
    for (written, canonical) in [
        ("192.0.2.10:80/TCP", "192.0.2.10:80"),
        ("[2001:DB8:0::10]:53/udp", "[2001:db8::10]:53/udp"),
        (" 192.0.2.10 : 8000 - 8100 / Udp ", "192.0.2.10:8000-8100/udp"),
        ("[ 2001:db8::10 ] :*", "[2001:db8::10]:*"),
    ] {
        let service = service_with(&format!("listen = '{written}'\ncheck = 'none'"));
        assert_eq!(service.listens[0].to_string(), canonical);
    }
}

#[test]
fn neighbouring_listens_do_not_overlap() {
    let listens = "['192.0.2.1:1-79', '192.0.2.1:80', '192.0.2.1:80/udp', '192.0.2.2:80']";
    assert_eq!(service_with(&format!("listen = {listens}")).listens.len(), 4);
}

#[test]
fn backends_keep_their_order_and_lines() {
    let head = "interface = 'eth0'\n[service.web]\nlisten = '192.0.2.10:80'\nforward = 'l2'\n";
    for (written, expected) in [
        (
            "backends = [\n'[2001:DB8::2]',\n{ address = ' 10.0.0.1', name = 'é ', weight = 0 }]",
            [("2001:db8::2", "2001:db8::2", 1, 6), ("é", "10.0.0.1", 0, 7)],
        ),
        (
            "[[service.web.backends]]\naddress = '10.0.0.2'\nweight = 65535\n\
             [[service.web.backends]]\naddress = '10.0.0.1'\nweight = '3'",
            [("10.0.0.2", "10.0.0.2", 65_535, 5), ("10.0.0.1", "10.0.0.1", 3, 8)],
        ),
    ] {
        let config = parse(&format!("{head}{written}")).unwrap();
        let backends = config.services[0].backends.iter();
        let got: Vec<_> =
            backends.map(|b| (&*b.name, b.address, b.weight, b.location.line)).collect();
        assert_eq!(
            got,
            expected.map(|(name, ip, weight, line)| (name, ip.parse().unwrap(), weight, line))
        );
    }
}

#[test]
fn backends_of_weight_zero_need_no_slots() {
    let backends = [1, 2, 3].map(|n| format!("{{ address = '10.0.0.{n}', weight = 0 }}")).join(",");
    let service = service_with(&format!("table_size = 2\nbackends = [{backends}]"));
    assert_eq!((service.table_size, service.backends.len()), (2, 3));
}

#[test]
fn check_types_and_ports() {
    use CheckKind::{Ping, Tcp, Udp};
    for (keys, expected) in [
        ("listen = '192.0.2.1:53/udp'", vec![Udp { port: 53 }, Ping]),
        ("listen = ['192.0.2.1:53/udp', '192.0.2.1:90-99']", vec![Tcp { port: 90 }]),
        ("check = 'NONE'", vec![]),
        ("check = ['ping', { type = 'UDP', port = 7 }]", vec![Ping, Udp { port: 7 }]),
        ("listen = '192.0.2.1:*'\ncheck = { type = 'tcp', port = 22 }", vec![Tcp { port: 22 }]),
    ] {
        let kinds: Vec<_> = service_with(keys).checks.iter().map(|it| it.kind.clone()).collect();
        assert_eq!(kinds, expected, "{keys}");
    }
}

#[test]
fn http_checks() {
    let default = HttpCheck {
        port: 80,
        path: "/".into(),
        host: "192.0.2.10:80".into(),
        status: vec![200..=399],
        contains: None,
        load_header: "Turnout-Load".into(),
        tls: None,
        asks_role: false,
    };
    assert_eq!(service_with("check = 'http'").checks[0].kind, CheckKind::Http(default));

    let service = service_with(
        "check = { type = 'http', port = 81, path = '/up?a=1', host = 'example.com', \
         status = [204, '300 - 302'], contains = ' ok', interval = '250ms', timeout = '2s', \
         rise = 1, fall = 5 }",
    );
    let kind = CheckKind::Http(HttpCheck {
        port: 81,
        path: "/up?a=1".into(),
        host: "example.com".into(),
        status: vec![204..=204, 300..=302],
        contains: Some(" ok".into()),
        load_header: "Turnout-Load".into(),
        tls: None,
        asks_role: false,
    });
    let interval = Duration::from_millis(250);
    let timeout = seconds(2);
    let check = Check { kind, interval, timeout, rise: 1, fall: 5, follows_backend_port: false };
    assert_eq!(*service.checks, [check]);
}

#[test]
fn durations() {
    for (text, millis) in [
        ("500ms", Some(500)),
        (" 1h 15m ", Some(4_500_000)),
        ("5M", Some(300_000)),
        ("1.5 s", Some(1_500)),
        ("30", None),
        ("1 5s", None),
        ("-1s", None),
        ("", None),
        ("18446744073709551615s 1000000000ns", None),
    ] {
        assert_eq!(parse_duration(text).ok(), millis.map(Duration::from_millis), "{text}");
    }
}
