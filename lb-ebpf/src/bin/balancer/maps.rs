//! The maps, behind the traits of `lb-common`. The controller creates those that it shares at
//! the size that the configuration needs, so the sizes here only describe their shape.
#![allow(unsafe_code, reason = "map memory is reached through pointers")]

use aya_ebpf::{
    Global,
    btf_maps::{Array, ArrayOfMaps, PerCpuArray},
    helpers::{bpf_get_smp_processor_id, generated::bpf_jiffies64},
    macros::btf_map,
};
use bytemuck::Pod;
use lb_common::{
    counters::{Counter, CounterId},
    image::{BLOCK_ALIGN, Image, Lane, PAGE},
    shared::Shared,
    tracking::{Bucket, Details, Tick, Tracker},
};

#[btf_map(name = "image")]
static IMAGE: Array<[u64; PAGE / 8], 1> = Array::new();
#[btf_map(name = "counters")]
static COUNTERS: Array<[u64; 2], 1> = Array::new();
#[btf_map(name = "buckets")]
static BUCKETS: Array<[u64; size_of::<Bucket>() / 8], 1> = Array::new();
#[btf_map(name = "details")]
static DETAILS: Array<[u64; size_of::<Details>() / 8], 1> = Array::new();
#[btf_map(name = "failures")]
static FAILURES: Array<u64, 1> = Array::new();

/// For each CPU: the tick of its latest ICMP error, and how many it sent in that tick.
#[btf_map(name = "icmp_sent")]
static ICMP_SENT: PerCpuArray<[u64; 2], 1> = PerCpuArray::new();

/// Where `read_clock` leaves the time for the controller.
#[btf_map(name = "clock")]
static CLOCK: Array<u64, 1> = Array::new();

/// No packet reads this. The kernel ends an update of a map of maps only when every program
/// that was running has returned, which is how the controller waits for them.
#[btf_map(name = "barrier")]
static BARRIER: ArrayOfMaps<Array<u64, 1>, 1> = ArrayOfMaps::new();

// The controller sets these before loading, so the verifier knows them. Their initial values
// are distinct and unlikely, or the linker might merge them with literals.
#[unsafe(no_mangle)]
static FLAT_MASK: Global<u64> = Global::new(0x7475_726e_0000_0001);
#[unsafe(no_mangle)]
static COUNTER_COLUMNS: Global<u32> = Global::new(0x7475_0002);

/// How a program reaches the image.
pub trait Mapped: Image + Sized {
    fn open() -> Option<Self>;
}

/// An image that is one map value: a read costs a mask, which only the verifier needs, and an
/// addition.
#[derive(Clone, Copy)]
pub struct Flat {
    base: *const u8,
    mask: u64,
}

impl Mapped for Flat {
    #[inline(always)]
    fn open() -> Option<Self> {
        Some(Self { base: IMAGE.get_ptr(0)?.cast(), mask: FLAT_MASK.load() })
    }
}

impl Image for Flat {
    #[inline(always)]
    fn at<T: Pod>(&self, offset: u64) -> Option<&T> {
        const { assert!(size_of::<T>() as u64 <= BLOCK_ALIGN) };
        // SAFETY: a whole block lies beyond the mask. The controller aligns what it
        // writes, and leaves it alone while the root leads to it.
        Some(unsafe { &*self.base.add((offset & self.mask) as usize).cast() })
    }

    #[inline(always)]
    fn root(&self) -> Option<u64> {
        root(self)
    }
}

/// An image of many pages, for more than the verifier lets one value hold. A read is a lookup.
#[derive(Clone, Copy)]
pub struct Paged;

impl Mapped for Paged {
    #[inline(always)]
    fn open() -> Option<Self> {
        Some(Self)
    }
}

impl Image for Paged {
    #[inline(always)]
    fn at<T: Pod>(&self, offset: u64) -> Option<&T> {
        let page = IMAGE.get_ptr((offset / PAGE as u64) as u32)?.cast::<u8>();
        // Or the compiler adds to the pointer before it tests for null, which the verifier forbids.
        let page = core::hint::black_box(page);
        // The controller aligns each value to its size, rounded up to a power of two.
        let within = offset as usize & (PAGE - size_of::<T>().next_power_of_two());
        // SAFETY: as for `Flat`, and the value ends within the page.
        Some(unsafe { &*page.add(within).cast() })
    }

    #[inline(always)]
    fn root(&self) -> Option<u64> {
        root(self)
    }
}

#[inline(always)]
fn root(image: &impl Image) -> Option<u64> {
    // SAFETY: a reference is valid to read. Volatile keeps the compiler from reading it twice.
    Some(unsafe { core::ptr::from_ref(&image.header()?.root).read_volatile() })
}

#[inline(always)]
fn shared<T, Words, const N: usize>(map: &'static Array<T, N>, index: u32) -> Option<&'static Words>
where
    Words: lb_common::shared::SharedWords,
{
    const { assert!(size_of::<T>() == size_of::<Words>()) };
    // SAFETY: the sizes agree, and `SharedWords` may be changed by others at any time.
    map.get_ptr(index).map(|value| unsafe { &*value.cast() })
}

#[inline(always)]
pub fn count(id: CounterId, bytes: u32) {
    // SAFETY: the helper has no preconditions.
    let cpu = unsafe { bpf_get_smp_processor_id() };
    let index = cpu.wrapping_mul(COUNTER_COLUMNS.load()).wrapping_add(id.0);
    if let Some([packets, total]) = shared::<_, Counter, 1>(&COUNTERS, index) {
        // Only this CPU writes its row.
        packets.store(packets.load().wrapping_add(1));
        total.store(total.load().wrapping_add(bytes.into()));
    }
}

#[inline(always)]
fn ticks() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_jiffies64() }
}

#[inline(always)]
pub fn publish_clock() {
    if let Some(clock) = shared::<_, Shared, 1>(&CLOCK, 0) {
        clock.store(ticks());
    }
}

/// Whether this CPU may send another ICMP error in this tick.
#[inline(always)]
pub fn may_send_icmp() -> bool {
    const PER_TICK: u64 = 64;
    let Some(sent) = ICMP_SENT.get_ptr_mut(0) else { return false };
    // SAFETY: the value is this CPU's, and XDP programs do not nest.
    let [tick, count] = unsafe { &mut *sent };
    let now = ticks();
    *count = if *tick == now { *count + 1 } else { 1 };
    *tick = now;
    *count <= PER_TICK
}

pub struct FlowTable;

impl Tracker for FlowTable {
    #[inline(always)]
    fn now(&self) -> Tick {
        ticks() as Tick
    }

    #[inline(always)]
    fn bucket(&self, index: u32) -> Option<&Bucket> {
        shared(&BUCKETS, index)
    }

    #[inline(always)]
    fn details(&self, index: u32) -> Option<&Details> {
        shared(&DETAILS, index)
    }

    #[inline(always)]
    fn count_failed_record(&self, lane: &Lane) {
        count(lane.counters.failed_records(), 0);
    }

    #[inline(always)]
    fn restart_clock(&self, cell: u32) {
        if let Some(failure) = shared::<_, Shared, 1>(&FAILURES, cell) {
            failure.store(ticks());
        }
    }
}
