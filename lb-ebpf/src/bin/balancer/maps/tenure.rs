//! The lease of a cluster's member, and whether it holds the claimed addresses.

use aya_ebpf::{btf_maps::Array, macros::btf_map};
use lb_common::{image::Lane, tenure::Tenure};

use super::{shared, time::ticks};

#[btf_map(name = "tenure")]
static TENURE: Array<[u64; 2], 1> = Array::new();

#[inline(always)]
pub fn tenure() -> Option<&'static Tenure> {
    shared(&TENURE, 0)
}

/// Whether the other members may have gone on to another primary by now.
#[inline(always)]
pub fn is_fenced(lane: &Lane) -> bool {
    lane.has(Lane::LEASED) && tenure().is_none_or(|tenure| ticks() >= tenure.deadline.load())
}
