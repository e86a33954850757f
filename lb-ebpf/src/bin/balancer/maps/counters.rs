//! Counting: in this CPU's row, and for the schedulers in the row that all share.

use aya_ebpf::{Global, btf_maps::Array, helpers::bpf_get_smp_processor_id, macros::btf_map};
use lb_common::{
    counters::{Counter, CounterId},
    schedule::Board,
    shared::Shared,
    tracking::Bucket,
};

use super::{Mapped, random, shared};

#[btf_map(name = "counters")]
static COUNTERS: Array<[u64; 2], 1> = Array::new();

#[unsafe(no_mangle)]
static COUNTER_COLUMNS: Global<u32> = Global::new(0x7475_0002);
/// The index of the shared row's first column.
#[unsafe(no_mangle)]
static SHARED_ROW: Global<u32> = Global::new(0x7475_0003);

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

impl Board for Mapped {
    #[inline(always)]
    fn random(&self) -> u32 {
        random()
    }

    #[inline(always)]
    fn word(&self, id: CounterId) -> Option<&Shared> {
        Some(&shared::<_, Counter, 1>(&COUNTERS, SHARED_ROW.load().wrapping_add(id.0))?[0])
    }

    #[inline(always)]
    fn rung(&self, offset: u64) -> Option<&Bucket> {
        // SAFETY: it lies within the image, and a ladder is only ever accessed as shared words.
        Some(unsafe { &*self.pointer(offset) })
    }
}
