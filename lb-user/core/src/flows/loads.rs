//! Keeps the counts of live connections true. Packets count those that open and close. A sweep
//! takes off those that it ends, and mends what neither saw: connections that were open before the
//! counting began, and those that another service's displaced.

use lb_common::{schedule::Load, shared::Shared};

/// One backend's, during one sweep.
#[derive(Clone, Copy, Default)]
pub(super) struct Recount {
    /// When the sweep began.
    pub before: Load,
    /// The live connections that it found and left, and those that it ended.
    pub live: u32,
    pub ended: u32,
}

impl Recount {
    pub fn apply(self, word: &Shared) {
        let correction = self.correction(Load(word.load()));
        let step = if correction < 0 { Load::CLOSED } else { Load::OPENED };
        word.add(correction.unsigned_abs() * step);
    }

    /// The sweep may or may not have seen those that came or went meanwhile, so only what they
    /// cannot explain is an error.
    fn correction(self, after: Load) -> i64 {
        let Self { before, live, ended } = self;
        let expected = i64::from(before.balance()) - i64::from(ended);
        let fewest = expected - i64::from(after.closed().wrapping_sub(before.closed()));
        let most = expected + i64::from(after.opened().wrapping_sub(before.opened()));
        i64::from(live) - i64::from(live).clamp(fewest, most) - i64::from(ended)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_churn_cannot_explain_is_mended() {
        let load = |opened: u64, closed: u64| Load(opened * Load::OPENED + closed);
        for (before, after, live, ended, balance) in [
            (load(9, 4), load(9, 4), 5, 0, 5),
            (load(9, 4), load(9, 4), 2, 3, 2),
            (load(9, 4), load(9, 4), 0, 0, 0),
            (load(0, 2), load(0, 2), 7, 0, 7),
            (load(9, 4), load(12, 6), 3, 0, 6),
            (load(9, 4), load(12, 6), 8, 0, 6),
            (load(9, 4), load(12, 6), 1, 0, 4),
        ] {
            let word = Shared::default();
            word.store(after.0);
            Recount { before, live, ended }.apply(&word);
            assert_eq!(Load(word.load()).balance(), balance, "{before:?} {after:?} {live}");
        }
    }
}
