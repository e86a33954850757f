//! Counting, in this CPU's row.

use aya_ebpf::{Global, btf_maps::Array, helpers::bpf_get_smp_processor_id, macros::btf_map};
use lb_common::counters::{Counter, CounterId};

use super::shared;

#[btf_map(name = "counters")]
static COUNTERS: Array<[u64; 2], 1> = Array::new();

#[unsafe(no_mangle)]
static COUNTER_COLUMNS: Global<u32> = Global::new(0x7475_0002);

/// Adds to both words of a [`Counter`].
#[inline(always)]
pub fn count(id: CounterId, packets: u32, bytes: u32) {
    // SAFETY: the helper has no preconditions.
    let cpu = unsafe { bpf_get_smp_processor_id() };
    let index = cpu.wrapping_mul(COUNTER_COLUMNS.load()).wrapping_add(id.0);
    if let Some([first, second]) = shared::<_, Counter, 1>(&COUNTERS, index) {
        // Only this CPU writes its row.
        first.store(first.load().wrapping_add(packets.into()));
        second.store(second.load().wrapping_add(bytes.into()));
    }
}
