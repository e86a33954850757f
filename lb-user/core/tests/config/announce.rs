use std::time::Duration;

use lb_core::config::{Announce, WhenDown, parse};

use crate::{assert_refused, file_with};

#[test]
fn a_table_is_all_that_it_needs() {
    let config = parse("interface = 'eth0'\n[announce]\ntable = 70000").unwrap();
    assert_eq!(config.announce, Some(Announce { table: 70_000, linger: Duration::from_secs(2) }));
}

#[test]
fn mistakes_are_named() {
    for (keys, line, expected) in [
        ("", 2, "[announce] has no table"),
        ("table = 0", 3, "from 1 to 4294967295"),
        ("table = 'bgp'", 3, "whole number"),
        ("table = 255", 3, "this host's own addresses"),
        ("tabel = 100", 3, "did you mean \"table\""),
        ("table = 100\nlinger = 2", 4, "a duration in quotes"),
        ("table = 100\nclaim = false", 4, "move it up"),
    ] {
        let text = format!("interface = 'eth0'\n[announce]\n{keys}");
        assert_refused(parse(&text), &format!("turnout.toml:{line}"), expected);
    }
    assert_refused(parse("interface = 'eth0'\nannounce = 100"), "turnout.toml:2", "table = 100");
}

#[test]
fn withdrawing_needs_routes_and_leaves_packets_to_the_default() {
    let withdraws = "when_down = 'Withdraw'";
    assert_refused(parse(&file_with(withdraws)), "turnout.toml:3", "add [announce]");
    for (scheduler, expected) in [("maglev", WhenDown::Spread), ("failover", WhenDown::Reject)] {
        let text = file_with(&format!("{withdraws}\nscheduler = '{scheduler}'"));
        let service = &parse(&(text + "[announce]\ntable = 1")).unwrap().services[0];
        assert_eq!((service.when_down, service.withdraws.is_some()), (expected, true));
    }
}
