//! Schedulers with more backends than a lab has room for.

use std::{
    collections::BTreeSet,
    io::{BufRead, BufReader, Write},
    net::{Ipv4Addr, TcpStream},
};

use xtask::lab::{Kind, SERVICE, frame};

use super::*;
use crate::support::shapes::with_options;

fn address(nth: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(0x0a08_0000 + nth)
}

impl Bench {
    fn backend_number(&self, frame: &[u8]) -> Result<u32> {
        match self.tunnelled(frame)?.backend {
            IpAddr::V4(backend) => Ok(backend.to_bits() - address(0).to_bits()),
            IpAddr::V6(backend) => bail!("{backend} is no backend"),
        }
    }
}

#[test]
fn least_conn_finds_the_least_of_a_thousand() -> Result<()> {
    let weight = |nth: u32| 1 + nth % 3;
    let entry = |nth| format!("{{ address = '{}', weight = {} }},", address(nth), weight(nth));
    let web = service("web", "'192.0.2.10:80'", "ipip", &String::from_iter((0..1000).map(entry)));
    let lab = MinimalLab::new()?;
    let file = format!("interface = '{INTERFACE}'\n{web}scheduler = 'least-conn'");
    let turnout = Turnout::started(&lab.balancer, &file)?;
    let bench = Bench { program: lab.balancer.attached_program(INTERFACE)?, lab, turnout };
    let send = |kind, port| {
        bench.backend_number(&frame(
            kind,
            client(Family::V4, port),
            SERVICE.port(Family::V4, 80),
            &[],
        ))
    };

    let (mut random, mut loads, mut open) = (fastrand::Rng::with_seed(2), [0; 1000], Vec::new());
    for port in 1..10_000 {
        let least = (0..1000).map(|nth| loads[nth as usize] * 6 / weight(nth)).min();
        let chosen = send(Kind::Syn, port)?;
        assert_eq!(Some(loads[chosen as usize] * 6 / weight(chosen)), least, "connection {port}");
        assert_eq!(send(Kind::Ack, port)?, chosen);
        loads[chosen as usize] += 1;
        open.push(port);
        if random.bool() {
            loads[send(Kind::Fin, open.swap_remove(random.usize(..open.len())))? as usize] -= 1;
        }
    }
    Ok(())
}

/// A plain datagram's key is read where it lies, and any other's from a copy.
#[test]
fn a_key_finds_its_backend_whatever_the_headers_before_it() -> Result<()> {
    let backends = String::from_iter((0..100).map(|nth| format!("'{}',", address(nth))));
    let rules = [
        "hash = { until = ':' }",
        "hash = { offset = 3, until = ':' }",
        "hash = { offset = 5, length = 11 }",
    ];
    let services = (1..).zip(rules).map(|(port, rule)| {
        let listen = Family::BOTH.map(|family| format!("'{}/udp'", SERVICE.port(family, port)));
        service(&format!("s{port}"), &listen.join(","), "ipip", &backends) + rule + "\n"
    });
    let bench = Bench::new(&String::from_iter(services))?;
    let (mut random, mut reached) = (fastrand::Rng::with_seed(5), BTreeSet::new());
    for (length, port) in (16..300).flat_map(|length| [1, 2, 3].map(|port| (length, port))) {
        let key = Vec::from_iter((0..length).map(|_| random.u8(b'a'..)));
        let mut numbers = BTreeSet::new();
        for (family, end) in Family::BOTH.into_iter().zip([&b":"[..], b":1|c and more"]) {
            let (from, to) = (client(family, random.u16(1..)), SERVICE.port(family, port));
            let plain = frame(Kind::Udp, from, to, &[&key, end].concat());
            numbers.insert(bench.backend_number(&plain)?);
            numbers.insert(bench.backend_number(&with_options(&plain, 8)?)?);
        }
        assert_eq!(numbers.len(), 1, "{length} bytes to port {port}");
        reached.extend(numbers);
    }
    assert!(reached.len() > 95, "{} backends", reached.len());
    Ok(())
}

#[test]
fn a_datagram_takes_one_turn_even_if_it_is_too_big() -> Result<()> {
    let backends = String::from_iter((0..3).map(|nth| format!("'{}',", address(nth))));
    let dns = service("dns", "'192.0.2.10:53/udp'", "ipip", &backends);
    let bench = Bench::new(&(dns + "scheduler = 'round-robin'\nidle_timeout = { udp = '0s' }"))?;
    let (from, to) = (client(Family::V4, 9), SERVICE.port(Family::V4, 53));
    let [small, big] = [1, 1472].map(|length| frame(Kind::Udp, from, to, &vec![0; length]));
    let round: Vec<_> = (0..3).map(|_| bench.backend_number(&small)).collect::<Result<_>>()?;
    assert_eq!(BTreeSet::from_iter(&round).len(), 3);
    bench.assert_refused(&big);
    assert_eq!(bench.backend_number(&small)?, round[1]);
    Ok(())
}

/// One service shows a slot's high seven bits, and the other its low seven.
#[test]
fn slots_agree_with_redis() -> Result<()> {
    let table = |name, port, slots: fn(u32) -> String| {
        let entry = |nth| format!("{{ address = '{}', slots = '{}' }},", address(nth), slots(nth));
        let backends = String::from_iter((0..128).map(entry));
        service(name, &format!("'192.0.2.10:{port}/udp'"), "ipip", &backends)
            + "scheduler = 'slots'\nhash = { until = ' ' }\n"
    };
    let high = table("high", 1, |nth| format!("{}-{}", 128 * nth, 128 * nth + 127));
    let low =
        table("low", 2, |nth| (0..128).map(|high| format!("{},", 128 * high + nth)).collect());
    let bench = Bench::new(&(high + &low))?;

    let node = &bench.lab.gateway;
    let _redis =
        node.start_server("redis-server --cluster-enabled yes --dir /run/lab --save ''", 6379)?;
    let mut redis = node.enter(|| Ok(TcpStream::connect("127.0.0.1:6379")?))?;
    let mut answers = BufReader::new(redis.try_clone()?).lines();
    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..10_000 {
        let (longest, rarity) = ([6, 20, 256][random.usize(..3)], random.u8(2..40));
        let length = random.usize(..=longest);
        let byte =
            |_| if random.u8(..rarity) < 2 { b"{}"[random.usize(..2)] } else { random.u8(33..) };
        let key: Vec<u8> = (0..length).map(byte).collect();

        let command = format!("*3\r\n$7\r\nCLUSTER\r\n$7\r\nKEYSLOT\r\n${length}\r\n");
        redis.write_all(&[command.as_bytes(), &key, b"\r\n"].concat())?;
        let payload = [&key[..], b" {value}"].concat();
        let part = |port| {
            bench.backend_number(&frame(
                Kind::Udp,
                client(Family::V4, 9),
                SERVICE.port(Family::V4, port),
                &payload,
            ))
        };
        let slot = 128 * part(1)? + part(2)?;
        assert_eq!(answers.next().transpose()?, Some(format!(":{slot}")), "{}", key.escape_ascii());
    }
    Ok(())
}
