//! A cluster on a shared link, where one member at a time answers for the claimed addresses.

use std::net::Ipv6Addr;

use anyhow::{Context, Result};
use etherparse::{
    ArpEthIpv4Packet, ArpOperation, Icmpv6Type, PacketBuilder, icmpv6::NeighborAdvertisementHeader,
};
use xtask::lab::{Family, INTERFACE, Lab, Members, Node, Outcome, Signal, Subnet, wait_until};

use crate::{
    links::claim::{CLAIMED, trust_neighbours, wait_until_router_sends_to},
    support::farm::service,
};

const STRANGER: [u8; 6] = [2, 0, 0, 0, 0, 99];

#[test]
fn claimed_addresses_move_when_a_lease_ends_and_stay_when_only_etcd_is_lost() -> Result<()> {
    let lab = Lab::new(1)?;
    trust_neighbours(&lab.router)?;
    let _nginx = lab.backends[0].start_nginx()?;
    let services = Family::BOTH.map(|family| {
        let listen = CLAIMED.port(family, 80).to_string();
        service(&format!("{family:?}"), &listen, "full-nat", &lab.backends, family)
    });
    let mut rig = Members::start(lab, 3, "")?;
    rig.apply(&services.concat())?;
    let first = wait_for_holder(&rig, None)?;

    rig.members[first].run("drain --self")?;
    let second = wait_for_holder(&rig, Some(first))?;
    rig.members[first].run("enable --self")?;

    // Its data plane answers on, until it hears of its successor.
    rig.members[second].kill();
    let third = wait_for_holder(&rig, Some(second))?;
    rig.members[second].start()?;

    // This one misses its successor's first announcements.
    rig.lab.set_plugged(&rig.nodes[third], false)?;
    wait_until("another answers as well", || Ok(answering(&rig)?.len() == 2))?;
    rig.wait_for("its lease has ended", |status| status["members"][2].is_null())?;
    rig.members[third].kill();
    rig.lab.set_plugged(&rig.nodes[third], true)?;
    wait_for_holder(&rig, Some(third))?;
    rig.members[third].start()?;

    a_stray_announcement_takes_them_only_for_a_moment(&mut rig)?;
    they_stay_without_etcd(&mut rig)
}

fn a_stray_announcement_takes_them_only_for_a_moment(rig: &mut Members) -> Result<()> {
    for family in Family::BOTH {
        // A pause of the machine may cost the holder its office, and then it is tried again.
        wait_until("a holder keeps its office through the trial", || {
            let holder = wait_for_holder(rig, None)?;
            let node = rig.nodes[holder].clone();
            // Stopped, so that it cannot take them back before the test has looked.
            rig.members[holder].signal(Signal::SIGSTOP)?;
            feed(&node, &[announcement(family, node.mac(INTERFACE)?)?])?;
            let frames = [question(family)?, announcement(family, STRANGER)?, question(family)?];
            let heard = feed(&node, &frames)?;
            rig.members[holder].signal(Signal::SIGCONT)?;
            assert!(!heard[2], "{family:?}");
            let is_kept = wait_for_holder(rig, None)? == holder;
            assert!(heard[0] || !is_kept, "its own announcement over {family:?} made it give way");
            Ok(is_kept)
        })?;
    }
    Ok(())
}

fn they_stay_without_etcd(rig: &mut Members) -> Result<()> {
    let holder = wait_for_holder(rig, None)?;
    (0..3).for_each(|server| rig.etcd.kill(server));
    for member in &rig.members {
        wait_until("its lease has run out", || {
            Ok(member.status()?["cluster"]["connected"] == false)
        })?;
    }
    assert_eq!(answering(rig)?, [holder]);
    rig.members[holder].kill();
    rig.members[holder].start()?;
    rig.lab.router.run("ip neighbour flush dev near")?;
    assert_eq!(wait_for_holder(rig, None)?, holder);
    Ok(())
}

/// Waits until one member alone answers, which is not `former`, and clients reach it.
fn wait_for_holder(rig: &Members, former: Option<usize>) -> Result<usize> {
    let mut found = Vec::new();
    wait_until(&format!("one member answers, and not {former:?}"), || {
        found = answering(rig)?;
        Ok(found.len() == 1 && Some(found[0]) != former)
    })
    .with_context(|| format!("{found:?} do"))?;
    if former.is_none() {
        // An announcement only corrects what the router knows already.
        for family in Family::BOTH {
            crate::links::wait_for_service(&rig.lab.client, CLAIMED.port(family, 80))?;
        }
    }
    wait_until_router_sends_to(&rig.lab, &rig.nodes[found[0]])?;
    Ok(found[0])
}

/// The members that answer in both families.
fn answering(rig: &Members) -> Result<Vec<usize>> {
    let (questions, mut answering) = ([question(Family::V4)?, question(Family::V6)?], Vec::new());
    for (member, node) in rig.nodes.iter().enumerate() {
        answering.extend((feed(node, &questions)? == [true; 2]).then_some(member));
    }
    Ok(answering)
}

/// Gives frames to a node's program, and tells for each whether it was answered.
fn feed(node: &Node, frames: &[Vec<u8>]) -> Result<Vec<bool>> {
    let program = node.attached_program(INTERFACE)?;
    node.enter(|| {
        let device = std::fs::read_to_string(format!("/sys/class/net/{INTERFACE}/ifindex"))?;
        let device = device.trim().parse()?;
        frames
            .iter()
            .map(|it| Ok(matches!(program.run_from(device, it)?, Outcome::Sent(_))))
            .collect()
    })
}

fn question(family: Family) -> Result<Vec<u8>> {
    let asker = Subnet::NEAR.host(99);
    match family {
        Family::V4 => arp(STRANGER, asker.v4.octets()),
        Family::V6 => {
            ndp(STRANGER, [asker.v6, "ff02::1:ff00:80".parse()?], Icmpv6Type::NeighborSolicitation)
        }
    }
}

fn announcement(family: Family, mac: [u8; 6]) -> Result<Vec<u8>> {
    let flags = NeighborAdvertisementHeader { router: false, solicited: false, r#override: true };
    match family {
        Family::V4 => arp(mac, CLAIMED.v4.octets()),
        Family::V6 => {
            ndp(mac, [CLAIMED.v6, "ff02::1".parse()?], Icmpv6Type::NeighborAdvertisement(flags))
        }
    }
}

fn arp(sender_mac: [u8; 6], sender_ipv4: [u8; 4]) -> Result<Vec<u8>> {
    let (operation, target_ipv4) = (ArpOperation::REQUEST, CLAIMED.v4.octets());
    let arp =
        ArpEthIpv4Packet { operation, sender_mac, sender_ipv4, target_mac: [0; 6], target_ipv4 };
    let mut frame = Vec::new();
    PacketBuilder::ethernet2(sender_mac, [0xff; 6]).arp(arp.to_arp_packet()).write(&mut frame)?;
    Ok(frame)
}

fn ndp(mac: [u8; 6], [from, to]: [Ipv6Addr; 2], kind: Icmpv6Type) -> Result<Vec<u8>> {
    let (mut frame, [.., a, b, c, d]) = (Vec::new(), to.octets());
    let ip = PacketBuilder::ethernet2(mac, [0x33, 0x33, a, b, c, d]);
    ip.ipv6(from.octets(), to.octets(), 255)
        .icmpv6(kind)
        .write(&mut frame, &CLAIMED.v6.octets())?;
    Ok(frame)
}
