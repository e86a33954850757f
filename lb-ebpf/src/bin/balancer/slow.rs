//! Packets that XDP cannot finish, since it can neither keep one nor make two of it.

use lb_common::{
    counters::{CounterId, DropReason},
    flow::Family,
    headers::ETHERNET,
    slow::{Deferral, Errand, Replay},
};

use crate::{
    answer,
    frame::{Frame, checked_once},
    icmp::{Problem, QUOTE},
    maps::{self, Rationed},
    scratch::Scratch,
    verdict::{Action, CONSUMED, answered, drop},
};

/// For a packet that does not fit `mtu` once it is of `family`.
#[inline(always)]
pub fn oversize(
    frame: Frame,
    scratch: &Scratch,
    family: Family,
    mtu: u32,
    counters: CounterId,
) -> Action {
    let packet = &scratch.packet;
    // A sender can do nothing with an error that does not quote its ports.
    if packet.may_be_split() || packet.header_length > QUOTE - 8 {
        let room = mtu.saturating_sub(packet.split_header_length_as(family));
        return match hand_over(frame, Errand::SPLIT, room) {
            Some(()) => CONSUMED,
            None => drop(frame, counters, DropReason::TooBig),
        };
    }
    let fits = (mtu + packet.header_length).saturating_sub(packet.header_length_as(family));
    let dropped = drop(frame, counters, DropReason::TooBig);
    answered(frame, answer::error(frame, Problem::too_big(packet.flow.family, fits)), dropped)
}

/// The frame is counted when it comes back. `None` if the controller is not keeping up, is not
/// there, or has given up on it.
#[inline(always)]
pub fn hand_over(frame: Frame, errand: Errand, size: u32) -> Option<()> {
    (defer(frame, errand.0, size, frame.packets()) != 0).then_some(())
}

/// The same for a frame that is counted now.
#[inline(always)]
pub fn hand_over_copy(frame: Frame, errand: Errand, size: u32) -> Option<()> {
    (defer(frame, errand.0, size, 0) != 0).then_some(())
}

checked_once! {
    fn defer(frame, errand, size, packets) {
        let (Some(scratch), errand) = (maps::scratch(), Errand(errand)) else { return 0 };
        let earlier = frame.replay();
        if earlier.is_some_and(|replay| replay.is_final != 0)
            || !maps::may_send(Rationed::slow(errand))
        {
            return 0;
        }
        let device = earlier.map_or(frame.ingress(), |replay| replay.device);
        let replay = Replay { device, tag: scratch.tag, packets: packets as u16, is_final: 0, wish: scratch.wish.0.into() };
        let deferral =
            Deferral { errand, size, datagram: scratch.datagram, since: maps::now(), replay };
        // Without Ethernet's padding, unless the packet is a new one.
        let length = match errand {
            Errand::ROUTE => frame.length(),
            _ => ETHERNET.wrapping_add(scratch.packet.length),
        };
        maps::send_to_controller(&deferral, frame, length).is_some().into()
    }
}
