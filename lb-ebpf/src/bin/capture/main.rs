//! Stands in front of the balancer while `turnout capture` runs, and only then.
#![cfg_attr(target_arch = "bpf", no_std, no_main)]

use lb_ebpf as _;

#[cfg(target_arch = "bpf")]
mod maps;
#[cfg(target_arch = "bpf")]
mod program;

#[cfg(not(target_arch = "bpf"))]
fn main() {}
