//! Fragments that wait for their first, in bounded memory and for a bounded time.

use std::collections::VecDeque;

use lb_common::{
    fragments::{self, Cell},
    slow::Deferral,
};

use crate::time::Now;

const MOST_FRAMES: usize = 4096;
const MOST_BYTES: usize = 4 << 20;

/// A frame that the XDP program has handed over.
pub struct Deferred {
    pub deferral: Deferral,
    pub frame: Vec<u8>,
}

impl Deferred {
    pub fn read(entry: &[u8]) -> Option<Self> {
        let (deferral, frame) = entry.split_at_checked(size_of::<Deferral>())?;
        Some(Self { deferral: bytemuck::pod_read_unaligned(deferral), frame: frame.to_vec() })
    }

    /// Whether it has lain too long to be of use, as while no controller ran.
    pub fn is_late(&self, now: Now) -> bool {
        let waited = now.moment.tick().wrapping_sub(self.deferral.since) as i32;
        waited > (fragments::SECONDS * now.hz.0) as i32
    }
}

/// Oldest first.
#[derive(Default)]
pub struct Waiting {
    frames: VecDeque<Deferred>,
    bytes: usize,
}

impl Waiting {
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// Returns those that it displaces. The oldest go, since a real first fragment is never far
    /// behind, and a flood must not keep it from being waited for.
    pub fn add(&mut self, fragment: Deferred) -> Vec<Deferred> {
        self.bytes += fragment.frame.len();
        self.frames.push_back(fragment);
        let mut displaced = Vec::new();
        while (self.frames.len() > MOST_FRAMES || self.bytes > MOST_BYTES)
            && let Some(oldest) = self.frames.pop_front()
        {
            self.bytes -= oldest.frame.len();
            displaced.push(oldest);
        }
        displaced
    }

    /// Takes out those whose first has come, and those that are late.
    pub fn take_due(&mut self, cells: &[Cell], now: Now) -> Vec<Deferred> {
        let is_due = |fragment: &Deferred| {
            let datagram = fragment.deferral.datagram;
            let first = |cell| datagram.recall(cell, now.hz.0, now.moment.tick());
            cells.get(datagram.cell as usize).and_then(first).is_some() || fragment.is_late(now)
        };
        let mut frames = Vec::from(std::mem::take(&mut self.frames));
        let due: Vec<_> = frames.extract_if(.., |fragment| is_due(fragment)).collect();
        self.frames = frames.into();
        self.bytes -= due.iter().map(|fragment| fragment.frame.len()).sum::<usize>();
        due
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use bytemuck::Zeroable;
    use lb_common::{
        flow::Ports,
        fragments::{Datagram, First},
        image::Number,
    };

    use super::*;
    use crate::time::{Hz, Moment};

    fn fragment(tag: u32, length: usize) -> Deferred {
        let datagram = Datagram { cell: 0, tag };
        Deferred { deferral: Deferral { datagram, ..Zeroable::zeroed() }, frame: vec![0; length] }
    }

    fn tags(fragments: Vec<Deferred>) -> Vec<u32> {
        fragments.iter().map(|fragment| fragment.deferral.datagram.tag).collect()
    }

    #[test]
    fn a_fragment_waits_for_its_first_or_for_two_seconds() {
        let at = |tick| Now { moment: Moment(tick), hz: Hz(100), wall: SystemTime::UNIX_EPOCH };
        let (mut waiting, cells) = (Waiting::default(), [Cell::default()]);
        for tag in [7, 8, 7] {
            assert!(waiting.add(fragment(tag, 60)).is_empty());
        }
        assert!(waiting.take_due(&cells, at(1)).is_empty());
        let first = First { protocol: 17, ports: Ports(1), backend: Number::NONE };
        Datagram { cell: 0, tag: 7 }.remember(&cells[0], first, 2);
        assert_eq!(tags(waiting.take_due(&cells, at(200))), [7, 7]);
        assert_eq!(tags(waiting.take_due(&cells, at(201))), [8]);
        assert!(waiting.is_empty() && waiting.bytes == 0);
    }

    #[test]
    fn a_flood_displaces_the_oldest() {
        for (length, held) in [(60, 4096), (8192, 512)] {
            let mut waiting = Waiting::default();
            let displaced = (0..5000).flat_map(|tag| tags(waiting.add(fragment(tag, length))));
            assert!(displaced.eq(0..5000 - held));
        }
    }
}
