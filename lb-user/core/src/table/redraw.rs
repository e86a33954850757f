//! Takes unavailable backends out of a filled table without moving any other's slots.

use lb_common::{
    hash::{mix, scale},
    image::Number,
};
use serde::{Deserialize, Serialize};

/// Draws before a slot settles for the next available one along the table.
const DRAWS: u64 = 16;

/// How much of its share a backend takes, in 32nds: none while it takes no new flows, and a part
/// during its slow start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Portion(pub u8);

impl Portion {
    pub const NONE: Self = Self(0);
    pub const WHOLE: Self = Self(32);

    pub fn is_any(self) -> bool {
        self != Self::NONE
    }

    /// In 32nds of a unit.
    pub fn of(self, weight: u16) -> u32 {
        u32::from(self.0) * u32::from(weight)
    }

    /// Whether it takes a slot that the fill gave it.
    pub(super) fn keeps(self, slot: usize) -> bool {
        self.accepts(slot, DRAWS + 1)
    }

    /// A larger portion accepts all that a smaller does, so slots move only towards it.
    fn accepts(self, slot: usize, attempt: u64) -> bool {
        self == Self::WHOLE
            || (self.is_any()
                && scale(mix(hash(slot, attempt)), Self::WHOLE.0.into()) < self.0.into())
    }
}

impl From<bool> for Portion {
    fn from(is_available: bool) -> Self {
        if is_available { Self::WHOLE } else { Self::NONE }
    }
}

fn hash(slot: usize, attempt: u64) -> u64 {
    mix(mix((slot as u64 + 1) << 8 | attempt))
}

/// `filled` with each slot that its owner does not take given to the owner of another slot, drawn
/// by a hash. So the available ones share them by weight. `portions` are indexed by number;
/// if no owner has any, every slot is [`Number::NONE`].
pub fn redraw(filled: &[Number], portions: &[Portion]) -> Vec<Number> {
    let is_available = |number: &Number| portions[number.index()].is_any();
    if !filled.iter().any(is_available) {
        return vec![Number::NONE; filled.len()];
    }
    let draw = |slot, attempt| scale(hash(slot, attempt), filled.len() as u32) as usize;

    let mut table = filled.to_vec();
    let mut next_available = None;
    for (slot, owner) in table.iter_mut().enumerate() {
        if portions[owner.index()].keeps(slot) {
            continue;
        }
        let drawn = (0..DRAWS).find_map(|attempt| {
            let number = filled[draw(slot, attempt)];
            portions[number.index()].accepts(slot, attempt).then_some(number)
        });
        *owner = drawn.unwrap_or_else(|| {
            next_available.get_or_insert_with(|| onwards(filled, is_available))[draw(slot, DRAWS)]
        });
    }
    table
}

/// For each slot, the first available owner from there on, and round again after the last.
pub(super) fn onwards(filled: &[Number], is_available: impl Fn(&Number) -> bool) -> Vec<Number> {
    let mut table = filled.to_vec();
    let mut next = filled.iter().copied().find(&is_available).unwrap_or(Number::NONE);
    for owner in table.iter_mut().rev() {
        if is_available(owner) {
            next = *owner;
        }
        *owner = next;
    }
    table
}
