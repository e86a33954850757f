//! The packets in the middle of an open flow, which are most. They change nothing, so they need
//! only be told their other addresses. Any other is for [`Request::follow`] and [`Reply::follow`].
//!
//! The caller must rule out SYN, FIN and RST.

use super::{Found, NatTable, Reply, Request};
use crate::{
    flow::Flow,
    image::{Backend, Image, Lane},
    tracking::Tick,
};

impl<'a, I: Image, T: NatTable> Request<'a, '_, I, T> {
    /// The inside flow, and its backend.
    #[inline(always)]
    pub fn steady(&self) -> Option<(Flow, &'a Backend)> {
        (self.lane.lone == 0 && !self.lane.reads_payload()).then_some(())?;
        let (found, backend) = self.find()?;
        let inside = found.inside(self.table)?;
        found.is_steady(self.lane, self.table.now()).then_some((inside, backend))
    }
}

impl Reply<'_> {
    /// `acknowledged` is a TCP segment's.
    #[inline(always)]
    pub fn is_steady(&self, acknowledged: Option<u32>, table: &impl NatTable) -> bool {
        !self.lane.has(Lane::SPLITS)
            && acknowledged.is_none_or(|number| !self.is_far_ahead(number))
            && self.found.is_steady(self.lane, table.now())
    }
}

impl Found<'_> {
    #[inline(always)]
    fn is_steady(&self, lane: &Lane, now: Tick) -> bool {
        self.state.is_open()
            && self.record.shift.load() == 0
            && !self.is_an_epoch_old(lane, now)
            && self.is_unreplaced()
    }
}
