//! Datagrams that say themselves where they go: by a QUIC connection ID, or by a key.

use lb_common::{
    features::Features,
    hints::usually,
    image::{Directory, Image, Lane, Number},
    key::{Key, KeyRule, Text},
    quic,
    verifier::unknown,
};

use crate::{
    frame::{Bytes, Frame, checked_once},
    maps::{self, count},
    plain::Plain,
};

/// The backend that a plain datagram names, or [`Number::NONE`] if it goes by its flow. `None` leaves
/// it to [`named`].
#[inline(always)]
pub fn plainly_named(
    frame: Frame,
    packet: impl Plain,
    image: &impl Image,
    directory: &Directory,
    lane: &Lane,
) -> Option<Number> {
    let (at, length) = packet.udp_payload()?;
    if lane.has(Lane::READS_IDS) {
        match quic::named(frame, at, length, image, lane) {
            None if lane.has(Lane::SPLITS) => {}
            named => return Some(named.unwrap_or(Number::NONE)),
        }
    }
    usually(lane.has(Lane::READS_KEY))?;
    let rule = lane.extras(image)?.key;
    let (offset, length) = rule.extent(length)?;
    usually((at + offset + length) as usize <= Bytes::LONGEST_SKIP)?;
    let text = InFrame { frame, before: unknown(at + offset - 8) };
    let key = rule.read(text, length).filter(|key| !key.is_cut())?;
    Some(by_key(image, directory, lane, key)).filter(|number| *number != Number::NONE)
}

/// It keeps no pointer, for Linux 6.1 would note how far each path has read from that, and never
/// merge them.
#[derive(Clone, Copy)]
struct InFrame {
    frame: Frame,
    /// The offset of the eight bytes before the text.
    before: u32,
}

impl Text for InFrame {
    #[inline(always)]
    fn word_before(self, end: u32) -> Option<u64> {
        Some(self.frame.at::<8>(self.before.wrapping_add(end) as usize)?.get::<0, _>())
    }
}

/// The same for any datagram, whose payload lies at `at`. It counts keys that are missing or cut.
#[inline(always)]
pub fn named(
    frame: Frame,
    (at, length): (u32, u32),
    image: &impl Image,
    directory: &Directory,
    lane: &Lane,
) -> Number {
    if !maps::is_loaded(Features::PAYLOADS) {
        return Number::NONE;
    }
    let mut number = Number::NONE;
    if lane.has(Lane::READS_IDS) {
        number = named_by_id(frame, at, length, image, lane);
    }
    if number == Number::NONE
        && lane.has(Lane::READS_KEY)
        && let Some(extras) = lane.extras(image)
    {
        let key = Key(read_key(frame, at, length, extras.key.0));
        if key == Key::MISSING {
            count(lane.counters.missing_keys(), 0, frame.packets());
            return Number::NONE;
        }
        if key.is_cut() {
            count(lane.counters.long_keys(), 0, frame.packets());
        }
        number = by_key(image, directory, lane, key);
    }
    number
}

#[inline(always)]
fn by_key(image: &impl Image, directory: &Directory, lane: &Lane, key: Key) -> Number {
    let index = lane.extras(image).map(|extras| extras.key.slot(key, directory, lane.size));
    index.and_then(|index| lane.slot(image, index)).map_or(Number::NONE, |slot| slot.current())
}

/// Not inlined, or NAT's stack would be too deep for Linux 6.1.
#[inline(never)]
fn named_by_id(frame: Frame, at: u32, length: u32, image: &impl Image, lane: &Lane) -> Number {
    quic::named(frame, at, length, image, lane).unwrap_or(Number::NONE)
}

checked_once! {
    /// From a copy, since it may lie beyond the frame's first buffer.
    fn read_key(frame, at, length, rule) {
        let read = || {
            let (rule, window) = (KeyRule(rule), maps::window()?);
            let (offset, length) = rule.extent(length)?;
            let words: &mut [u32; 130] = bytemuck::must_cast_mut(window);
            frame.load(at.wrapping_add(offset).wrapping_sub(8) as usize, words, length as usize + 8)?;
            rule.read(&*window, length)
        };
        read().unwrap_or(Key::MISSING).0
    }
}
