//! The benchmark's packet source, which is not part of `turnout`. A test run that repeats hands
//! a program its own output, so this writes a fresh packet each time and then jumps to the
//! program being timed.
#![cfg_attr(target_arch = "bpf", no_std, no_main)]

use lb_ebpf as _;

#[cfg(target_arch = "bpf")]
mod bare;
#[cfg(target_arch = "bpf")]
#[allow(unused, reason = "shared with the balancer, which uses the rest")]
#[path = "../balancer/frame.rs"]
mod frame;
#[cfg(target_arch = "bpf")]
mod peer;
#[cfg(target_arch = "bpf")]
mod program;
#[cfg(target_arch = "bpf")]
mod script;

#[cfg(not(target_arch = "bpf"))]
fn main() {}
