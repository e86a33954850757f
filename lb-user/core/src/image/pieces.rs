//! The blocks that lanes may have in common: slots, cycles and backends' records. Equal ones are stored
//! once, so services with the same backends take the room of one in the processor's caches.

use rustc_hash::{FxHashMap, FxHashSet};
use xxhash_rust::xxh3::xxh3_128;

use super::{
    Block, Full, put,
    space::{Reach, Space},
};

/// By their contents' digests.
#[derive(Clone, Default)]
pub(super) struct Pieces(FxHashMap<(u128, Reach), Block>);

/// Where one starts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Piece(pub u64);

impl Pieces {
    pub fn place(
        &mut self,
        bytes: &mut [u8],
        space: &mut Space,
        contents: &[u8],
        reach: Reach,
    ) -> Result<Piece, Full> {
        let digest = (xxh3_128(contents), reach);
        if let Some(block) = self.0.get(&digest) {
            return Ok(Piece(block.start));
        }
        let block = space.take(contents.len() as u64, reach)?;
        put(bytes, block.start, contents);
        Ok(Piece(self.0.entry(digest).or_insert(block).start))
    }

    /// Forgets all others, and returns their blocks.
    pub fn retire_all_but(&mut self, read: impl Iterator<Item = Piece>) -> Vec<Block> {
        let read: FxHashSet<_> = read.collect();
        let unread = self.0.extract_if(|_, block| !read.contains(&Piece(block.start)));
        unread.map(|(_, block)| block).collect()
    }
}
