//! What `explain` says is what the program then does.

use std::collections::BTreeSet;

use serde_json::Value;
use xtask::lab::{Kind, Packet, SERVICE, Transport, frame, wait_until};

use super::{
    every_mode::{TCP_AND_UDP, quiet_lab, services},
    *,
};
use crate::support::{assert_refused, modes::Mode};

const EIGHT: &str = "'10.0.0.11', '10.0.0.12', '10.0.0.13', '10.0.0.14', '10.0.0.15', \
                     '10.0.0.16', '10.0.0.17', '10.0.0.18'";

impl Bench {
    fn explain(&self, packet: &Packet) -> Result<Value> {
        let suffix = if packet.transport == Transport::UDP { "/udp" } else { "" };
        let hex: String = packet.payload.iter().map(|byte| format!("{byte:02x}")).collect();
        self.turnout.json(&format!("explain {} {}{suffix} --hex '{hex}'", packet.from, packet.to))
    }

    /// Sends the packet, and compares where it goes with `fate`.
    fn assert_goes(&self, packet: &Packet, fate: &Value) -> Result<()> {
        let out = self.sent(&packet.frame())?;
        let mac = Vec::from_iter(out[..6].iter().map(|byte| format!("{byte:02x}"))).join(":");
        assert_eq!(fate["next_hop"]["mac"], mac, "{packet:?}: {fate:#}");
        let host = Subnet::NEAR.host(out[5]);
        let name = fate["backend"].as_str().context("no backend")?;
        assert!(name.contains(&host.v4.to_string()) || name.contains(&host.v6.to_string()));
        if let Some(source) = fate["source"].as_str() {
            assert_eq!(Packet::decode(&out)?.from.to_string(), source);
        }
        Ok(())
    }

    /// Returns the explanation.
    fn assert_agrees(&self, packet: &Packet) -> Result<Value> {
        let explained = self.explain(packet)?;
        let other = match packet.transport {
            Transport::Tcp { ack: None, .. } => &explained["if_new"],
            _ => &explained["if_open"],
        };
        self.assert_goes(packet, if other.is_null() { &explained } else { other })?;
        Ok(explained)
    }
}

fn why(explained: &Value) -> &str {
    explained["why"].as_str().unwrap_or_default()
}

fn to_port(transport: Transport, from: u16, to: u16) -> Packet {
    Packet::new(transport, client(Family::V4, from), SERVICE.port(Family::V4, to))
}

#[test]
fn it_agrees_in_every_mode() -> Result<()> {
    let bench = Bench::in_lab(quiet_lab(1500)?, &services(|_| "table_size = 251"), "")?;
    for (mode, port) in Mode::all().zip(2000..) {
        for transport in TCP_AND_UDP {
            let first = Packet::new(transport, client(mode.service, port), mode.listen());
            let explained = bench.assert_agrees(&first)?;
            assert_eq!(
                (&explained["service"], &explained["slot_state"]),
                (&mode.name().into(), &"settled".into())
            );
            assert_eq!(explained["next_hop"]["forward"], mode.forward);
            if mode.is_nat() {
                let again = bench.assert_agrees(&first)?;
                assert!(again["source"].is_string() && why(&again).contains("tracked"), "{again}");
            }
        }
    }
    Ok(())
}

#[test]
fn it_agrees_in_every_slot_state() -> Result<()> {
    let web = |idle: &str| {
        service("web", "'192.0.2.10:80', '192.0.2.10:80/udp'", "l2", "'10.0.0.11', '10.0.0.12'")
            + &format!("table_size = 251\nidle_timeout = '{idle}'")
    };
    let mut bench = Bench::in_lab(quiet_lab(1500)?, &web("1h"), "")?;
    let [syn, udp] = TCP_AND_UDP;
    let is_on_first = |port: &u16| bench.sent(&to_port(syn, *port, 80).frame()).unwrap()[5] == 11;
    let ports: Vec<_> = (2000..).filter(is_on_first).take(4).collect();
    let [new, old, datagram, fresh] = ports[..] else { unreachable!() };
    let data = |port| to_port(syn, port, 80).answer().answer();
    let expect = |bench: &Bench, packet: Packet, state: &str, backend: &str, reason: &str| {
        let explained = bench.assert_agrees(&packet)?;
        assert_eq!([&explained["slot_state"], &explained["backend"]], [state, backend]);
        assert!(why(&explained).contains(reason), "{explained:#}");
        anyhow::Ok(explained)
    };

    bench.turnout.run("drain 10.0.0.11")?;
    for _ in 0..2 {
        let text =
            bench.turnout.run(&format!("explain {} 192.0.2.10:80", client(Family::V4, old)))?;
        assert!(text.contains("moving") && text.contains("if open   10.0.0.11"), "{text}");
    }
    let status = bench.turnout.status()?;
    assert_eq!(status["flow_table"]["entries"], 0, "explaining has recorded a flow");

    expect(&bench, to_port(syn, new, 80), "moving", "10.0.0.12", "new flows")?;
    expect(&bench, data(new), "moving", "10.0.0.12", "tracked")?;
    let unrecorded = expect(&bench, data(old), "moving", "10.0.0.12", "new flows")?;
    assert_eq!(unrecorded["if_open"]["backend"], "10.0.0.11");
    let recorded = expect(&bench, data(old), "moving", "10.0.0.11", "tracked")?;
    assert_eq!(recorded["if_new"]["backend"], "10.0.0.12");
    expect(&bench, to_port(udp, datagram, 80), "moving", "10.0.0.11", "stay behind")?;

    // The slots' clocks run out, but the entries keep the life that they were made with.
    bench.reload(&web("1s"))?;
    wait_until("no slot moves", || Ok(bench.turnout.service("web")?["moving_slots"] == 0))?;
    expect(&bench, to_port(udp, datagram, 80), "held", "10.0.0.11", "tracked")?;
    assert_eq!(bench.assert_agrees(&data(fresh))?["backend"], "10.0.0.12");
    expect(&bench, to_port(syn, old, 80), "held", "10.0.0.11", "tracked").map(drop)
}

