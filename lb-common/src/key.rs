//! Keys in UDP payloads, which shard datagrams by their content.
//!
//! Balancers of different releases choose the same backends only while the hash stays as it is.

use core::hint::black_box;

use bytemuck::{Pod, Zeroable};
use crc::{CRC_16_XMODEM, Crc, Table};

use crate::{
    flow::{Address, Family},
    hash::{mix, scale},
    image::Directory,
    verifier::unknown,
};

pub const LONGEST: u32 = 256;
/// How many Redis Cluster has.
pub const REDIS_SLOTS: u32 = 1 << 14;

/// A payload from the key's offset on. It is longer than a key, so that a mask proves a read safe.
pub type Window = [u64; 65];

/// Where a datagram's key lies, in one word.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct KeyRule(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyEnd {
    /// From 1 to [`LONGEST`].
    Length(u16),
    /// The byte after it.
    Until(u8),
}

/// What a datagram's key hashes to, in one word.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Key(pub u32);

impl KeyRule {
    const UNTIL: u32 = 1 << 30;
    const REDIS: u32 = 1 << 31;

    pub fn new(offset: u16, end: KeyEnd, is_redis: bool) -> Self {
        let end = match end {
            KeyEnd::Length(length) => u32::from(length) << 16,
            KeyEnd::Until(byte) => u32::from(byte) << 16 | Self::UNTIL,
        };
        Self(u32::from(offset) | end | (u32::from(is_redis) * Self::REDIS))
    }

    #[inline(always)]
    fn end(self) -> KeyEnd {
        match self.0 & Self::UNTIL {
            0 => KeyEnd::Length((self.0 >> 16) as u16 & 0x1ff),
            _ => KeyEnd::Until((self.0 >> 16) as u8),
        }
    }

    /// The offset and the length of what the [`Window`] must hold of a payload. `None` if that
    /// has no key.
    #[inline(always)]
    pub fn window(self, payload_length: u32) -> Option<(u32, u32)> {
        let offset = self.0 & 0xffff;
        let rest = payload_length.checked_sub(offset).filter(|rest| *rest != 0)?;
        match self.end() {
            KeyEnd::Length(length) => (rest >= length.into()).then_some((offset, length.into())),
            KeyEnd::Until(_) => Some((offset, rest.min(LONGEST + 1))),
        }
    }

    /// `filled` is the length that [`KeyRule::window`] gave.
    #[inline(always)]
    pub fn read(self, window: &Window, filled: u32) -> Key {
        let end = match self.end() {
            KeyEnd::Length(_) => filled,
            KeyEnd::Until(byte) => match find(window, 0, filled, byte) {
                end if end == filled && filled <= LONGEST => return Key::MISSING,
                end => end,
            },
        };
        let (cut, end) = (u32::from(end > LONGEST) * Key::CUT, unknown(end.min(LONGEST)));
        let hash = match self.0 & Self::REDIS {
            0 => {
                (mix(fold(window, 0, end, end.into(), |hash, word| mix(hash ^ word))) >> 34) as u32
            }
            _ => redis_slot(window, end),
        };
        Key(hash | cut)
    }

    /// The slot of a key that is there.
    #[inline(always)]
    pub fn slot(self, key: Key, directory: &Directory, size: u32) -> u32 {
        let hash = key.0 & !Key::CUT;
        match self.0 & Self::REDIS {
            0 => scale(directory.slot_hash.of(&Address([hash, 0, 0, 0]), Family::V4, 0), size),
            _ => hash % REDIS_SLOTS,
        }
    }
}

impl Key {
    pub const MISSING: Self = Self(1 << 31);
    const CUT: u32 = 1 << 30;

    /// Whether only its first [`LONGEST`] bytes count.
    #[inline(always)]
    pub fn is_cut(self) -> bool {
        self.0 & Self::CUT != 0
    }

    /// As the XDP program reads it.
    pub fn of(payload: &[u8], rule: KeyRule) -> Self {
        let Some((offset, length)) = rule.window(payload.len() as u32) else {
            return Self::MISSING;
        };
        // The program's holds whatever the last packet left.
        let mut window = [u64::MAX; 65];
        let bytes = &payload[offset as usize..][..length as usize];
        bytemuck::bytes_of_mut(&mut window)[..bytes.len()].copy_from_slice(bytes);
        rule.read(&window, length)
    }
}

/// Only the text between the first `{` and the next `}` counts, unless it is empty.
#[inline(always)]
fn redis_slot(window: &Window, end: u32) -> u32 {
    static STEPS: [[u16; 256]; 8] = {
        let crc = Crc::<u16, Table<16>>::new(&CRC_16_XMODEM);
        *crc.table().first_chunk().expect("it has sixteen")
    };
    let tag = find(window, 0, end, b'{').wrapping_add(1);
    let tag_end = find(window, tag, end, b'}');
    let (start, end) = if tag < tag_end && tag_end < end { (tag, tag_end) } else { (0, end) };
    let crc = fold(window, unknown(start), unknown(end), 0, |crc, word| {
        let bytes = (word ^ u64::from((crc as u16).swap_bytes())).to_le_bytes();
        (0..8).fold(0, |crc, nth| crc ^ u64::from(STEPS[7 - nth][usize::from(bytes[nth])]))
    });
    crc as u32 % REDIS_SLOTS
}

