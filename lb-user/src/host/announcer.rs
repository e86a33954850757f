//! Sends gratuitous ARP and unsolicited neighbour advertisements for claimed addresses.

use std::net::{IpAddr, Ipv6Addr};

use anyhow::Result;
use etherparse::{
    ArpEthIpv4Packet, ArpOperation, Icmpv6Type, PacketBuilder, icmpv6::NeighborAdvertisementHeader,
};
use lb_core::network::{Announcements, Mac, Taken};
use tokio::{
    select,
    sync::watch,
    time::{Instant, sleep_until},
};

use super::FrameSender;
use crate::task::Task;

const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
const ALL_NODES_MAC: Mac = [0x33, 0x33, 0, 0, 0, 1];
/// The option's type, and its length in units of eight bytes.
const TARGET_MAC_OPTION: [u8; 2] = [2, 1];

pub struct Announcer {
    taken: watch::Sender<Vec<Taken>>,
    _task: Task,
}

impl Announcer {
    pub fn start() -> Result<Self> {
        let (taken, news) = watch::channel(Vec::new());
        Ok(Self { taken, _task: Task::spawn(run(FrameSender::open()?, news)) })
    }

    /// Announces those that are new.
    pub fn follow(&self, taken: Vec<Taken>) {
        self.taken.send_replace(taken);
    }
}

async fn run(sender: FrameSender, mut taken: watch::Receiver<Vec<Taken>>) {
    let (epoch, mut announcements) = (Instant::now(), Announcements::default());
    loop {
        let due = announcements.next_due();
        select! {
            changed = taken.changed() => match changed {
                Ok(()) => announcements.follow(&taken.borrow_and_update()),
                Err(_) => return,
            },
            () = sleep_until(epoch + due.unwrap_or_default()), if due.is_some() => {
                for (address, claim) in announcements.burst(epoch.elapsed()) {
                    let frame = frame(address, claim.mac).expect("so short a frame can be written");
                    sender.send(claim.link, &frame);
                }
            }
        }
    }
}

fn frame(address: IpAddr, mac: Mac) -> Result<Vec<u8>> {
    let mut frame = Vec::new();
    match address {
        // A request for its own address (RFC 5227, section 2.3).
        IpAddr::V4(address) => {
            let arp = ArpEthIpv4Packet {
                operation: ArpOperation::REQUEST,
                sender_mac: mac,
                sender_ipv4: address.octets(),
                target_mac: [0; 6],
                target_ipv4: address.octets(),
            };
            PacketBuilder::ethernet2(mac, [0xff; 6]).arp(arp.to_arp_packet()).write(&mut frame)?;
        }
        // RFC 4861, section 7.2.6.
        IpAddr::V6(address) => {
            let flags =
                NeighborAdvertisementHeader { router: false, solicited: false, r#override: true };
            PacketBuilder::ethernet2(mac, ALL_NODES_MAC)
                .ipv6(address.octets(), ALL_NODES.octets(), u8::MAX)
                .icmpv6(Icmpv6Type::NeighborAdvertisement(flags))
                .write(&mut frame, &[&address.octets()[..], &TARGET_MAC_OPTION, &mac].concat())?;
        }
    }
    Ok(frame)
}
