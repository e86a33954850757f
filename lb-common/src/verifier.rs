//! Loops that the verifier can follow.
#![cfg_attr(target_arch = "bpf", allow(unsafe_code, reason = "calls the bpf_loop helper"))]

use core::ops::ControlFlow;

/// Calls `round` with 0, 1, 2 and so on, at most `rounds` times. The verifier checks the body a
/// few times and not for each round, but may then check each path through it, and through what
/// follows it, apart. Keep both short.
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

/// `value`, but the verifier cannot tell. It merges a loop's paths only while the variables look
/// alike on all of them.
#[inline(always)]
pub fn unknown(value: u32) -> u32 {
    static ZERO: crate::shared::Half = crate::shared::Half::new();
    // Not a sum, whose terms the compiler would regroup, and so keep `value` alive.
    value ^ ZERO.load()
}
