//! What comes to a service address, and is for no service.

use std::{io::ErrorKind, net::TcpStream};

use anyhow::Result;
use etherparse::IpNumber;
use xtask::lab::{Addresses, Kind, Subnet, addressed, echo, frame};

use super::*;
use crate::support::{
    counters::kernel_counter,
    json::number,
    shapes::{fragments, with_options},
};

#[test]
fn ping_is_answered_and_a_closed_port_refused() -> Result<()> {
    let mut yard = Yard::new()?;
    yard.turnout.kill();
    for family in Family::BOTH {
        let closed = SERVICE.port(family, 9);
        for size in [0, 56, 1452, 1473, 20_000] {
            let line = format!("ping -n -c 2 -i 0.01 -w 10 -p a5c3 -s {size} {}", closed.ip());
            let report = yard.client.run(&line)?;
            assert!(!["wrong", "BAD", "DUP"].iter().any(|word| report.contains(word)), "{report}");
        }
        let tcp = yard.client.enter(|| Ok(TcpStream::connect(closed)))?;
        assert_eq!(tcp.unwrap_err().kind(), ErrorKind::ConnectionRefused);
        for length in [1, 5000] {
            let udp = yard.client.connect_udp(closed)?;
            udp.send(&noise(length))?;
            assert_eq!(udp.recv(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionRefused);
        }
    }
    Ok(())
}

/// None of these is for a service, and a router passes on each.
fn strays(from: Addresses, to: Addresses, family: Family) -> Result<Vec<Vec<u8>>> {
    let (from, to) = (from.port(family, 1), to.port(family, 9));
    let [syn, udp] = [Kind::Syn, Kind::Udp].map(|kind| frame(kind, from, to, &[7; 40]));
    let mut frames = [fragments(&udp, 1, 32)?, fragments(&syn, 2, 16)?].concat();
    frames.push(fragments(&udp, 3, 32)?.remove(1));
    frames.extend([with_options(&udp, 8)?, echo(from.ip(), to.ip(), true, &[]), syn, udp]);
    for (protocol, length) in [(IpNumber::SCTP, 40), (IpNumber::TCP, 2), (IpNumber::GRE, 0)] {
        let mut frame = Vec::new();
        addressed(from.ip(), to.ip(), 64).write(&mut frame, protocol, &noise(length))?;
        frames.push(frame);
    }
    Ok(frames)
}

#[test]
fn nothing_goes_back_to_the_router_from_a_host_that_forwards() -> Result<()> {
    let (source, nobodys) = (Subnet::SERVICES.host(200), Subnet::SERVICES.host(99));
    let service = format!(
        "[service.other]\nlisten = '192.0.2.11:80'\nforward = 'full-nat'\ncheck = 'none'\n\
         backends = ['10.0.0.11', 'fd00::11']\nsource = ['{}', '{}']\n",
        source.v4, source.v6
    );
    let lab = Lab::new(2)?;
    lab.balancer.set_sysctl("ipv4/ip_forward", 1)?;
    lab.balancer.set_sysctl("ipv6/conf/all/forwarding", 1)?;
    let yard = Yard::on(lab, &service)?;
    let (tap, router) = (yard.client.tap(INTERFACE)?, yard.router.mac("clients")?);
    let dropped = || number(&yard.turnout.status()?["packets"]["dropped"]);

    for (family, counter) in [(Family::V4, "IpForwDatagrams"), (Family::V6, "Ip6OutForwDatagrams")]
    {
        let mut expected = dropped()?;
        yard.client.run(&format!("ping -c 1 -w 10 {}", SERVICE.of(family)))?;
        for to in [SERVICE, source] {
            for frame in strays(yard.client.address, to, family)? {
                tap.send(router, &frame)?;
                expected += 1;
            }
        }
        wait_until("all are dropped", || Ok(dropped()? >= expected))?;
        assert_eq!((dropped()?, kernel_counter(&yard.balancer, counter)?), (expected, 0));

        // The same would loop, were the address not the balancer's.
        tap.send(router, &strays(yard.client.address, nobodys, family)?[0])?;
        wait_until("it loops", || Ok(kernel_counter(&yard.balancer, counter)? > 20))?;
    }
    Ok(())
}
