//! Pointers into a packet, with their bounds checked once.
#![allow(unsafe_code, reason = "packet memory is reached through pointers")]

use bytemuck::Pod;
use lb_common::{headers, hints::usually};

pub const ETHERNET: usize = headers::ETHERNET as usize;

/// `N` bytes that are known to lie within the frame.
#[derive(Clone, Copy)]
pub struct Bytes<const N: usize> {
    start: *mut u8,
    end: usize,
}

impl Bytes<0> {
    /// As a mask, it gives the verifier a bound. Headers and those of a quote end before it.
    pub const LONGEST_SKIP: usize = 0xfff;

    /// # Safety
    /// The addresses must be the bounds that the kernel gives for a packet.
    #[inline(always)]
    pub unsafe fn between(start: usize, end: usize) -> Self {
        Self { start: start as *mut u8, end }
    }

    /// `offset` must be within the headers.
    #[inline(always)]
    #[must_use]
    pub fn skip(self, offset: usize) -> Self {
        Self { start: self.start.wrapping_add(offset & Self::LONGEST_SKIP), end: self.end }
    }

    /// `N` words from here on, if the frame has them.
    #[inline(always)]
    pub fn next_words<const N: usize>(self) -> Option<[u32; N]> {
        let Self { start, end } = self;
        // SAFETY: it is read only if it is in bounds.
        (start.wrapping_add(4 * N) as usize <= end).then(|| unsafe { read_words(start) })
    }
}

impl<const N: usize> Bytes<N> {
    /// `M` bytes from `offset` on, if the frame has them.
    #[inline(always)]
    pub fn at<const M: usize>(self, offset: usize) -> Option<Bytes<M>> {
        let start = self.start.wrapping_add(offset);
        usually(start.wrapping_add(M) as usize <= self.end)?;
        Some(Bytes { start, end: self.end })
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

    /// Reads all bytes, as 32-bit words.
    #[inline(always)]
    pub fn words<const WORDS: usize>(self) -> [u32; WORDS] {
        const { assert!(4 * WORDS == N) };
        // SAFETY: in bounds by the assertion.
        unsafe { read_words(self.start) }
    }

    /// Writes all bytes, as 32-bit words.
    #[inline(always)]
    pub fn set_words<const WORDS: usize>(self, words: [u32; WORDS]) {
        const { assert!(4 * WORDS == N) };
        for (index, word) in words.into_iter().enumerate() {
            // SAFETY: as for `get`.
            unsafe { self.start.cast::<u32>().add(index).write_volatile(word) }
        }
    }
}

/// # Safety
/// The words must lie within the frame.
#[inline(always)]
unsafe fn read_words<const N: usize>(start: *const u8) -> [u32; N] {
    let mut words = [0; N];
    for (index, word) in words.iter_mut().enumerate() {
        // SAFETY: as for `Bytes::get`.
        *word = unsafe { start.cast::<u32>().add(index).read_volatile() };
    }
    words
}
