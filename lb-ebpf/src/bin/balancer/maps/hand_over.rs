//! Handing a packet on: to NAT's programs, or to the controller.

use aya_ebpf::{
    btf_maps::{PerCpuArray, ProgramArray, RingBuf},
    helpers::bpf_ringbuf_output,
    macros::btf_map,
};

use super::{Rationed, may_send, own};
use crate::frame::{ETHERNET, Frame};

/// Of a jumbo frame.
const PACKET_WORDS: usize = 9216 / 4;

#[btf_map(name = "nat")]
static NAT: ProgramArray<2> = ProgramArray::new();

/// IP packets for the controller to send through the kernel.
#[btf_map(name = "unrouted")]
static UNROUTED: RingBuf<u8, { 1 << 20 }> = RingBuf::new();
#[btf_map(name = "copy")]
static COPY: PerCpuArray<[u32; PACKET_WORDS], 1> = PerCpuArray::new();

/// NAT's programs, in the order in which the controller loads them.
#[derive(Clone, Copy)]
pub enum Stage {
    Translate,
    Open,
}

/// Returns only if no service uses NAT, or the packet has jumped too often.
#[inline(always)]
pub fn jump(frame: Frame, to: Stage) {
    // SAFETY: nothing on the stack needs dropping.
    unsafe { NAT.tail_call(&frame.context(), to as u32) }
}

/// `None` if the controller is not keeping up, or is not there.
#[inline(never)]
pub fn hand_to_controller(frame: Frame) -> Option<()> {
    let (copy, length) = (own::<_, [u32; PACKET_WORDS], _>(&COPY, 0)?, frame.packet_length());
    may_send(Rationed::Unrouted).then_some(())?;
    frame.load(ETHERNET, copy, length)?;
    let length = core::hint::black_box(length);
    let bytes: &[u8] = bytemuck::must_cast_slice(copy);
    let (ring, packet) = (core::ptr::from_ref(&UNROUTED).cast_mut().cast(), bytes.get(..length)?);
    // SAFETY: the ring is a map, and the helper only reads the packet.
    let result =
        unsafe { bpf_ringbuf_output(ring, packet.as_ptr().cast_mut().cast(), length as u64, 0) };
    (result == 0).then_some(())
}
