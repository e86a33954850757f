//! A peer's times on this host's clock. The two have nothing in common, not even their ticks.

use super::wire::Millis;
use crate::time::{Hz, Moment, Now};

/// Quartz drifts by less than one part in this many.
const DRIFT: i128 = 1000;

pub(super) fn millis(moment: Moment, hz: Hz) -> Millis {
    Millis(moment.0 * 1000 / u64::from(hz.0))
}

/// Goes by the message that came fastest, so that one which waited in a queue seems no newer
/// than it is.
#[derive(Clone, Copy, Default)]
pub(super) struct PeerClock {
    /// What to add to the peer's times, and when that was measured.
    best: Option<(i128, i128)>,
}

impl PeerClock {
    pub fn observe(&mut self, sent: Millis, now: Now) {
        let now = i128::from(millis(now.moment, now.hz).0);
        let offset = now - i128::from(sent.0);
        if self.best.is_none_or(|(best, at)| offset <= best + (now - at) / DRIFT) {
            self.best = Some((offset, now));
        }
    }

    /// Never later than `now`.
    pub fn moment(&self, theirs: Millis, now: Now) -> Moment {
        let own = i128::from(theirs.0) + self.best.map_or(0, |(offset, _)| offset);
        Moment((own * i128::from(now.hz.0) / 1000).clamp(0, now.moment.0.into()) as u64)
    }
}
