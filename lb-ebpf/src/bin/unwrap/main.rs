//! The tc programs that `turnout backend` attaches. One takes tunnel headers off incoming
//! packets, and the other has TCP clients leave room for them.
#![cfg_attr(target_arch = "bpf", no_std, no_main)]

use lb_ebpf as _;

#[cfg(target_arch = "bpf")]
mod ip;
#[cfg(target_arch = "bpf")]
mod mss;
#[cfg(target_arch = "bpf")]
mod program;
#[cfg(target_arch = "bpf")]
mod tunnel;

#[cfg(not(target_arch = "bpf"))]
fn main() {}
