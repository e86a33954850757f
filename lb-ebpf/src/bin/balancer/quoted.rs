//! ICMP errors about a backend's direct replies. They come to the service address, and go on to
//! the backend of the flow that they quote, or it could never learn a path's MTU.

use lb_common::{
    choose::{Packet, look},
    flow::{TCP, UDP},
    image::{Backend, Image, Lane},
};

use crate::{
    frame::{ETHERNET, Frame},
    icmp::{self, Problem},
    maps::FlowTable,
    parse::Ip,
};

pub struct Quoted<'a> {
    pub lane: &'a Lane,
    pub backend: &'a Backend,
    /// Of the error's IP packet.
    pub length: u32,
}

/// `None` unless the frame is such an error, and fits the way to that backend.
#[inline(always)]
pub fn find<'a, I: Ip>(frame: Frame, image: &'a impl Image) -> Option<Quoted<'a>> {
    I::of(frame).filter(|ip| ip.protocol() == icmp::protocol(I::FAMILY))?;
    read::<I>(frame, image)
}

#[inline(never)]
fn read<'a, I: Ip>(frame: Frame, image: &'a impl Image) -> Option<Quoted<'a>> {
    let ip = I::of(frame)?;
    let (start, length) = (ETHERNET + ip.transport().ok()?.header_length() as usize, ip.length());
    let header = frame.at::<8>(start)?;
    Problem::read(I::FAMILY, header.get::<0, _>(), header.get::<1, _>(), 0)?;

    let quote = I::at(frame, start + 8)?;
    let (reply, protocol) = (quote.transport().ok()?, quote.protocol());
    let quote_end = start + 8 + reply.header_length() as usize + 8;
    let flow = reply.flow().reversed();
    let is_whole = quote_end <= ETHERNET + length as usize && length as usize <= ip.remaining();
    if !is_whole || !matches!(protocol, TCP | UDP) || !flow.service.is(&ip.destination(), I::FAMILY)
    {
        return None;
    }
    let directory = image.directory()?;
    let lane = directory.lane_of(image, &flow, protocol).filter(|l| l.translates == 0)?;
    let backend = look(image, directory, lane, &flow, &FlowTable)?;
    // No error may be answered with another.
    (length <= backend.mtu.into()).then_some(Quoted { lane, backend, length })
}
