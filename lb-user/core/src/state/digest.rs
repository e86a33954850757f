//! One number that is equal on balancers which send every slot to the same backend.

use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::ServiceState;

impl ServiceState {
    /// By identity, since numbers depend on history.
    pub(crate) fn digest(&self) -> u64 {
        let identities: Vec<u64> = (self.members.iter())
            .map(|member| member.as_ref().map_or(0, |member| xxh3_64(member.name.as_bytes())))
            .collect();
        let mut hasher = Xxh3::new();
        let mut piece = [0; 1024];
        for slots in self.table.to_vec().chunks(piece.len()) {
            piece.iter_mut().zip(slots).for_each(|(word, owner)| *word = identities[owner.index()]);
            hasher.update(bytemuck::cast_slice(&piece[..slots.len()]));
        }
        hasher.digest()
    }
}
