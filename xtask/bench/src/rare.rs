//! What the packets cost that are not common ones. Each is one frame, again and again.

use anyhow::{Result, ensure};
use etherparse::{Icmpv4Type, icmpv4::DestUnreachableHeader::FragmentationNeeded};
use xtask::lab::{Family, INTERFACE, Kind, MinimalLab, Turnout, addressed, echo, frame};

use crate::{
    median,
    packets::on_first_cpu,
    source::{self, Subject},
    workload::Workload,
};

const ROUNDS: u32 = 9;
const PACKETS: u32 = 100_000;
const ETHERNET: usize = 14;

struct Rarity {
    name: &'static str,
    /// The count in `status` that it must raise.
    fate: &'static str,
    frame: Vec<u8>,
}

pub fn run() -> Result<()> {
    println!("{:<48} {:>10}", "ns per rare packet", "Turnout");
    for (family, rarities) in [(Family::V4, ipv4 as fn(&Workload) -> _), (Family::V6, ipv6)] {
        let workload = Workload { udp: true, family, ..Workload::ONE_SERVICE };
        let lab = MinimalLab::new()?;
        let turnout = Turnout::started(&lab.balancer, &workload.file(|_, _| 1))?;
        let program = lab.balancer.attached_program(INTERFACE)?;
        let mut empty = Subject::new(None, workload)?;
        let mut own = Subject::new(Some(program.0.fd()?), workload)?;
        for Rarity { name, fate, frame } in rarities(&workload) {
            let count = || anyhow::Ok(turnout.status()?["packets"][fate].as_u64().unwrap_or(0));
            let before = count()?;
            let mut round = |_| Ok(own.repeat(&frame, PACKETS)? - empty.repeat(&frame, PACKETS)?);
            let times = on_first_cpu(|| (0..ROUNDS).map(&mut round).collect())?;
            ensure!(count()? - before >= (ROUNDS * PACKETS).into(), "{name} was not {fate}");
            println!("{name:<48} {:>10.1}", median(times));
        }
    }
    Ok(())
}

fn datagram(workload: &Workload) -> Vec<u8> {
    let (client, service) = source::ends(workload, 1);
    frame(Kind::Udp, client, service, &[0; 32])
}

fn ipv4(workload: &Workload) -> Vec<Rarity> {
    let (client, service) = source::ends(workload, 1);
    let with = |offset: usize, bytes: &[u8]| {
        let mut frame = datagram(workload);
        frame[ETHERNET + offset..][..bytes.len()].copy_from_slice(bytes);
        frame
    };
    let mut options = with(0, &[0x46, 0, 0, 64]);
    options.splice(ETHERNET + 20..ETHERNET + 20, [1; 4]);
    let (mut error, reply) = (Vec::new(), frame(Kind::Udp, service, client, &[0; 8]));
    addressed(client.ip(), service.ip(), 64)
        .icmpv4(Icmpv4Type::DestinationUnreachable(FragmentationNeeded { next_hop_mtu: 1280 }))
        .write(&mut error, &reply[ETHERNET..])
        .expect("it fits a packet");
    let rarities = [
        ("IPv4 options", "forwarded", options),
        ("A first fragment", "forwarded", with(6, &[0x20, 0])),
        ("A later fragment", "forwarded", with(6, &[0, 5])),
        ("An ICMP error", "forwarded", error),
        ("A ping", "answered", echo(client.ip(), service.ip(), false, &[0; 32])),
        ("To a closed port", "dropped", with(22, &[0, 81])),
        ("To another address", "passed", with(16, &[10, 0, 0, 2])),
    ];
    rarities.map(|(name, fate, frame)| Rarity { name, fate, frame }).into()
}

fn ipv6(workload: &Workload) -> Vec<Rarity> {
    const DESTINATION_OPTIONS: u8 = 60;
    let mut frame = datagram(workload);
    let protocol = std::mem::replace(&mut frame[ETHERNET + 6], DESTINATION_OPTIONS);
    frame[ETHERNET + 5] += 8;
    frame.splice(ETHERNET + 40..ETHERNET + 40, [protocol, 0, 1, 4, 0, 0, 0, 0]);
    vec![Rarity { name: "An IPv6 extension header", fate: "forwarded", frame }]
}
