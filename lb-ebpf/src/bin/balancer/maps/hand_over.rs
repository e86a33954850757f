//! Handing a packet on: to a further program, or to the controller.

use aya_ebpf::{
    btf_maps::{PerCpuArray, ProgramArray, RingBuf},
    helpers::bpf_ringbuf_output,
    macros::btf_map,
};
use lb_common::{
    slow::{Deferral, LONGEST_FRAME, RING_BYTES},
    stage::Stage,
};

use super::{is_loaded, own};
use crate::frame::Frame;

#[btf_map(name = "stages")]
static STAGES: ProgramArray<{ Stage::COUNT }> = ProgramArray::new();

#[btf_map(name = "deferred")]
static DEFERRED: RingBuf<u8, { RING_BYTES as usize }> = RingBuf::new();
#[btf_map(name = "copy")]
static COPY: PerCpuArray<[u32; size_of::<Entry>() / 4], 1> = PerCpuArray::new();

#[repr(C)]
struct Entry {
    deferral: Deferral,
    frame: [u32; LONGEST_FRAME / 4],
}

/// Returns only if that program is not loaded, or the packet has jumped too often.
#[inline(always)]
pub fn jump(frame: Frame, to: Stage) {
    if is_loaded(to.needs()) {
        // SAFETY: nothing on the stack needs dropping.
        unsafe { STAGES.tail_call(&frame.context(), to as u32) }
    }
}

/// Sends the frame's first `length` bytes. `None` if the ring is full.
#[inline(always)]
pub fn send_to_controller(deferral: &Deferral, frame: Frame, length: u32) -> Option<()> {
    let entry = own::<_, Entry, _>(&COPY, 0)?;
    entry.deferral = *deferral;
    frame.load(0, &mut entry.frame, length as usize)?;
    let length = Some(core::hint::black_box(length as usize)).filter(|n| *n <= LONGEST_FRAME)?;
    let ring = core::ptr::from_ref(&DEFERRED).cast_mut().cast();
    let (entry, length) = (core::ptr::from_mut(entry).cast(), size_of::<Deferral>() + length);
    // SAFETY: the ring is a map, and the entry is at least that long.
    (unsafe { bpf_ringbuf_output(ring, entry, length as u64, 0) } == 0).then_some(())
}
