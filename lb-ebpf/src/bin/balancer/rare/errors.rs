//! ICMP errors. Those about a backend's direct replies come to the service address, and go on to
//! the backend of the flow that they quote, or it could never learn a path's MTU. Those about a
//! tunnel's packets are the balancer's own to learn from.

use lb_common::{
    headers::ETHERNET,
    image::{Backend, Directory, Image, Lane},
    slow::Errand,
    tunnel::Tunnel,
};

use super::{lane_of, serve};
use crate::{forward::is_flooded, frame::Frame, scratch::Scratch, slow};

/// The lane and the backend of the flow that an error is about.
#[inline(always)]
pub fn follow<'a>(
    frame: Frame,
    image: &'a impl Image,
    directory: &Directory,
    scratch: &mut Scratch,
) -> Option<(&'a Lane, &'a Backend)> {
    let Scratch { packet, quote, problem, out, .. } = scratch;
    if quote.piece.is_later() {
        return None;
    }
    out.flow = quote.flow.reversed();
    let lane = lane_of(image, directory, &out.flow, quote.protocol);
    let Some(lane) = lane.filter(|lane| quote.has_ports() && !lane.translates()) else {
        let is_news = problem.is_too_big(packet.flow.family) && problem.value < quote.length;
        if is_news && Tunnel::may_be(quote.protocol, quote.flow.ports) {
            slow::hand_over_copy(frame, Errand::LEARN_MTU, problem.value);
        }
        return None;
    };
    let backend = serve::look(image, directory, lane, &out.flow)?;
    // An error may fill the least MTU all by itself, but the start of its quote is enough.
    if backend.mtu != 0 && packet.length > backend.mtu.into() && !is_flooded(frame, backend) {
        let (start, length) = (packet.transport().wrapping_add(8), packet.payload_length());
        problem.write_quoting(frame, &packet.flow, start, length.wrapping_sub(8))?;
        packet.length = frame.length().wrapping_sub(ETHERNET);
    }
    Some((lane, backend))
}
