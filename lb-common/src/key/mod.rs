//! Keys in UDP payloads, which shard datagrams by their content.
//!
//! Balancers of different releases choose the same backends only while the hash stays as it is.

mod scan;

use core::hint::cold_path;

use bytemuck::{Pod, Zeroable};
use crc::{CRC_16_XMODEM, Crc, Table};
use scan::{Stop, scan};
pub use scan::{Text, Window};

use crate::{
    flow::{Address, Family},
    hash::{GOLDEN_RATIO, scale},
    image::Directory,
    verifier::unknown,
};

pub const LONGEST: u32 = 256;
/// How many Redis Cluster has.
pub const REDIS_SLOTS: u32 = 1 << 14;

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

    /// The offset and the length of the part of a payload that may hold the key. `None` if that
    /// has none.
    #[inline(always)]
    pub fn extent(self, payload_length: u32) -> Option<(u32, u32)> {
        let offset = self.0 & 0xffff;
        let rest = payload_length.checked_sub(offset).filter(|rest| *rest != 0)?;
        match self.end() {
            KeyEnd::Length(length) => (rest >= length.into()).then_some((offset, length.into())),
            KeyEnd::Until(_) => Some((offset, rest.min(LONGEST + 1))),
        }
    }

    /// `text` and `length` are the [extent](KeyRule::extent). `None` if it ends before its key does.
    #[inline(always)]
    pub fn read(self, text: impl Text, length: u32) -> Option<Key> {
        let stop = match self.end() {
            KeyEnd::Length(_) => Stop::NONE,
            KeyEnd::Until(byte) => Stop::at(byte),
        };
        let key = scan(text, 0..length, stop, stir)?;
        (self.0 & Self::UNTIL == 0 || key.end < length || length > LONGEST).then_some(())?;
        let cut = u32::from(key.end > LONGEST);
        let hash = match self.0 & Self::REDIS {
            // The bit after the key tells it from one with zeros at its end.
            0 if cut == 0 => (stir(key.state, key.rest | key.after) >> 34) as u32,
            0 => (stir(key.state, 1) >> 34) as u32,
            _ => redis_slot(text, key.end - cut)?,
        };
        Some(Key(hash | (cut * Key::CUT)))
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
        let read = |(offset, length)| rule.read(&payload[offset as usize..], length);
        rule.extent(payload.len() as u32).and_then(read).unwrap_or(Self::MISSING)
    }
}

/// Only the multiplication waits for the word before.
#[inline(always)]
fn stir(hash: u64, word: u64) -> u64 {
    (hash ^ word ^ word >> 32).wrapping_add(1).wrapping_mul(GOLDEN_RATIO)
}

/// Only the text between the first `{` and the next `}` counts, unless it is empty.
#[inline(always)]
fn redis_slot(text: impl Text, end: u32) -> Option<u32> {
    let mut part = scan(text, 0..end, Stop::at(b'{'), crc_step)?;
    if part.end < end {
        cold_path();
        let start = part.end + 1;
        let tag_end = scan(text, start..end, Stop::at(b'}'), |_, _| 0)?.end;
        let (start, end) =
            if start < tag_end && tag_end < end { (start, tag_end) } else { (0, end) };
        part = scan(text, unknown(start)..unknown(end), Stop::NONE, crc_step)?;
    }
    // Zeros before the last bytes add nothing. Fewer than two leave some of the old CRC.
    let bits = 8 * part.rest_length();
    let last = (part.rest ^ u64::from((part.state as u16).swap_bytes())) << 1 << (63 - bits);
    Some((crc_step(0, last) ^ part.state << bits) as u32 % REDIS_SLOTS)
}

#[inline(always)]
fn crc_step(crc: u64, word: u64) -> u64 {
    static STEPS: [[u16; 256]; 8] = {
        let crc = Crc::<u16, Table<16>>::new(&CRC_16_XMODEM);
        *crc.table().first_chunk().expect("it has sixteen")
    };
    let bytes = (word ^ u64::from((crc as u16).swap_bytes())).to_le_bytes();
    (0..8).fold(0, |crc, nth| crc ^ u64::from(STEPS[7 - nth][usize::from(bytes[nth])]))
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
    fn keys_that_differ_in_any_two_places_seldom_collide() {
        let mut hashes = Vec::new();
        for (first, second) in (0..26).flat_map(|second| (0..second).map(move |it| (it, second))) {
            for (a, b) in (b'0'..=b'9').flat_map(|a| (b'0'..=b'9').map(move |b| (a, b))) {
                let mut key = *b"abcdefghijklmnopqrstuvwxyz ";
                (key[first], key[second]) = (a, b);
                hashes.push(Key::of(&key, until_space(false)).0);
            }
        }
        hashes.sort_unstable();
        // By chance, 0.5 pairs of these 32,500 share 30 bits.
        assert!(hashes.windows(2).filter(|pair| pair[0] == pair[1]).count() <= 4);
    }

    #[test]
    fn the_hash_is_the_same_in_every_release() {
        let keys = [&b" "[..], b"a ", b"api.requests ", b"0123456789abcdef "];
        assert_eq!(
            keys.map(|key| Key::of(key, until_space(false)).0),
            [253476060, 841847968, 1037139299, 294041891]
        );
    }
}
