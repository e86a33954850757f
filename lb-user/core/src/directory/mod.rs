//! The image's tables that depend on the configuration and the host alone. They are slow to
//! work out, so the state keeps them from one image to the next.

pub mod links;
pub mod listens;
pub mod perfect;

use bytemuck::Pod;

pub fn put<T: Pod>(bytes: &mut [u8], offset: u64, values: &[T]) {
    slice_mut(bytes, offset, values.len()).copy_from_slice(values);
}

pub fn slice_mut<T: Pod>(bytes: &mut [u8], offset: u64, count: usize) -> &mut [T] {
    bytemuck::cast_slice_mut(&mut bytes[offset as usize..][..count * size_of::<T>()])
}
