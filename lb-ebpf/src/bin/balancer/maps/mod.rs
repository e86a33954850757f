//! The maps, behind the traits of `lb-common`.
//!
//! The controller creates those that it shares at the size that the configuration needs, so the
//! sizes here only describe their shape. It sets each `Global` before loading; their initial
//! values are distinct and unlikely, or the linker might merge them with literals.
#![allow(unsafe_code, reason = "map memory is reached through pointers")]

mod counters;
mod hand_over;
mod image;
mod tables;
mod tenure;
mod time;

use aya_ebpf::{
    Global,
    btf_maps::{Array, PerCpuArray},
    helpers::bpf_get_prandom_u32,
    macros::btf_map,
};
pub use counters::count;
pub use hand_over::{jump, send_to_controller};
pub use image::Mapped;
use lb_common::{features::Features, hints::usually, key::Window};
pub use tables::{FlowTable, Translations, fragment_cell};
pub use tenure::{is_fenced, tenure};
pub use time::{Rationed, may_send, now};

use crate::{
    compose::{BODY_WORDS, Body},
    scratch::Scratch,
};

#[btf_map(name = "scratch")]
static SCRATCH: PerCpuArray<[u64; size_of::<Scratch>().div_ceil(8)], 1> = PerCpuArray::new();
#[btf_map(name = "body")]
static BODY: PerCpuArray<[u32; BODY_WORDS], 1> = PerCpuArray::new();

#[btf_map(name = "window")]
static WINDOW: PerCpuArray<Window, 1> = PerCpuArray::new();

#[unsafe(no_mangle)]
static FEATURES: Global<u32> = Global::new(0x7475_00ff);

#[inline(always)]
pub fn is_loaded(feature: Features) -> bool {
    Features(FEATURES.load()).has(feature)
}

#[inline(always)]
pub fn window() -> Option<&'static mut Window> {
    own(&WINDOW, 0)
}

#[inline(always)]
pub fn scratch() -> Option<&'static mut Scratch> {
    own(&SCRATCH, 0)
}

#[inline(always)]
pub fn body() -> Option<&'static mut Body> {
    own(&BODY, 0)
}

#[inline(always)]
pub fn random() -> u32 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_get_prandom_u32() }
}

#[inline(always)]
fn shared<T, Words, const N: usize>(map: &'static Array<T, N>, index: u32) -> Option<&'static Words>
where
    Words: lb_common::shared::SharedWords,
{
    const { assert!(size_of::<T>() == size_of::<Words>()) };
    // SAFETY: the sizes agree, and `SharedWords` may be changed by others at any time.
    value(map, index).map(|value| unsafe { &*value.cast() })
}

#[inline(always)]
fn value<T, const N: usize>(map: &Array<T, N>, index: u32) -> Option<*const T> {
    let value = map.get_ptr(index);
    usually(value.is_some()).and(value)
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
