//! Datagrams that say themselves where they go: by a QUIC connection ID, or by a key.

use lb_common::{
    features::Features,
    image::{Image, Lane, Number},
    key::{Key, KeyRule},
    quic,
};

use crate::{
    frame::{Frame, checked_once},
    maps,
};

#[derive(Clone, Copy)]
pub struct Named {
    /// [`Number::NONE`] if it goes by its flow.
    pub backend: Number,
    /// 0 if the lane reads none.
    pub key: Key,
}

impl Named {
    /// Whether there is something to count.
    #[inline(always)]
    pub fn is_odd(self) -> bool {
        self.key == Key::MISSING || self.key.is_cut()
    }
}

/// The UDP payload lies at `at`.
#[inline(always)]
pub fn named(frame: Frame, (at, length): (u32, u32), image: &impl Image, lane: &Lane) -> Named {
    let mut named = Named { backend: Number::NONE, key: Key(0) };
    if !maps::is_loaded(Features::PAYLOADS) {
        return named;
    }
    if lane.has(Lane::READS_IDS) {
        named.backend = named_by_id(frame, at, length, image, lane);
    }
    if named.backend == Number::NONE
        && lane.has(Lane::READS_KEY)
        && let Some((extras, directory)) = lane.extras(image).zip(image.directory())
    {
        named.key = Key(read_key(frame, at, length, extras.key.0));
        if named.key != Key::MISSING {
            let slot = lane.slot(image, extras.key.slot(named.key, directory, lane.size));
            named.backend = slot.map_or(Number::NONE, |slot| slot.current());
        }
    }
    named
}

/// Not inlined, or NAT's stack would be too deep for Linux 6.1.
#[inline(never)]
fn named_by_id(frame: Frame, at: u32, length: u32, image: &impl Image, lane: &Lane) -> Number {
    quic::named(frame, at, length, image, lane).unwrap_or(Number::NONE)
}

checked_once! {
    fn read_key(frame, at, length, rule) {
        let read = || {
            let (rule, window) = (KeyRule(rule), maps::window()?);
            let (offset, filled) = rule.window(length)?;
            let words: &mut [u32; 130] = bytemuck::must_cast_mut(window);
            frame.load(at.wrapping_add(offset) as usize, words, filled as usize)?;
            Some(rule.read(window, filled))
        };
        read().unwrap_or(Key::MISSING).0
    }
}
