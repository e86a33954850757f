use std::net::Ipv4Addr;

use lb_core::config::parse;

use crate::assert_refused;

/// Services of five lines each, with these numbers of listens and backends.
fn file(table_size: u32, shapes: impl IntoIterator<Item = (usize, u32)>) -> String {
    let mut text = "interface = 'eth0'\n".to_owned();
    for (index, (listens, backends)) in (0..).zip(shapes) {
        let address = Ipv4Addr::from(0xc612_0000 + index);
        let listens: Vec<_> = (1..=listens).map(|port| format!("{address}:{port}")).collect();
        let backends: Vec<_> =
            (0..backends).map(|n| Ipv4Addr::from(0x0a00_0001 + n).to_string()).collect();
        text += &format!(
            "[service.s{index}]\nlisten = {listens:?}\nforward = 'l2'\nbackends = {backends:?}\n\
             table_size = {table_size}\n"
        );
    }
    text
}

#[test]
fn a_file_at_the_limits_is_read() {
    let shapes = (0..4096).map(|index| (4, if index == 0 { 15 } else { 16 }));
    let services = parse(&file(65_537, shapes)).unwrap().services;
    assert_eq!(services.len(), 4096);
    assert_eq!(services.iter().map(|it| it.listens.len()).sum::<usize>(), 16_384);
    assert_eq!(services.iter().map(|it| it.backends.len()).sum::<usize>(), 65_535);
}

#[test]
fn one_more_is_refused() {
    for (text, line, expected) in [
        (file(7, vec![(1, 1); 4097]), 2 + 5 * 4096, "limit of 4096 services"),
        (file(7, [(16_384, 1), (1, 1)]), 7, "limit of 16384 listen entries"),
        (file(65_537, [(1, 4097)]), 5, "limit of 4096 backends in a service"),
        (file(65_537, [(1, 4096); 16]), 2 + 5 * 15, "limit of 65535 backends"),
        (file(1_048_573, [(1, 1); 287]), 2 + 5 * 286, "limit of 300000000 slots"),
    ] {
        assert_refused(parse(&text), &format!("turnout.toml:{line}"), expected);
    }
}
