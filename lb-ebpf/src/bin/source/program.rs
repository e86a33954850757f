#![allow(unsafe_code, reason = "helpers, and a map value that only this program writes")]

use aya_ebpf::{
    bindings::xdp_action::{XDP_ABORTED, XDP_TX},
    btf_maps::{Array, ProgramArray},
    helpers::{bpf_ktime_get_ns, bpf_xdp_adjust_head},
    macros::{btf_map, xdp},
    programs::XdpContext,
};
use lb_common::{
    checksum::Sum,
    hash::{mix, scale},
};

use crate::{
    frame::{Bytes, Frame},
    script::{LONGEST_LIST, ListEntry, Offsets, Script},
};

#[btf_map(name = "script")]
pub static SCRIPT: Array<Script, 1> = Array::new();
#[btf_map(name = "list")]
static LIST: Array<ListEntry, LONGEST_LIST> = Array::new();
#[btf_map(name = "subject")]
static SUBJECT: ProgramArray<1> = ProgramArray::new();

#[xdp(frags)]
fn source(context: XdpContext) -> u32 {
    feed(context)
}

/// A program can jump only to those that, like itself, do or do not take several buffers.
#[xdp]
fn source_single(context: XdpContext) -> u32 {
    feed(context)
}

#[inline(always)]
fn feed(context: XdpContext) -> u32 {
    if write_packet(Frame::new(&context)).is_some() {
        // SAFETY: nothing here needs to run after a tail call.
        unsafe { SUBJECT.tail_call(&context, 0) };
    }
    XDP_ABORTED
}

/// Timed like any subject, to learn the source's own cost.
#[xdp(frags)]
fn empty(_: XdpContext) -> u32 {
    XDP_TX
}

#[inline(always)]
pub fn write_packet(frame: Frame) -> Option<()> {
    // SAFETY: one test run at a time uses the script.
    let script = unsafe { &mut *SCRIPT.get_ptr_mut(0)? };
    script.position += 1;
    if script.started_ns == 0 || script.position == script.end {
        // SAFETY: the helper has no preconditions.
        script.ended_ns = unsafe { bpf_ktime_get_ns() };
        script.started_ns =
            if script.started_ns == 0 { script.ended_ns } else { script.started_ns };
    }
    script.rewritten += u64::from(frame.head::<8>()?.get::<0, u64>() != script.template[0]);
    let growth = frame.length() as i32 - script.length as i32;
    // SAFETY: the context is this packet's, and no pointer into it is kept.
    unsafe { bpf_xdp_adjust_head(frame.context().ctx, growth) };

    let flow = match script.flows {
        0 => script.position,
        flows => u64::from(scale(mix(mix(script.position)), flows as u32)) + script.first_flow,
    };
    let Offsets { client, port, service } = Offsets::of(flow, script.services as u32);

    let out = frame.head::<72>()?;
    out.set::<0, _>(script.template);
    if script.services == 0 {
        return Some(());
    }
    if script.is_ipv6 != 0 {
        add(out.part::<34, 4>(), client);
        add(out.part::<50, 4>(), service);
        add(out.part::<54, 4>(), u32::from(port) << 16);
    } else {
        if let Some(nth) = script.position.checked_rem(script.listed) {
            let &[source, ports] = LIST.get(nth as u32)?;
            out.set::<26, _>(source);
            out.set::<34, _>(ports);
        } else {
            add(out.part::<26, 4>(), client);
            add(out.part::<30, 4>(), service);
            add(out.part::<34, 4>(), u32::from(port) << 16);
            if script.payload_bits != 0 {
                add(out.part::<42, 4>(), client & script.payload_bits as u32);
            }
        }
        out.set::<24, _>(Sum::default().with_all(&out.get::<14, [u32; 5]>()).checksum());
    }
    Some(())
}

#[inline(always)]
fn add(word: Bytes<4>, amount: u32) {
    word.set::<0, _>(u32::from_be(word.get::<0, _>()).wrapping_add(amount).to_be());
}
