//! ARP and NDP for the addresses that the balancer claims. They are answered here so that an
//! address stays reachable while no controller runs. For the same reason it is here that a
//! cluster's member gives them up, on hearing another announce them.

use lb_common::{
    flow::{Address, Family, Flow},
    headers::Wire,
    image::{Directory, Exit, Image, Owned, Tag},
};

use crate::{
    compose::Fields,
    forward::{set_macs, write_macs},
    frame::{Bytes, ETHERNET, Frame},
    maps,
    scratch::{Reading, Scratch},
};

const ARP: u16 = 0x0806_u16.to_be();
/// Ethernet, IPv4, their lengths, and the operation (RFC 826).
const ARP_REQUEST: u64 = u64::from_le_bytes([0, 1, 8, 0, 6, 4, 0, 1]);
const ARP_REPLY: u64 = u64::from_le_bytes([0, 1, 8, 0, 6, 4, 0, 2]);

/// RFC 4861, 4.3 and 4.4.
const SOLICITATION: u16 = 135;
const ADVERTISEMENT: u16 = 136;
const SOLICITED: u32 = 0x40;
const OVERRIDE: u32 = 0x20;
const TARGET_MAC_OPTION: u32 = u32::from_le_bytes([2, 1, 0, 0]);
/// No router has passed on a packet that still has this.
const ON_LINK: u8 = 255;
const ALL_NODES: Address = Address([0x02ff, 0, 0, 1_u32.to_be()]);
const ALL_NODES_MAC: u64 = u64::from_le_bytes([0x33, 0x33, 0, 0, 0, 1, 0, 0]);

/// Turns the frame into the answer, if it asks for an address that is claimed on its link.
#[inline(never)]
pub fn answer(
    frame: Frame,
    image: &impl Image,
    directory: &Directory,
    scratch: &mut Scratch,
) -> Option<()> {
    let (family, message) = match scratch.reading {
        Reading::NotIp => (Family::V4, read_arp(frame, &mut scratch.out.flow.client)?),
        Reading::Whole => (Family::V6, read_ndp(frame, scratch)?),
        _ => return None,
    };
    let link = directory.links.link(image, frame.ingress(), Tag::from_word(scratch.tag))?;
    let owned = directory.links.owned(image, &scratch.out.flow.client, family);
    let owned = owned.filter(|owned| owned.link == link)?;
    should_answer(frame, message, owned).then_some(())?;
    match family {
        Family::V4 => reply(frame, owned),
        Family::V6 => advertise(frame, scratch, owned),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Message {
    Question,
    Announcement,
}

#[inline(never)]
fn should_answer(frame: Frame, message: Message, owned: &Owned) -> bool {
    let Some(tenure) = maps::tenure().filter(|_| owned.is_shared != 0) else {
        return message == Message::Question;
    };
    // A switch may send this host's own announcements back.
    let is_own = |macs: Bytes<12>| {
        macs.get::<6, u32>() == owned.mac_head && macs.get::<10, u16>() == owned.mac_tail
    };
    if message == Message::Announcement && !frame.head().is_some_and(is_own) {
        tenure.answers.store(0);
    }
    message == Message::Question && tenure.answers.load() != 0
}

#[inline(always)]
fn read_arp(frame: Frame, target: &mut Address) -> Option<Message> {
    let arp = frame.at::<28>(ETHERNET).filter(|_| frame.ether_type() == Some(ARP))?;
    *target = Address([arp.get::<24, u32>(), 0, 0, 0]);
    // A host that asks for its own address is announcing it (RFC 5227, 2.3).
    let is_own = arp.get::<14, u32>() == target.0[0];
    let message = if is_own { Message::Announcement } else { Message::Question };
    (arp.get::<0, u64>() == ARP_REQUEST).then_some(message)
}

#[inline(always)]
fn reply(frame: Frame, owned: &Owned) -> Option<()> {
    let head = frame.head::<{ ETHERNET + 28 }>()?;
    let arp = head.part::<ETHERNET, 28>();
    let (sender, sender_rest, target) =
        (arp.get::<8, u64>(), arp.get::<16, u16>(), arp.get::<24, u32>());
    arp.set::<0, _>(ARP_REPLY);
    arp.set::<8, _>(owned.mac_head);
    arp.set::<12, _>(owned.mac_tail);
    arp.set::<14, _>(target);
    arp.set::<18, _>(sender);
    arp.set::<26, _>(sender_rest);
    write_macs(head.part::<0, 12>(), &exit(sender, owned));
    Some(())
}

/// Leaves the target in `scratch.out`.
#[inline(always)]
fn read_ndp(frame: Frame, scratch: &mut Scratch) -> Option<Message> {
    let packet = &scratch.packet;
    let may_be_ndp = packet.protocol == Family::V6.icmp()
        && packet.flow.family == Family::V6
        && packet.hop_limit == ON_LINK
        && packet.fragment_end == 0
        && packet.payload_length() >= 24;
    may_be_ndp.then_some(())?;
    let message = match packet.flow.ports.0 as u16 {
        SOLICITATION => Message::Question,
        ADVERTISEMENT if packet.flow.service.is(&ALL_NODES, Family::V6) => Message::Announcement,
        _ => return None,
    };
    scratch.out.flow.client = Address(frame.words(packet.transport().wrapping_add(8))?);
    Some(message)
}

/// RFC 4861, 7.2.4. The target is in `scratch.out`.
#[inline(never)]
fn advertise(frame: Frame, scratch: &mut Scratch, owned: &Owned) -> Option<()> {
    let (flow, asker) = (&mut scratch.out.flow, scratch.packet.flow.client);
    // One that has no address yet is testing whether it may take this one.
    let (to, mac, flags) = match asker.is(&Address::default(), Family::V6) {
        true => (ALL_NODES, ALL_NODES_MAC, OVERRIDE),
        false => (asker, frame.head::<12>()?.get::<4, u64>() >> 16, SOLICITED | OVERRIDE),
    };
    *flow = Flow { family: Family::V6, service: to, ..*flow };
    let (body, exit, [a, b, c, d]) = (maps::body()?, exit(mac, owned), flow.client.0);
    let option = TARGET_MAC_OPTION | owned.mac_head << 16;
    *body.0.first_chunk_mut()? = [ADVERTISEMENT.into(), flags, a, b, c, d, option, exit.macs_tail];
    let fields = Fields { hop_limit: ON_LINK, ..Fields::new(Family::V6.icmp(), 32) };
    body.0[0] |= u32::from(fields.pseudo_header(flow).with_all(&body.0[..8]).checksum()) << 16;
    body.replace(frame, flow, &fields)?;
    set_macs(frame, &exit)
}

/// `to` has a MAC address in its low six bytes.
#[inline(always)]
fn exit(to: u64, from: &Owned) -> Exit {
    let macs_head = to << 16 >> 16 | u64::from(from.mac_head) << 48;
    Exit { macs_head, macs_tail: from.mac_head >> 16 | u32::from(from.mac_tail) << 16, egress: 0 }
}
