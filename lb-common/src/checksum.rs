//! The Internet checksum (RFC 1071). The sum does not depend on byte order, so words are added
//! as they lie on the wire, and the result is stored the same way.

use crate::flow::Flow;

/// A running sum, which the controller may begin and the XDP program finish.
#[derive(Clone, Copy, Default)]
pub struct Sum(u64);

impl Sum {
    #[inline(always)]
    #[must_use]
    pub fn with(self, word: impl Into<u32>) -> Self {
        Self(self.0 + u64::from(word.into()))
    }

    /// Carries on from a checksum, to update it (RFC 1624).
    #[inline(always)]
    pub fn of_checksum(checksum: u16) -> Self {
        Self((!checksum).into())
    }

    #[inline(always)]
    #[must_use]
    pub fn without(self, word: u32) -> Self {
        self.with(!word)
    }

    #[inline(always)]
    #[must_use]
    pub fn with_all(self, words: &[u32]) -> Self {
        words.iter().copied().fold(self, Self::with)
    }

    #[inline(always)]
    #[must_use]
    pub fn with_addresses(self, flow: &Flow) -> Self {
        self.with_all(&flow.client.0).with_all(&flow.service.0)
    }

    /// For a packet of `old` that is now one of `new`. The rest of the pseudo-header sums to
    /// the same in both families.
    #[inline(always)]
    #[must_use]
    pub fn readdressed(self, old: &Flow, new: &Flow) -> Self {
        let old = Self::default().with_addresses(old).partial();
        self.without(old.into()).with_addresses(new)
    }

    /// RFC 768: in UDP, 0 means that there is no checksum, so it is sent as its equal.
    #[inline(always)]
    pub fn udp_checksum(self) -> u16 {
        match self.checksum() {
            0 => 0xffff,
            checksum => checksum,
        }
    }

    /// The sum so far in 16 bits, to be carried on with [`Sum::with`].
    #[inline(always)]
    pub fn partial(self) -> u16 {
        let (low, high) = (self.0 as u32, (self.0 >> 32) as u32);
        let (sum, carry) = low.overflowing_add(high);
        fold(sum + u32::from(carry))
    }

    #[inline(always)]
    pub fn checksum(self) -> u16 {
        !self.partial()
    }
}

/// The checksum of a few 16-bit words, such as a [`Sum::partial`] and what it left out, and of a
/// sum of a few more. Cheaper than [`Sum`], as the total cannot reach 32 bits.
#[inline(always)]
pub fn finish<const N: usize>(words: [u16; N], more: u32) -> u16 {
    !fold(words.into_iter().map(u32::from).sum::<u32>() + more)
}

/// Adding the swapped halves leaves their sum in the high half, with its carry brought around.
#[inline(always)]
fn fold(sum: u32) -> u16 {
    (sum.wrapping_add(sum.rotate_left(16)) >> 16) as u16
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_the_example_of_rfc_1071() {
        let words = [[0x00, 0x01, 0xf2, 0x03], [0xf4, 0xf5, 0xf6, 0xf7]];
        let sum = words.into_iter().map(u32::from_le_bytes).fold(Sum::default(), Sum::with);
        assert_eq!(sum.partial().to_le_bytes(), [0xdd, 0xf2]);
    }

    #[test]
    fn every_carry_comes_around() {
        let modulo = |total: u64| !(((total - 1) % 0xffff + 1) as u16);
        for a in 1..=u16::MAX {
            for (b, c) in [(0, 0_u16), (1, 0xffff), (0xffff, 0xffff), (0x8000, 0x7fff)] {
                let total = u64::from(a) + u64::from(b) + u64::from(c);
                assert_eq!(finish([a, b], c.into()), modulo(total));
                let wide = Sum::default().with(u32::MAX).with(a).with(u32::from(b) << 16).with(c);
                assert_eq!(wide.checksum(), modulo(total));
            }
        }
    }
}
