//! ```text
//! copy -> run the balancer -> read its verdict from its counters -> filter -> copy -> report
//! ```
#![allow(unsafe_code, reason = "helpers reach the packet through pointers")]

use core::hint::black_box;

use aya_ebpf::{
    bindings::{
        xdp_action::{XDP_DROP, XDP_PASS},
        xdp_md,
    },
    helpers::{bpf_ktime_get_ns, bpf_xdp_get_buff_len, bpf_xdp_load_bytes},
    macros::xdp,
    programs::XdpContext,
};
use lb_common::{
    capture::{Ends, Outcome, SNAP_LENGTH},
    counters::CounterId,
    headers::Wire,
};

use crate::maps::{self, Entry};

#[xdp(frags)]
fn turnout_capture(context: XdpContext) -> u32 {
    let frame = Frame(context.ctx);
    let (Some(entry), Some(filter), false) =
        (Entry::of_this_cpu(), maps::filter(), maps::ring_is_full())
    else {
        maps::count_missed();
        return balance(frame.0);
    };
    let is_request_wanted = is_wanted(frame.0, 0) != 0;
    entry.sighting.lengths = [frame.length(), 0];
    let kept = frame.copy(entry, 0);

    let (trail, answered) = (maps::events(CounterId::TRAIL), maps::events(CounterId::ANSWERED));
    let action = balance(frame.0);
    let trail = maps::events(CounterId::TRAIL).wrapping_sub(trail) as u32;
    let outcome = match (action, trail) {
        (XDP_PASS, _) => return action,
        (XDP_DROP, 0) => Outcome::DEFERRED,
        (XDP_DROP, _) => Outcome::DROPPED,
        (_, 1..) => Outcome::REFUSED,
        _ if maps::events(CounterId::ANSWERED) != answered => Outcome::ANSWERED,
        _ => Outcome::FORWARDED,
    };
    // Only its rewrite shows whose a NAT reply is.
    if (filter.only_drops != 0 && !outcome.is_drop())
        || !(is_request_wanted || is_wanted(frame.0, 1) != 0)
    {
        return action;
    }
    let sighting = &mut entry.sighting;
    (sighting.outcome, sighting.reason) = (outcome, trail.wrapping_sub(1));
    // SAFETY: the helper has no preconditions.
    sighting.time = unsafe { bpf_ktime_get_ns() };
    let mut kept_after = 0;
    if action != XDP_DROP {
        sighting.lengths[1] = frame.length();
        kept_after = frame.copy(entry, kept);
    }
    entry.send(kept + kept_after);
    action
}

/// A tail call ends only the function that makes it, so the balancer returns to this one's caller.
/// It is exported, or the verifier would take the fallback for the only result.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn balance(context: *mut xdp_md) -> u32 {
    maps::jump_to_balancer(&XdpContext::new(context));
    black_box(XDP_PASS)
}

/// Exported, so that the verifier checks it once.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn is_wanted(context: *mut xdp_md, is_reply: u32) -> u32 {
    let Some(filter) = maps::filter().filter(|filter| !filter.takes_any()) else { return 1 };
    let ends = Ends::read(Frame(context)).map(|it| if is_reply == 0 { it } else { it.reversed() });
    ends.is_some_and(|ends| filter.takes(&ends)).into()
}

#[derive(Clone, Copy)]
struct Frame(*mut xdp_md);

impl Frame {
    #[inline(always)]
    fn length(self) -> u32 {
        // SAFETY: the context is this packet's.
        unsafe { bpf_xdp_get_buff_len(self.0) as u32 }
    }

    /// Returns how many bytes it has kept.
    #[inline(always)]
    fn copy(self, entry: &mut Entry, at: usize) -> usize {
        // In a form whose bounds the verifier sees.
        let kept = black_box((self.length() as usize).wrapping_sub(1)).min(SNAP_LENGTH - 1) + 1;
        let to = entry.frames[black_box(at).min(SNAP_LENGTH)..].as_mut_ptr();
        // SAFETY: there is room for a frame from there on, and the helper checks the frame's bounds.
        unsafe { bpf_xdp_load_bytes(self.0, 0, to.cast(), kept as u32) };
        kept
    }
}

impl Wire for Frame {
    #[inline(always)]
    fn words<const N: usize>(self, offset: u32) -> Option<[u32; N]> {
        let mut words = [0; N];
        let to = words.as_mut_ptr().cast();
        // SAFETY: `words` has room, and the helper checks the frame's bounds.
        (unsafe { bpf_xdp_load_bytes(self.0, offset, to, 4 * N as u32) } == 0).then_some(words)
    }
}
