//! Lists in the image, and the search of those that are sorted by address.

use core::hint::black_box;

use bytemuck::{Pod, Zeroable};

use super::Image;
use crate::{hash::scale, verifier::unknown};

/// Values in a row.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed(4))]
pub struct List {
    pub offset: u64,
    pub count: u32,
}

impl List {
    #[inline(always)]
    pub fn get<'a, T: Pod>(&self, image: &'a impl Image, index: u32) -> Option<&'a T> {
        if index >= self.count {
            return None;
        }
        image.at(self.offset.wrapping_add(u64::from(index) * size_of::<T>() as u64))
    }

    /// The value that the top half of `hash` picks.
    #[inline(always)]
    pub fn draw<'a, T: Pod>(&self, image: &'a impl Image, hash: u64) -> Option<&'a T> {
        self.get(image, scale(hash, self.count))
    }

    #[inline(always)]
    pub fn get_if_holder<'a, T: Pod + AsRef<Span>>(
        &self,
        image: &'a impl Image,
        address: [u64; 2],
        index: u32,
    ) -> Option<&'a T> {
        self.get::<T>(image, index).filter(|value| value.as_ref().holds(address))
    }

    /// Among values whose spans are in order, the one that holds `address`, and its index. Tries
    /// `guess` before it searches.
    #[inline(always)]
    pub fn find<'a, T: Pod + AsRef<Span>>(
        &self,
        image: &'a impl Image,
        address: [u64; 2],
        guess: u32,
    ) -> Option<(u32, &'a T)> {
        let holder = |index| Some((index, self.get_if_holder(image, address, index)?));
        if let Some(found) = holder(guess) {
            return Some(found);
        }
        let (mut first, mut count) = (0_u32, self.count);
        for _ in 0..black_box(u32::BITS) {
            if count <= 1 {
                break;
            }
            let half = count / 2;
            let middle = self.get::<T>(image, first.wrapping_add(half))?.as_ref();
            first = unknown(first.wrapping_add(half & at_most(middle.first, address)));
            count = unknown(count - half);
        }
        holder(first)
    }
}

/// A range of addresses, as [`Address::numeric`](crate::flow::Address::numeric) has them.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    pub first: [u64; 2],
    pub last: [u64; 2],
}

impl Span {
    #[inline(always)]
    fn holds(&self, [high, low]: [u64; 2]) -> bool {
        let ([first_high, first_low], [last_high, last_low]) = (self.first, self.last);
        (first_high < high || (first_high == high && first_low <= low))
            && (high < last_high || (high == last_high && low <= last_low))
    }
}

/// All ones if `a <= b`, and otherwise 0. A branch would multiply the verifier's paths.
#[inline(always)]
fn at_most(a: [u64; 2], b: [u64; 2]) -> u32 {
    // The top bit of this is the borrow out of `b - a`, and 0 or 1 of it goes on.
    let borrow = |a: u64, b: u64, carried: u64| {
        black_box(!b & a | !(a ^ b) & b.wrapping_sub(a).wrapping_sub(carried)) >> 63
    };
    (borrow(a[0], b[0], borrow(a[1], b[1], 0)) as u32).wrapping_sub(1)
}

#[cfg(test)]
mod tests {
    #[test]
    fn at_most_agrees_with_comparing() {
        let halves = [0, 1, (1 << 63) - 1, 1 << 63, u64::MAX - 1, u64::MAX];
        let numbers = || halves.into_iter().flat_map(|high| halves.map(|low| [high, low]));
        for (a, b) in numbers().flat_map(|a| numbers().map(move |b| (a, b))) {
            assert_eq!(super::at_most(a, b), if a <= b { u32::MAX } else { 0 }, "{a:?} {b:?}");
        }
    }
}
