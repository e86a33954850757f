//! A loop that the verifier checks once, and not once for each round.
#![cfg_attr(target_arch = "bpf", allow(unsafe_code, reason = "calls the bpf_loop helper"))]

use core::ops::ControlFlow;

/// Calls `round` with 0, 1, 2 and so on, at most `rounds` times.
#[cfg(not(target_arch = "bpf"))]
pub fn repeat(rounds: u32, round: impl FnMut(u32) -> ControlFlow<()>) {
    let _ = (0..rounds).try_for_each(round);
}

#[cfg(target_arch = "bpf")]
#[inline(always)]
pub fn repeat<F: FnMut(u32) -> ControlFlow<()>>(rounds: u32, mut round: F) {
    type Callback<F> = extern "C" fn(u32, &mut F) -> u64;
    extern "C" fn call<F: FnMut(u32) -> ControlFlow<()>>(index: u32, round: &mut F) -> u64 {
        // The verifier must see that the result is 0 or 1.
        core::hint::black_box(u64::from(round(index).is_break())) & 1
    }
    const BPF_LOOP: usize = 181;
    // SAFETY: a helper is called by its number, and this is that helper's signature.
    let bpf_loop: extern "C" fn(u32, Callback<F>, &mut F, u64) -> i64 =
        unsafe { core::mem::transmute(BPF_LOOP) };
    bpf_loop(rounds, call::<F>, &mut round, 0);
}
