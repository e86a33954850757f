//! A word of map memory that other CPUs read and write at the same time.
#![allow(unsafe_code, reason = "`AtomicU64` does not link on the BPF target")]

use core::cell::UnsafeCell;

#[derive(Default)]
#[repr(transparent)]
pub struct Shared(UnsafeCell<u64>);

// SAFETY: every access is a single aligned, atomic operation.
unsafe impl Sync for Shared {}

#[cfg(target_arch = "bpf")]
impl Shared {
    #[inline(always)]
    pub fn load(&self) -> u64 {
        // SAFETY: the word is aligned, and BPF loads it in one instruction.
        unsafe { self.0.get().read_volatile() }
    }

    #[inline(always)]
    pub fn store(&self, value: u64) {
        // SAFETY: the word is aligned, and BPF stores it in one instruction.
        unsafe { self.0.get().write_volatile(value) }
    }

    /// Stores `new` if the word still holds `old`. A full barrier.
    #[inline(always)]
    pub fn replace(&self, old: u64, new: u64) -> bool {
        use core::intrinsics::{AtomicOrdering::SeqCst, atomic_cxchg};
        // SAFETY: the word is aligned and lives as long as `self`.
        unsafe { atomic_cxchg::<u64, { SeqCst }, { SeqCst }>(self.0.get(), old, new).1 }
    }

    /// Returns what it held before.
    #[inline(always)]
    pub fn add(&self, value: u64) -> u64 {
        use core::intrinsics::{AtomicOrdering::SeqCst, atomic_xadd};
        // SAFETY: as for `replace`.
        unsafe { atomic_xadd::<u64, u64, { SeqCst }>(self.0.get(), value) }
    }

    #[inline(always)]
    pub fn set_bits(&self, bits: u64) {
        use core::intrinsics::{AtomicOrdering::SeqCst, atomic_or};
        // SAFETY: as for `replace`.
        unsafe { atomic_or::<u64, u64, { SeqCst }>(self.0.get(), bits) };
    }
}

#[cfg(not(target_arch = "bpf"))]
mod host {
    use core::sync::atomic::{AtomicU64, Ordering};

    impl super::Shared {
        #[inline]
        fn atomic(&self) -> &AtomicU64 {
            // SAFETY: the word is aligned, and only ever accessed atomically.
            unsafe { AtomicU64::from_ptr(self.0.get()) }
        }

        #[inline]
        pub fn load(&self) -> u64 {
            self.atomic().load(Ordering::Acquire)
        }

        #[inline]
        pub fn store(&self, value: u64) {
            self.atomic().store(value, Ordering::Release);
        }

        /// Stores `new` if the word still holds `old`. A full barrier.
        #[inline]
        pub fn replace(&self, old: u64, new: u64) -> bool {
            self.atomic().compare_exchange(old, new, Ordering::SeqCst, Ordering::SeqCst).is_ok()
        }

        /// Returns what it held before.
        #[inline]
        pub fn add(&self, value: u64) -> u64 {
            self.atomic().fetch_add(value, Ordering::SeqCst)
        }

        #[inline]
        pub fn set_bits(&self, bits: u64) {
            self.atomic().fetch_or(bits, Ordering::SeqCst);
        }

        /// Leaves zero in its place.
        #[inline]
        pub fn take(&self) -> u64 {
            self.atomic().swap(0, Ordering::SeqCst)
        }
    }
}

/// Half a word, for a value that is only ever loaded and stored.
#[derive(Default)]
#[repr(transparent)]
pub struct Half(UnsafeCell<u32>);

// SAFETY: every access is a single aligned instruction.
unsafe impl Sync for Half {}

impl Half {
    pub(crate) const fn new() -> Self {
        Self(UnsafeCell::new(0))
    }

    #[inline(always)]
    pub fn load(&self) -> u32 {
        // SAFETY: it is aligned, and lives as long as `self`.
        unsafe { self.0.get().read_volatile() }
    }

    #[inline(always)]
    pub fn store(&self, value: u32) {
        // SAFETY: as for `load`.
        unsafe { self.0.get().write_volatile(value) }
    }
}

/// A private copy of what it holds now.
impl Clone for Shared {
    fn clone(&self) -> Self {
        Self(UnsafeCell::new(self.load()))
    }
}

impl Clone for Half {
    fn clone(&self) -> Self {
        Self(UnsafeCell::new(self.load()))
    }
}

/// Types that a map's memory may be viewed as while other CPUs write to it.
///
/// # Safety
/// The type must consist of [`Shared`] and [`Half`] words alone, without padding.
pub unsafe trait SharedWords: Sync {}

// SAFETY: one word.
unsafe impl SharedWords for Shared {}
// SAFETY: half a word.
unsafe impl SharedWords for Half {}
// SAFETY: a word and fourteen halves.
unsafe impl SharedWords for crate::nat::Record {}
// SAFETY: two words.
unsafe impl SharedWords for crate::tenure::Tenure {}
// SAFETY: an array has no padding.
unsafe impl<T: SharedWords, const N: usize> SharedWords for [T; N] {}
