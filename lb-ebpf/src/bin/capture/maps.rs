//! The capture's own maps, and those that it shares with the balancer.
#![allow(unsafe_code, reason = "map memory is reached through pointers")]

use core::{hint::black_box, ptr};

use aya_ebpf::{
    Global,
    bindings::{BPF_RB_AVAIL_DATA, BPF_RB_NO_WAKEUP},
    btf_maps::{Array, PerCpuArray, ProgramArray, RingBuf},
    helpers::{bpf_get_smp_processor_id, bpf_ringbuf_output, bpf_ringbuf_query},
    macros::btf_map,
    programs::XdpContext,
};
use lb_common::{
    capture::{Filter, RING_BYTES, SNAP_LENGTH, Sighting},
    counters::CounterId,
    stage::Stage,
};

#[btf_map(name = "counters")]
static COUNTERS: Array<[u64; 2], 1> = Array::new();
#[btf_map(name = "stages")]
static STAGES: ProgramArray<{ Stage::COUNT }> = ProgramArray::new();
#[unsafe(no_mangle)]
static COUNTER_COLUMNS: Global<u32> = Global::new(0x7475_0002);

#[btf_map(name = "filter")]
static FILTER: Array<[u64; size_of::<Filter>() / 8], 1> = Array::new();
#[btf_map(name = "sightings")]
static SIGHTINGS: RingBuf<u8, RING_BYTES> = RingBuf::new();
#[btf_map(name = "missed")]
static MISSED: PerCpuArray<u64, 1> = PerCpuArray::new();
#[btf_map(name = "entry")]
static ENTRY: PerCpuArray<[u64; size_of::<Entry>() / 8], 1> = PerCpuArray::new();

#[repr(C)]
pub struct Entry {
    pub sighting: Sighting,
    pub frames: [u8; 2 * SNAP_LENGTH],
}

impl Entry {
    #[inline(always)]
    pub fn of_this_cpu() -> Option<&'static mut Self> {
        // SAFETY: it fits, any bits are valid, and XDP programs do not nest.
        ENTRY.get_ptr_mut(0).map(|entry| unsafe { &mut *entry.cast() })
    }

    /// With the first `kept` bytes of `frames`. The reader polls, so nothing need wake it.
    #[inline(always)]
    pub fn send(&mut self, kept: usize) {
        let length = size_of::<Sighting>() + black_box(kept).min(2 * SNAP_LENGTH);
        let (entry, flags) = (ptr::from_mut(self).cast(), BPF_RB_NO_WAKEUP.into());
        // SAFETY: the ring is a map, and the entry is at least that long.
        if unsafe { bpf_ringbuf_output(ring(), entry, length as u64, flags) } != 0 {
            count_missed();
        }
    }
}

#[inline(always)]
fn ring() -> *mut core::ffi::c_void {
    ptr::from_ref(&SIGHTINGS).cast_mut().cast()
}

#[inline(always)]
pub fn ring_is_full() -> bool {
    // SAFETY: the ring is a map.
    let unread = unsafe { bpf_ringbuf_query(ring(), BPF_RB_AVAIL_DATA.into()) };
    unread as usize > RING_BYTES - size_of::<Entry>()
}

#[inline(always)]
pub fn count_missed() {
    if let Some(missed) = MISSED.get_ptr_mut(0) {
        // SAFETY: only this CPU writes it.
        unsafe { *missed = (*missed).wrapping_add(1) }
    }
}

#[inline(always)]
pub fn filter() -> Option<&'static Filter> {
    // SAFETY: it fits, any bits are valid, and it is written before the program runs.
    FILTER.get_ptr(0).map(|filter| unsafe { &*filter.cast() })
}

/// In this CPU's row, which nothing else changes while a packet is here.
#[inline(always)]
pub fn events(id: CounterId) -> u64 {
    // SAFETY: the helper has no preconditions.
    let cpu = unsafe { bpf_get_smp_processor_id() };
    let counter = COUNTERS.get_ptr(cpu.wrapping_mul(COUNTER_COLUMNS.load()).wrapping_add(id.0));
    // SAFETY: it points into the map.
    counter.map_or(0, |counter| unsafe { (&raw const (*counter)[1]).read_volatile() })
}

#[inline(always)]
pub fn jump_to_balancer(context: &XdpContext) {
    // SAFETY: nothing on the stack needs dropping.
    unsafe { STAGES.tail_call(context, Stage::Entry as u32) }
}
