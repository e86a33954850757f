//! The image. A read costs a mask, which only the verifier needs, and an addition.

use aya_ebpf::{Global, btf_maps::Array, macros::btf_map};
use bytemuck::Pod;
use lb_common::image::{BLOCK_ALIGN, Image, PAGE};

use super::value;

#[btf_map(name = "image")]
static IMAGE: Array<[u64; 512], 1> = Array::new();

/// The offsets that are near. A whole block of the first page lies beyond them.
#[unsafe(no_mangle)]
static NEAR_MASK: Global<u64> = Global::new(0x7475_726e_0000_0001);
/// Zero unless the image has more than one page.
#[unsafe(no_mangle)]
static IS_PAGED: Global<u32> = Global::new(0x7475_0004);

#[derive(Clone, Copy)]
pub struct Mapped {
    base: *const u8,
    mask: u64,
}

impl Mapped {
    #[inline(always)]
    pub fn open() -> Option<Self> {
        Some(Self { base: value(&IMAGE, 0)?.cast(), mask: NEAR_MASK.load() })
    }

    #[inline(always)]
    pub(super) fn pointer<T>(&self, offset: u64) -> *const T {
        const { assert!(size_of::<T>() as u64 <= BLOCK_ALIGN) };
        // SAFETY: the mask keeps it within the first page.
        unsafe { self.base.add((offset & self.mask) as usize) }.cast()
    }
}

impl Image for Mapped {
    #[inline(always)]
    fn at<T: Pod>(&self, offset: u64) -> Option<&T> {
        // SAFETY: the controller aligns what it writes, and leaves it alone while the root leads
        // to it.
        Some(unsafe { &*self.pointer(offset) })
    }

    #[inline(always)]
    fn far<T: Pod>(&self, offset: u64) -> Option<T> {
        if IS_PAGED.load() == 0 {
            return self.at(offset).copied();
        }
        core::hint::cold_path();
        const { assert!(size_of::<T>().is_power_of_two()) };
        let page = value(&IMAGE, (offset / PAGE) as u32)?.cast::<u8>();
        // Or the compiler adds to the pointer before it tests for null, which the verifier forbids.
        let page = core::hint::black_box(page);
        // SAFETY: as for `at`, and the mask keeps it within the page.
        Some(unsafe { *page.add((offset & (PAGE - size_of::<T>() as u64)) as usize).cast() })
    }

    #[inline(always)]
    fn root(&self) -> Option<u64> {
        // SAFETY: a reference is valid to read. Volatile keeps the compiler from reading it twice.
        Some(unsafe { core::ptr::from_ref(&self.header()?.root).read_volatile() })
    }
}
