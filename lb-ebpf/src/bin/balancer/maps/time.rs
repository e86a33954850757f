//! The tick count, and what is limited by it.

use aya_ebpf::{
    btf_maps::{Array, ArrayOfMaps, PerCpuArray},
    helpers::generated::bpf_jiffies64,
    macros::{btf_map, socket_filter},
    programs::SkBuffContext,
};
use lb_common::{shared::Shared, slow::Errand, tracking::Tick};

use super::{own, shared};

/// Where `read_clock` leaves the time for the controller.
#[btf_map(name = "clock")]
static CLOCK: Array<u64, 1> = Array::new();

/// No packet reads this. The kernel ends an update of a map of maps only when every program
/// that was running has returned, which is how the controller waits for them.
#[btf_map(name = "barrier")]
static BARRIER: ArrayOfMaps<Array<u64, 1>, 1> = ArrayOfMaps::new();

/// For each CPU and each [`Rationed`]: the latest period, and how many were sent in it.
#[btf_map(name = "rations")]
static RATIONS: PerCpuArray<[u64; 2], { 2 + Errand::COUNT }> = PerCpuArray::new();

#[inline(always)]
pub(super) fn ticks() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_jiffies64() }
}

#[inline(always)]
pub fn now() -> Tick {
    ticks() as Tick
}

/// Run by the controller, which has no other way to read the tick count.
#[socket_filter]
fn read_clock(_: SkBuffContext) -> i64 {
    if let Some(clock) = shared::<_, Shared, 1>(&CLOCK, 0) {
        clock.store(ticks());
    }
    0
}

/// Packets that a sender can provoke, and so are limited.
#[derive(Clone, Copy)]
pub struct Rationed {
    index: u32,
    /// The ration is given out for `1 << period_shift` ticks at once.
    period_shift: u32,
}

impl Rationed {
    pub const ERRORS: Self = Self { index: 0, period_shift: 0 };
    pub const RESETS: Self = Self { index: 1, period_shift: 0 };

    /// The fragments of a large datagram come in one burst. No errand can starve another.
    #[inline(always)]
    pub fn slow(errand: Errand) -> Self {
        Self { index: errand.0.wrapping_add(2), period_shift: 4 }
    }
}

/// Whether this CPU may send another now.
#[inline(always)]
pub fn may_send(kind: Rationed) -> bool {
    const PER_TICK: u64 = 64;
    let Some([period, count]) = own::<_, [u64; 2], _>(&RATIONS, kind.index) else { return false };
    let now = ticks() >> kind.period_shift;
    *count = if *period == now { *count + 1 } else { 1 };
    *period = now;
    *count <= PER_TICK << kind.period_shift
}
