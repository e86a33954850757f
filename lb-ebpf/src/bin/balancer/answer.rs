//! Turns the packet in the [`Scratch`] into the answer to its sender. `None` means that it gets
//! none.

use lb_common::{
    checksum::Sum,
    flow::{Address, Family, Flow, TCP, UDP, flags},
    headers::{ETHERNET, Headers},
    image::Exit,
};

use crate::{
    compose::{Fields, Tcp},
    forward::set_macs,
    frame::{Frame, checked_once},
    icmp::Problem,
    maps::{self, Rationed},
    scratch::Scratch,
};

#[inline(always)]
pub fn error(frame: Frame, problem: Problem) -> Option<()> {
    let kind_and_code = u32::from(problem.kind) | u32::from(problem.code) << 8;
    (answer_with_error(frame, kind_and_code, problem.value) != 0).then_some(())
}

checked_once! {
    fn answer_with_error(frame, kind_and_code, value) {
        let problem = Problem { kind: kind_and_code as u8, code: (kind_and_code >> 8) as u8, value };
        let answer = || {
            let Scratch { packet, out, .. } = maps::scratch()?;
            let exit = begin(frame, packet, Rationed::ERRORS)?;
            out.flow = packet.flow.reversed();
            problem.write_quoting(frame, &out.flow, ETHERNET, packet.length)?;
            set_macs(frame, &exit)
        };
        answer().is_some().into()
    }
}

/// As a closed port would.
#[inline(always)]
pub fn refusal(frame: Frame, packet: &Headers) -> Option<()> {
    match packet.protocol {
        TCP => reset(frame, packet),
        UDP => error(frame, Problem::closed_port(packet.flow.family)),
        _ => None,
    }
}

/// RFC 9293, 3.10.7.1.
#[inline(never)]
pub fn reset(frame: Frame, packet: &Headers) -> Option<()> {
    let tcp = &packet.tcp;
    if tcp.has(flags::RST) {
        return None;
    }
    let exit = begin(frame, packet, Rationed::RESETS)?;
    let (sequence, acknowledged, flags) = match tcp.has(flags::ACK) {
        true => (tcp.acknowledged, 0, flags::RST),
        false => (0, tcp.end, flags::RST | flags::ACK),
    };
    Tcp { sequence, acknowledged, flags, window: 0 }.replace(frame, &packet.flow.reversed(), [])?;
    set_macs(frame, &exit)
}

/// RFC 792 and RFC 4443, 4.2. Each fragment of a request becomes one of the reply, so it is never
/// the larger, and needs no limit.
#[inline(never)]
pub fn echo(frame: Frame, packet: &Headers) -> Option<()> {
    let (request, reply) = if packet.flow.family == Family::V4 { (8, 0) } else { (128, 129) };
    // The type, the code and the checksum lie where ports would.
    if !packet.is_icmp() || packet.flow.ports.0 as u16 != request || !packet.has_separable_headers()
    {
        return None;
    }
    let exit = way_back(frame, &packet.flow)?;
    if !packet.piece.is_later() {
        let checksum = Sum::of_checksum((packet.flow.ports.0 >> 16) as u16);
        let checksum = checksum.without(request.into()).with(reply).udp_checksum();
        frame
            .at::<4>(packet.transport() as usize)?
            .set::<0, u32>(reply | u32::from(checksum) << 16);
    }
    let fields = Fields::new(packet.protocol, packet.payload_length() as u16);
    let fields = Fields {
        class: packet.class & !3,
        piece: packet.piece,
        forbids_fragments: false,
        ..fields
    };
    fields.exchange(frame, packet, &packet.flow.reversed())?;
    set_macs(frame, &exit)
}

/// The MAC addresses for a refusal, if one may be sent (RFC 1812, 4.3.2.7, and RFC 4443, 2.4).
#[inline(always)]
fn begin(frame: Frame, packet: &Headers, kind: Rationed) -> Option<Exit> {
    way_back(frame, &packet.flow).filter(|_| !packet.piece.is_later() && maps::may_send(kind))
}

/// `None` unless the frame is from one host to one host.
#[inline(always)]
fn way_back(frame: Frame, flow: &Flow) -> Option<Exit> {
    let macs = frame.head::<12>()?;
    let (own, senders) = (macs.get::<0, u64>(), macs.get::<4, u64>() >> 16);
    let exit = Exit { macs_head: senders | own << 48, macs_tail: (own >> 16) as u32, egress: 0 };
    ((own | senders) & 1 == 0 && is_one_host(&flow.client, flow.family)).then_some(exit)
}

/// Not a group's, the unspecified one or a loopback address.
#[inline(always)]
fn is_one_host(address: &Address, family: Family) -> bool {
    let [a, b, c, d] = address.0;
    match family {
        Family::V4 => matches!(a as u8, 1..=126 | 128..=223),
        Family::V6 => a as u8 != 0xff && a | b | c | d & !1_u32.to_be() != 0,
    }
}
