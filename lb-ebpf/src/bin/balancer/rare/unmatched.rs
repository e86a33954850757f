//! An IP packet that no service has taken. If it goes to an address of the balancer's that the
//! host does not hold, it ends here: the kernel would route it back to the router.

use lb_common::{
    counters::{CounterId, DropReason},
    flow::{Flow, TCP, UDP},
    image::{Directory, Image},
    slow::Errand,
};

use crate::{
    answer,
    frame::Frame,
    plain::Plain,
    scratch::{Reading, Scratch},
    slow,
    verdict::{self, Action, CONSUMED, answered, drop, pass, pass_untagged},
};

/// Whose a packet's destination is.
#[derive(Clone, Copy, PartialEq)]
enum Holder {
    Other,
    /// A service address that the host holds too.
    Both,
    Service,
    Source,
}

#[inline(always)]
pub fn handle(
    frame: Frame,
    image: &impl Image,
    directory: &Directory,
    scratch: &Scratch,
) -> Action {
    let Scratch { reading, ref packet, fault, .. } = *scratch;
    let unwanted = match holder(image, directory, &packet.flow) {
        Holder::Service => DropReason::NoService,
        Holder::Source => DropReason::NoFlow,
        // Its flow ended while the controller had it, and the kernel will never see it.
        _ if frame.replay().is_some() && frame.packets() != 0 => {
            return drop(frame, CounterId::HOST, DropReason::NoFlow);
        }
        holder => {
            // Only its first fragment can tell whose it is, so both keep it. With `dnat`, a reply
            // may go to any address.
            let has_nat = directory.nat.routes[0].count != 0;
            if reading == Reading::Orphan && (holder == Holder::Both || has_nat) {
                slow::hand_over_copy(frame, Errand::WAIT, 0);
            }
            return pass(frame);
        }
    };
    let reason = match reading {
        Reading::Faulty => fault,
        Reading::Short => DropReason::Truncated,
        Reading::Orphan if slow::hand_over(frame, Errand::WAIT, 0).is_some() => return CONSUMED,
        Reading::Orphan => DropReason::Fragment,
        Reading::Whole if answer::echo(frame, packet).is_some() => return verdict::answer(frame),
        _ => unwanted,
    };
    let dropped = drop(frame, CounterId::HOST, reason);
    let refusal = if reading == Reading::Whole { answer::refusal(frame, packet) } else { None };
    answered(frame, refusal, dropped)
}

/// Spares the host's own TCP and UDP the rest, once neither a lane nor NAT has wanted them.
#[inline(always)]
pub fn pass_if_foreign(
    packet: impl Plain,
    frame: Frame,
    image: &impl Image,
    directory: &Directory,
) -> Option<Action> {
    let is_foreign = matches!(packet.protocol(), TCP | UDP)
        && frame.replay().is_none()
        && matches!(holder(image, directory, &packet.flow()), Holder::Other | Holder::Both);
    is_foreign.then_some(())?;
    Some(if directory.links.has_tags == 0 { pass_untagged(frame) } else { pass(frame) })
}

#[inline(never)]
fn holder(image: &impl Image, directory: &Directory, flow: &Flow) -> Holder {
    match directory.address(image, &flow.service, flow.family) {
        Some(address) if address.host_holds != 0 => Holder::Both,
        Some(_) => Holder::Service,
        None if directory.links.owned(image, &flow.service, flow.family).is_some() => {
            Holder::Source
        }
        None => Holder::Other,
    }
}
