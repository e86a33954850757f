//! Takes unavailable backends out of a filled table without moving any other's slots.

use lb_common::{
    hash::{mix, scale},
    image::Number,
};

/// Draws before a slot settles for the next available one along the table.
const DRAWS: u64 = 16;

/// `filled` with each slot of an unavailable backend given to the owner of another slot, drawn
/// by a hash. So the available ones share them by weight. `available` is indexed by number;
/// if none is, every slot is [`Number::NONE`].
pub fn redraw(filled: &[Number], available: &[bool]) -> Vec<Number> {
    let is_available = |number: &Number| available[number.index()];
    let Some(&first) = filled.iter().find(|number| is_available(number)) else {
        return vec![Number::NONE; filled.len()];
    };
    let draw = |slot: usize, attempt: u64| {
        scale(mix(mix((slot as u64 + 1) << 8 | attempt)), filled.len() as u32) as usize
    };

    let mut table = filled.to_vec();
    let mut next_available = None;
    for (slot, owner) in table.iter_mut().enumerate() {
        if is_available(owner) {
            continue;
        }
        let drawn = (0..DRAWS).map(|attempt| filled[draw(slot, attempt)]).find(is_available);
        *owner = drawn.unwrap_or_else(|| {
            next_available.get_or_insert_with(|| onwards(filled, first, is_available))
                [draw(slot, DRAWS)]
        });
    }
    table
}

/// For each slot, the first available owner from there on. After the last comes `first`.
fn onwards(filled: &[Number], first: Number, available: impl Fn(&Number) -> bool) -> Vec<Number> {
    let mut table = filled.to_vec();
    let mut next = first;
    for owner in table.iter_mut().rev() {
        if available(owner) {
            next = *owner;
        }
        *owner = next;
    }
    table
}
