//! Sends gratuitous ARP and unsolicited neighbour advertisements for claimed addresses.

use std::{
    net::{IpAddr, Ipv6Addr},
    time::Duration,
};

use anyhow::Result;
use etherparse::{
    ArpEthIpv4Packet, ArpOperation, Icmpv6Type, PacketBuilder, icmpv6::NeighborAdvertisementHeader,
};
use lb_core::network::{Announcements, Mac, Role, Taken};
use tokio::{
    select,
    sync::watch,
    time::{Instant, sleep_until},
};

use crate::{dataplane::Tenure, host::FrameSender, runtime::task::Task};

const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
const ALL_NODES_MAC: Mac = [0x33, 0x33, 0, 0, 0, 1];
/// The option's type, and its length in units of eight bytes.
const TARGET_MAC_OPTION: [u8; 2] = [2, 1];

/// How soon a member sees that it has become the holder, or has ceased to answer.
const POLL: Duration = Duration::from_millis(50);

pub struct Announcer {
    claims: watch::Sender<Option<Claims>>,
    _task: Task,
}

pub struct Claims {
    pub taken: Vec<Taken>,
    /// With the other members of a cluster.
    pub are_shared: bool,
    pub tenure: Tenure,
}

impl Announcer {
    pub fn start() -> Result<Self> {
        let (claims, news) = watch::channel(None);
        Ok(Self { claims, _task: Task::spawn(run(FrameSender::open()?, news)) })
    }

    /// Announces those that are new.
    pub fn follow(&self, claims: Claims) {
        self.claims.send_replace(Some(claims));
    }
}

async fn run(sender: FrameSender, mut claims: watch::Receiver<Option<Claims>>) {
    let (epoch, mut announcements) = (Instant::now(), Announcements::default());
    let mut is_news = true;
    loop {
        let mut due = None;
        if let Some(Claims { taken, are_shared, tenure }) = &*claims.borrow() {
            let role = match are_shared {
                false => Role::Sole,
                true if tenure.is_holder() => Role::Holder,
                true => Role::Standby,
            };
            if is_news {
                announcements.follow(taken);
            }
            if announcements.assume(role, tenure.answers(), epoch.elapsed()) {
                tenure.start_answering();
            }
            if announcements.next_due().is_some_and(|due| due <= epoch.elapsed()) {
                for (address, claim) in announcements.burst(epoch.elapsed()) {
                    let frame = frame(address, claim.mac).expect("so short a frame can be written");
                    sender.send(claim.link, &frame);
                }
            }
            let poll = (*are_shared && !taken.is_empty()).then(|| epoch.elapsed() + POLL);
            due = announcements.next_due().into_iter().chain(poll).min();
        }
        is_news = select! {
            changed = claims.changed() => if changed.is_ok() { true } else { return },
            () = sleep_until(epoch + due.unwrap_or_default()), if due.is_some() => false,
        };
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