/// Goes through the bytes eight at a time. If they do not come out even, zeros go before them,
/// which leave a CRC that starts from zero as it is.
#[inline(always)]
fn fold(window: &Window, start: u32, end: u32, first: u64, step: impl Fn(u64, u64) -> u64) -> u64 {
    let odd = end.wrapping_sub(start) % 8;
    let mut state = step(first, word_at(window, start) << 1 << (63 - 8 * odd));
    let mut at = start.wrapping_add(odd);
    for _ in 0..black_box(u64::from(LONGEST) / 8) {
        if at >= end {
            break;
        }
        (state, at) = (step(state, word_at(window, at)), at.wrapping_add(8));
    }
    state
}

/// Where `byte` first stands from `start` on, or else `end`.
#[inline(always)]
fn find(window: &Window, start: u32, end: u32, byte: u8) -> u32 {
    const ONES: u64 = u64::MAX / 0xff;
    let mut at = start;
    for _ in 0..black_box(u64::from(LONGEST) / 8 + 1) {
        if at >= end {
            break;
        }
        let differences = word_at(window, at) ^ (ONES * u64::from(byte));
        // The lowest of these bits is in the first byte that is equal.
        let hits = differences.wrapping_sub(ONES) & !differences & ONES << 7;
        if hits != 0 {
            let lowest = (hits & hits.wrapping_neg()) >> 7;
            at = at.wrapping_add((lowest.wrapping_mul(0x0001_0203_0405_0607) >> 56) as u32);
            break;
        }
        at = at.wrapping_add(8);
    }
    unknown(at).min(end)
}

#[inline(always)]
fn word_at(window: &Window, at: u32) -> u64 {
    let (index, shift) = (at as usize / 8 % 64, at % 8 * 8);
    window[index] >> shift | window[index + 1] << 1 << (63 - shift)
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::vec::Vec;

    use super::*;

    fn until_space(is_redis: bool) -> KeyRule {
        KeyRule::new(0, KeyEnd::Until(b' '), is_redis)
    }

    #[test]
    fn redis_slots_are_the_crc_of_the_key_or_of_its_tag() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..20_000 {
            let length = if random.bool() { random.usize(..12) } else { random.usize(..=256) };
            let rarity = random.u8(2..200);
            let mut byte =
                || if random.u8(..rarity) < 2 { b"{}"[random.usize(..2)] } else { random.u8(33..) };
            let key: Vec<u8> = (0..length).map(|_| byte()).collect();
            let tag = key.iter().position(|byte| *byte == b'{').and_then(|open| {
                let rest = &key[open + 1..];
                Some(&rest[..rest.iter().position(|byte| *byte == b'}').filter(|n| *n > 0)?])
            });
            let crc = Crc::<u16>::new(&CRC_16_XMODEM).checksum(tag.unwrap_or(&key));
            let payload = [&key[..], b" {x} "].concat();
            assert_eq!(
                Key::of(&payload, until_space(true)).0,
                u32::from(crc) % REDIS_SLOTS,
                "{key:?}"
            );
        }
    }

    #[test]
    fn only_the_key_counts() {
        let (until, fixed) = (until_space(false), KeyRule::new(2, KeyEnd::Length(3), false));
        assert_eq!(Key::of(b"abc 1", until), Key::of(b"abc 22 d", until));
        assert_eq!(Key::of(b"abc 1", until), Key::of(b"..abcd", fixed));
        assert_ne!(Key::of(b"abc ", until), Key::of(b"\0abc ", until));
        for (payload, rule) in [(&b""[..], until), (b"abc", until), (b"..ab", fixed), (b".", fixed)]
        {
            assert_eq!(Key::of(payload, rule), Key::MISSING);
        }
    }

    #[test]
    fn a_longer_key_is_cut() {
        let key = |length| Key::of(&[&[b'k'; 300][..length], b" "].concat(), until_space(false));
        assert!(!key(256).is_cut() && key(257).is_cut());
        assert_eq!([key(257).0, key(300).0], [key(256).0 | Key::CUT; 2]);
        assert_eq!(Key::of(&[b'k'; 256], until_space(false)), Key::MISSING);
    }

    #[test]
    fn the_hash_is_the_same_in_every_release() {
        let keys = [&b" "[..], b"a ", b"api.requests ", b"0123456789abcdef "];
        assert_eq!(
            keys.map(|key| Key::of(key, until_space(false)).0),
            [0, 965051736, 177720437, 37478558]
        );
    }
}
