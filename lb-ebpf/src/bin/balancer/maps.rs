//! The maps, behind the traits of `lb-common`. The controller creates those that it shares at
//! the size that the configuration needs, so the sizes here only describe their shape.
#![allow(unsafe_code, reason = "map memory is reached through pointers")]

use aya_ebpf::{
    Global,
    btf_maps::{Array, ArrayOfMaps, PerCpuArray, ProgramArray, RingBuf},
    helpers::{bpf_get_smp_processor_id, bpf_ringbuf_output, generated::bpf_jiffies64},
    macros::btf_map,
};
use bytemuck::Pod;
use lb_common::{
    counters::{Counter, CounterId},
    image::{BLOCK_ALIGN, Image, Lane, PAGE},
    nat::{Extension, NatTable, Record},
    shared::Shared,
    tracking::{Bucket, Details, Tick, Tracker},
};

use crate::{
    compose::{BODY_WORDS, Body},
    frame::{ETHERNET, Frame},
    nat::Scratch,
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

#[btf_map(name = "records")]
static RECORDS: Array<[u64; size_of::<Record>() / 8], 1> = Array::new();
#[btf_map(name = "extensions")]
static EXTENSIONS: Array<[u64; size_of::<Extension>() / 8], 1> = Array::new();
#[btf_map(name = "index")]
static INDEX: Array<[u64; size_of::<Bucket>() / 8], 1> = Array::new();

#[btf_map(name = "nat")]
static NAT: ProgramArray<1> = ProgramArray::new();

/// IP packets for the controller to send through the kernel.
#[btf_map(name = "unrouted")]
static UNROUTED: RingBuf<u8, { 1 << 20 }> = RingBuf::new();

/// For each CPU and each [`Rationed`]: the latest tick, and how many were sent in it.
#[btf_map(name = "rations")]
static RATIONS: PerCpuArray<[u64; 2], 3> = PerCpuArray::new();
#[btf_map(name = "scratch")]
static SCRATCH: PerCpuArray<[u64; size_of::<Scratch>().div_ceil(8)], 1> = PerCpuArray::new();
#[btf_map(name = "body")]
static BODY: PerCpuArray<[u32; BODY_WORDS], 1> = PerCpuArray::new();
#[btf_map(name = "copy")]
static COPY: PerCpuArray<[u32; 9216 / 4], 1> = PerCpuArray::new();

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

/// Returns only if no service uses NAT.
#[inline(always)]
pub fn jump_to_nat(frame: Frame) {
    // SAFETY: nothing on the stack needs dropping.
    unsafe { NAT.tail_call(&frame.context(), 0) }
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

/// This CPU's value. Only one caller at a time may hold it, and it holds what the last
/// packet left, or zeros.
#[inline(always)]
fn own<T, Value, const N: usize>(
    map: &PerCpuArray<T, N>,
    index: u32,
) -> Option<&'static mut Value> {
    const { assert!(size_of::<Value>() <= size_of::<T>()) };
    // SAFETY: it fits, it is aligned to 8, and XDP programs do not nest.
    map.get_ptr_mut(index).map(|value| unsafe { &mut *value.cast() })
}

#[inline(always)]
pub fn scratch() -> Option<&'static mut Scratch> {
    own(&SCRATCH, 0)
}

#[inline(always)]
pub fn body() -> Option<&'static mut Body> {
    own(&BODY, 0)
}

/// `None` if the controller is not keeping up, or is not there.
#[inline(never)]
pub fn hand_to_controller(frame: Frame) -> Option<()> {
    let (copy, length) = (own::<_, [u32; 9216 / 4], _>(&COPY, 0)?, frame.packet_length());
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

pub struct Translations;

impl NatTable for Translations {
    #[inline(always)]
    fn now(&self) -> Tick {
        ticks() as Tick
    }

    #[inline(always)]
    fn record(&self, index: u32) -> Option<&Record> {
        shared(&RECORDS, index)
    }

    #[inline(always)]
    fn extension(&self, index: u32) -> Option<&Extension> {
        shared(&EXTENSIONS, index)
    }

    #[inline(always)]
    fn index(&self, bucket: u32) -> Option<&Bucket> {
        shared(&INDEX, bucket)
    }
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
