//! The packets in the middle of an open flow, which are most. They change nothing, so they need
//! only be told their other addresses. Any other is for [`Request::follow`] and [`Reply::follow`].
//!
//! The caller must rule out SYN, FIN and RST.

use super::{Found, NatTable, Reply, Request};
use crate::{
    flow::Flow,
    image::{Backend, Directory, Image, Lane},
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

impl<'a> Reply<'a> {
    /// With the outside flow. `acknowledged` is a TCP segment's.
    #[inline(always)]
    pub fn steady(
        image: &'a impl Image,
        directory: &Directory,
        (inside, protocol): (&Flow, u8),
        acknowledged: Option<u32>,
        table: &'a impl NatTable,
    ) -> Option<(Self, Flow)> {
        let (reply, outside) = Self::find(image, directory, (inside, protocol), table)?;
        let is_steady = !reply.lane.has(Lane::SPLITS)
            && acknowledged.is_none_or(|number| !reply.is_far_ahead(number))
            && reply.found.is_steady(reply.lane, table.now());
        is_steady.then_some((reply, outside))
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
