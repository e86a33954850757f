//! VLAN tags. A frame loses its tag on arrival, so that nothing else need know of them, and gets
//! one as it leaves: its backend's, or its own again if it is answered or passed.

use lb_common::image::{Image, Tag};

use crate::{
    frame::{ETHERNET, Frame},
    maps::{self, Mapped},
};

const LENGTH: usize = 4;

/// Takes the frame's tag off and keeps it. If it belongs to no configured interface, it is left
/// as it is and the result is false.
#[inline(never)]
pub fn enter(frame: Frame) -> bool {
    let enter = || {
        let (image, scratch) = (Mapped::open()?, maps::scratch()?);
        if let Some(replay) = frame.replay() {
            scratch.tag = replay.tag;
            return Some(());
        }
        scratch.tag = 0;
        let head = frame.head::<{ ETHERNET + LENGTH }>()?;
        let is_tagged = matches!(u16::from_be(head.get::<12, _>()), Tag::CUSTOMER | Tag::SERVICE);
        let tag = if is_tagged { head.get::<12, _>() } else { 0 };
        image.directory()?.links.link(&image, frame.ingress(), Tag::from_word(tag))?;
        if is_tagged {
            let macs: [u32; 3] = head.part::<0, 12>().words();
            frame.grow_head(-(LENGTH as i32))?;
            frame.head::<12>()?.set_words(macs);
            scratch.tag = tag;
        }
        Some(())
    };
    enter().is_some()
}

/// `tag` is in wire order.
#[inline(always)]
pub fn push(frame: Frame, tag: u32) -> Option<()> {
    frame.grow_head(LENGTH as i32)?;
    let head = frame.head::<{ 12 + LENGTH }>()?;
    let [a, b, c] = head.part::<LENGTH, 12>().words();
    head.set_words([a, b, c, tag]);
    Some(())
}

/// Gives the frame the tag that it came with.
#[inline(always)]
pub fn restore(frame: Frame) {
    if let Some(tag @ 1..) = maps::scratch().map(|scratch| scratch.tag) {
        push(frame, tag);
    }
}
