//! Checked access to a packet's bytes. All of the program's packet pointers are in this file.
#![allow(unsafe_code, reason = "packet memory is reached through pointers")]

use aya_ebpf::{
    bindings::xdp_md,
    helpers::{bpf_redirect, bpf_xdp_adjust_head, bpf_xdp_adjust_tail},
    programs::XdpContext,
};
use bytemuck::Pod;

pub const ETHERNET: usize = 14;

#[derive(Clone, Copy)]
pub struct Frame(*mut xdp_md);

impl Frame {
    #[inline(always)]
    pub fn new(context: &XdpContext) -> Self {
        Self(context.ctx)
    }

    #[inline(always)]
    pub fn context(self) -> XdpContext {
        XdpContext::new(self.0)
    }

    /// The first `N` bytes, if there are that many.
    #[inline(always)]
    pub fn head<const N: usize>(self) -> Option<Bytes<N>> {
        Bytes::<0> { start: self.context().data() as *mut u8, end: self.context().data_end() }.at(0)
    }

    /// Adds bytes in front. Earlier [`Bytes`] must not be used afterwards; the verifier sees
    /// to that.
    #[inline(always)]
    pub fn grow_head(self, bytes: usize) -> Option<()> {
        // SAFETY: the context is this packet's.
        (unsafe { bpf_xdp_adjust_head(self.0, -(bytes as i32)) } == 0).then_some(())
    }

    /// Keeps only the first `length` bytes, with the same caveat as [`Frame::grow_head`].
    #[inline(always)]
    pub fn truncate(self, length: usize) -> Option<()> {
        let change = length as i32 - self.length() as i32;
        // SAFETY: the context is this packet's.
        (unsafe { bpf_xdp_adjust_tail(self.0, change) } == 0).then_some(())
    }

    #[inline(always)]
    pub fn length(self) -> usize {
        self.context().data_end() - self.context().data()
    }

    #[inline(always)]
    pub fn ingress(self) -> u32 {
        self.context().ingress_ifindex() as u32
    }

    /// The action that sends the frame out of another interface.
    #[inline(always)]
    pub fn redirect(self, interface: u32) -> u32 {
        // SAFETY: the helper takes only numbers.
        unsafe { bpf_redirect(interface, 0) as u32 }
    }
}

/// `N` bytes that are known to lie within the frame.
#[derive(Clone, Copy)]
pub struct Bytes<const N: usize> {
    start: *mut u8,
    end: usize,
}

impl<const N: usize> Bytes<N> {
    /// `M` bytes from `offset` on, if the frame has them.
    #[inline(always)]
    pub fn at<const M: usize>(self, offset: usize) -> Option<Bytes<M>> {
        let start = self.start.wrapping_add(offset);
        (start.wrapping_add(M) as usize <= self.end).then_some(Bytes { start, end: self.end })
    }

    /// `M` of these bytes, from `AT` on.
    #[inline(always)]
    pub fn part<const AT: usize, const M: usize>(self) -> Bytes<M> {
        const { assert!(AT + M <= N) };
        Bytes { start: self.start.wrapping_add(AT), end: self.end }
    }

    /// How much of the frame lies from here on.
    #[inline(always)]
    pub fn remaining(self) -> usize {
        self.end - self.start as usize
    }

    /// Reads in wire order.
    #[inline(always)]
    pub fn get<const AT: usize, T: Pod>(self) -> T {
        const { assert!(AT + size_of::<T>() <= N) };
        // SAFETY: in bounds by the assertion. Headers are only 2-aligned, which BPF's loads
        // allow; `read_unaligned` would compile to a load for each byte.
        unsafe { self.start.add(AT).cast::<T>().read_volatile() }
    }

    /// Writes in wire order.
    #[inline(always)]
    pub fn set<const AT: usize, T: Pod>(self, value: T) {
        const { assert!(AT + size_of::<T>() <= N) };
        // SAFETY: as for `get`.
        unsafe { self.start.add(AT).cast::<T>().write_volatile(value) }
    }

    /// All bytes as 32-bit words.
    #[inline(always)]
    pub fn words(self) -> impl Iterator<Item = u32> {
        // SAFETY: as for `get`.
        (0..N / 4).map(move |word| unsafe { self.start.cast::<u32>().add(word).read_volatile() })
    }
}
