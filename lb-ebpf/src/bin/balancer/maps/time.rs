//! The tick count, and what is limited by it.

use aya_ebpf::{
    btf_maps::{Array, ArrayOfMaps, PerCpuArray},
    helpers::generated::bpf_jiffies64,
    macros::btf_map,
};
use lb_common::shared::Shared;

use super::{own, shared};

/// Where `read_clock` leaves the time for the controller.
#[btf_map(name = "clock")]
static CLOCK: Array<u64, 1> = Array::new();

/// No packet reads this. The kernel ends an update of a map of maps only when every program
/// that was running has returned, which is how the controller waits for them.
#[btf_map(name = "barrier")]
static BARRIER: ArrayOfMaps<Array<u64, 1>, 1> = ArrayOfMaps::new();

/// For each CPU and each [`Rationed`]: the latest tick, and how many were sent in it.
#[btf_map(name = "rations")]
static RATIONS: PerCpuArray<[u64; 2], 3> = PerCpuArray::new();

#[inline(always)]
pub(super) fn ticks() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_jiffies64() }
}

#[inline(always)]
pub fn publish_clock() {
    if let Some(clock) = shared::<_, Shared, 1>(&CLOCK, 0) {
        clock.store(ticks());
    }
}

/// Packets that a sender can provoke, and so are limited.
#[derive(Clone, Copy)]
pub enum Rationed {
    Errors,
    Resets,
    Unrouted,
}

/// Whether this CPU may send another in this tick.
#[inline(always)]
pub fn may_send(kind: Rationed) -> bool {
    const PER_TICK: u64 = 64;
    let Some([tick, count]) = own::<_, [u64; 2], _>(&RATIONS, kind as u32) else { return false };
    let now = ticks();
    *count = if *tick == now { *count + 1 } else { 1 };
    *tick = now;
    *count <= PER_TICK
}
