//! The free parts of an image.

use std::collections::BTreeMap;

use lb_common::image::{BLOCK_ALIGN, NEAR, PAGE};

use super::{Block, Full};

/// How packets read a block, if they do.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Reach {
    Near,
    Far,
}

#[derive(Clone)]
pub(super) struct Space {
    near: Gaps,
    /// Only in an image of several pages.
    far: Option<Gaps>,
}

impl Space {
    pub fn new(all: Block) -> Self {
        match all.end {
            ..=PAGE => Self { near: Gaps::new(all), far: None },
            end => Self { near: Gaps::new(all.start..NEAR), far: Some(Gaps::new(NEAR..end)) },
        }
    }

    pub fn take(&mut self, length: u64, reach: Reach) -> Result<Block, Full> {
        self.gaps(reach).take(length)
    }

    pub fn free(&mut self, block: Block) {
        self.gaps(if block.start < NEAR { Reach::Near } else { Reach::Far }).free(block);
    }

    fn gaps(&mut self, reach: Reach) -> &mut Gaps {
        self.far.as_mut().filter(|_| reach == Reach::Far).unwrap_or(&mut self.near)
    }
}

/// The end of each gap, by its start. No two gaps touch.
#[derive(Clone)]
struct Gaps(BTreeMap<u64, u64>);

impl Gaps {
    fn new(all: Block) -> Self {
        let (start, end) =
            (all.start.next_multiple_of(BLOCK_ALIGN), all.end / BLOCK_ALIGN * BLOCK_ALIGN);
        Self([(start, end)].into())
    }

    /// From the first gap that is long enough, which keeps the end of the image in one piece.
    fn take(&mut self, length: u64) -> Result<Block, Full> {
        let length = length.max(1).next_multiple_of(BLOCK_ALIGN);
        let (&start, &end) =
            self.0.iter().find(|(start, end)| *end - *start >= length).ok_or(Full)?;
        self.0.remove(&start);
        if start + length < end {
            self.0.insert(start + length, end);
        }
        Ok(start..start + length)
    }

    fn free(&mut self, block: Block) {
        let end = self.0.remove(&block.end).unwrap_or(block.end);
        match self.0.range_mut(..block.start).next_back() {
            Some((_, before)) if *before == block.start => *before = end,
            _ => drop(self.0.insert(block.start, end)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_blocks_join_up_in_any_order() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut space = Gaps::new(0..1 << 20);
        let mut blocks: Vec<_> =
            std::iter::from_fn(|| space.take(random.u64(1..5000)).ok()).collect();
        assert!(blocks.windows(2).all(|pair| pair[0].end == pair[1].start));
        random.shuffle(&mut blocks);
        blocks.into_iter().for_each(|block| space.free(block));
        assert_eq!(space.take(1 << 20).ok(), Some(0..1 << 20));
    }
}
