//! What the BPF objects share. Each folder in `bin` is one object; on any other target
//! they are empty, so that workspace-wide commands work.
#![no_std]
#![cfg(target_arch = "bpf")]

pub mod bytes;
pub mod rewrite;
pub mod skb;
mod tunnel;

/// Panics are unreachable: the verifier refuses a program that could get here.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}

/// The kernel offers some helpers only to programs under a GPL-compatible licence.
#[allow(unsafe_code, reason = "the loader finds the licence by its section")]
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";