#[test]
fn it_follows_schedulers_and_payloads_and_takes_no_turn() -> Result<()> {
    let table = |port: u16, forward, keys: &str| {
        let listen = format!("'192.0.2.10:{port}', '192.0.2.10:{port}/udp'");
        let listen = if port < 10 { &listen } else { listen.split_once(", ").unwrap().1 };
        service(&format!("s{port}"), listen, forward, EIGHT) + keys + "\n"
    };
    let ids = "{ address = '10.0.0.11', id = 1 }, { address = '10.0.0.12', id = 2 }";
    let file = [
        table(1, "ipip", "scheduler = 'round-robin'"),
        table(2, "full-nat", "scheduler = 'round-robin'"),
        table(3, "l2", "scheduler = 'least-conn'"),
        table(4, "l2", "scheduler = 'random'\nsticky = '1h'"),
        table(5, "l2", "hash = 'client'"),
        table(10, "l2", "hash = { until = ':' }"),
        table(11, "dnat", "hash = { until = ':' }"),
        table(12, "l2", "scheduler = 'round-robin'\nidle_timeout = { udp = '0s' }"),
        service("quic", "'192.0.2.10:443/udp'", "l2", ids) + "quic_lb = { id_length = 1 }\n",
        service("idle", "'192.0.2.10:500-600'", "l2", "{ address = '10.0.0.11', weight = 0 }"),
    ];
    let bench = Bench::in_lab(quiet_lab(1500)?, &file.concat(), "")?;
    let [syn, udp] = TCP_AND_UDP;
    for (transport, service) in [(syn, 1), (udp, 1), (syn, 2), (syn, 3), (udp, 12)] {
        let mut chosen = BTreeSet::new();
        for port in 2000..2004 {
            let explained = bench.assert_agrees(&to_port(transport, port, service))?;
            assert!(why(&explained).contains("the next new flow"), "{explained}");
            chosen.insert(explained["backend"].to_string());
        }
        assert_eq!(chosen.len(), 4);
    }
    assert!(why(&bench.explain(&to_port(syn, 2000, 4))?).contains("draws"));
    bench.sent(&to_port(syn, 2000, 4).frame())?;
    assert!(why(&bench.assert_agrees(&to_port(syn, 2001, 4))?).contains("sticky"));
    let by_client = bench.turnout.json("explain 10.1.0.2 192.0.2.10:5")?;
    bench.assert_goes(&to_port(syn, 2000, 5), &by_client)?;

    for service in [10, 11] {
        for payload in ["cpu:1", "disk:2", "memory:3", "no key"] {
            bench.assert_agrees(&to_port(udp, 2000, service).carrying(payload.as_bytes()))?;
        }
    }
    for id in [1, 2] {
        let payload = [&[0x40, 0, id][..], &[7; 30]].concat();
        let explained = bench.assert_agrees(&to_port(udp, 2000, 443).carrying(&payload))?;
        assert_eq!(explained["backend"], format!("10.0.0.1{id}"));
    }

    let unserved = bench.explain(&to_port(syn, 2000, 555))?;
    assert_eq!((&unserved["backend"], &unserved["dropped"]), (&Value::Null, &"no_backend".into()));
    bench.assert_dropped(&frame(
        Kind::Syn,
        client(Family::V4, 2000),
        SERVICE.port(Family::V4, 555),
        &[],
    ));
    bench.assert_drops(&[("no_backend", 1)]);
    for (arguments, words) in [
        ("10.1.0.2 192.0.2.10:99", "are refused"),
        ("10.1.0.2 10.0.0.2:22", "left to the host"),
        ("fd00::9 192.0.2.10:1", "different families"),
    ] {
        assert_refused(&bench.turnout.try_run(&format!("explain {arguments}"))?, &[words]);
    }
    Ok(())
}
