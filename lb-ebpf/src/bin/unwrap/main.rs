//! The tc program that `turnout backend` attaches: it takes IPIP headers off incoming packets.
#![cfg_attr(target_arch = "bpf", no_std, no_main)]

use lb_ebpf as _;

#[cfg(target_arch = "bpf")]
mod program;
#[cfg(target_arch = "bpf")]
mod tunnel;

#[cfg(not(target_arch = "bpf"))]
fn main() {}
