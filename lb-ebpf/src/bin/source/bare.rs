//! The least that any balancer in a tunnel must do: make room, and write a header.

use aya_ebpf::{
    bindings::xdp_action::{XDP_ABORTED, XDP_TX},
    macros::xdp,
    programs::XdpContext,
};

use crate::frame::Frame;

#[xdp(frags)]
fn bare(context: XdpContext) -> u32 {
    let frame = Frame::new(&context);
    let Some(head) = frame.grow_head(20).and_then(|()| frame.head::<34>()) else {
        return XDP_ABORTED;
    };
    // Any bytes cost the same.
    head.set::<0, _>([1_u64, 2, 3, 4]);
    head.set::<32, _>(5_u16);
    XDP_TX
}
