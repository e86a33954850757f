//! The free parts of an image.

use std::collections::BTreeMap;

use lb_common::image::BLOCK_ALIGN;

use super::{Block, Full};

/// The end of each gap, by its start. No two gaps touch.
#[derive(Clone)]
pub(super) struct Space(BTreeMap<u64, u64>);

impl Space {
    pub fn new(all: Block) -> Self {
        let (start, end) =
            (all.start.next_multiple_of(BLOCK_ALIGN), all.end / BLOCK_ALIGN * BLOCK_ALIGN);
        Self([(start, end)].into())
    }

    /// From the first gap that is long enough, which keeps the end of the image in one piece.
    pub fn take(&mut self, length: u64) -> Result<Block, Full> {
        let length = length.next_multiple_of(BLOCK_ALIGN);
        let (&start, &end) =
            self.0.iter().find(|(start, end)| *end - *start >= length).ok_or(Full)?;
        self.0.remove(&start);
        if start + length < end {
            self.0.insert(start + length, end);
        }
        Ok(start..start + length)
    }

    pub fn free(&mut self, block: Block) {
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
        let mut space = Space::new(0..1 << 20);
        let mut blocks: Vec<_> =
            std::iter::from_fn(|| space.take(random.u64(1..5000)).ok()).collect();
        assert!(blocks.windows(2).all(|pair| pair[0].end == pair[1].start));
        random.shuffle(&mut blocks);
        blocks.into_iter().for_each(|block| space.free(block));
        assert_eq!(space.take(1 << 20).ok(), Some(0..1 << 20));
    }
}
