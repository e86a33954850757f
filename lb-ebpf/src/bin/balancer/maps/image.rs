//! The image, read in one of two ways.

use aya_ebpf::{Global, btf_maps::Array, macros::btf_map};
use bytemuck::Pod;
use lb_common::image::{BLOCK_ALIGN, Image, PAGE};

#[btf_map(name = "image")]
static IMAGE: Array<[u64; PAGE / 8], 1> = Array::new();

#[unsafe(no_mangle)]
static FLAT_MASK: Global<u64> = Global::new(0x7475_726e_0000_0001);

/// How a program reaches the image.
pub trait Mapped: Image + Sized {
    const IS_FLAT: bool;

    fn open() -> Option<Self>;
    /// To a place within the image.
    fn pointer<T>(&self, offset: u64) -> Option<*const T>;
}

/// An image that is one map value: a read costs a mask, which only the verifier needs, and an
/// addition.
#[derive(Clone, Copy)]
pub struct Flat {
    base: *const u8,
    mask: u64,
}

impl Mapped for Flat {
    const IS_FLAT: bool = true;

    #[inline(always)]
    fn open() -> Option<Self> {
        Some(Self { base: IMAGE.get_ptr(0)?.cast(), mask: FLAT_MASK.load() })
    }

    /// A whole block lies beyond the mask.
    #[inline(always)]
    fn pointer<T>(&self, offset: u64) -> Option<*const T> {
        const { assert!(size_of::<T>() as u64 <= BLOCK_ALIGN) };
        // SAFETY: the mask keeps it within the map's value.
        Some(unsafe { self.base.add((offset & self.mask) as usize) }.cast())
    }
}

/// An image of many pages, for more than the verifier lets one value hold. A read is a lookup.
#[derive(Clone, Copy)]
pub struct Paged;

impl Mapped for Paged {
    const IS_FLAT: bool = false;

    #[inline(always)]
    fn open() -> Option<Self> {
        Some(Self)
    }

    #[inline(always)]
    fn pointer<T>(&self, offset: u64) -> Option<*const T> {
        let page = IMAGE.get_ptr((offset / PAGE as u64) as u32)?.cast::<u8>();
        // Or the compiler adds to the pointer before it tests for null, which the verifier forbids.
        let page = core::hint::black_box(page);
        // The controller aligns each value to its size, rounded up to a power of two.
        let within = offset as usize & (PAGE - size_of::<T>().next_power_of_two());
        // SAFETY: the value ends within the page.
        Some(unsafe { page.add(within) }.cast())
    }
}

macro_rules! image {
    ($mapped:ty) => {
        impl Image for $mapped {
            #[inline(always)]
            fn at<T: Pod>(&self, offset: u64) -> Option<&T> {
                // SAFETY: the controller aligns what it writes, and leaves it alone while the root
                // leads to it.
                self.pointer(offset).map(|value| unsafe { &*value })
            }

            #[inline(always)]
            fn root(&self) -> Option<u64> {
                // SAFETY: a reference is valid to read. Volatile keeps the compiler from reading
                // it twice.
                Some(unsafe { core::ptr::from_ref(&self.header()?.root).read_volatile() })
            }
        }
    };
}

image!(Flat);
image!(Paged);
