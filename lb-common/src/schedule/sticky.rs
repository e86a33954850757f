//! A client's backend is an entry in the flow table, for a flow of its address alone.

use bytemuck::{Pod, Zeroable};

use super::{Board, Scheduler};
use crate::{
    flow::{Address, Flow, Ports, Segment},
    image::{Image, Number, Table},
    tracking::{Age, Cell, Entry, FlowKey, GIVE_WAY_SECONDS, Place, Stamp, Tracker},
};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Sticky {
    /// The lane id of its entries, which TCP and UDP share.
    pub lane: u32,
    /// Ticks for which an entry outlives its last renewal, or 0 without `sticky`.
    pub life: u32,
}

impl<I: Image, B: Board> Scheduler<'_, I, B> {
    /// The backend that the flow's client has. If it has none, `offer` becomes that. An entry
    /// that a SYN made gives way as a flow's does, until any other `segment` has renewed it.
    #[inline(never)]
    pub(super) fn keep_or_offer(
        &self,
        flow: &Flow,
        offer: Number,
        segment: Segment,
        tracker: &impl Tracker,
    ) -> Number {
        self.keep(flow, offer, segment, tracker).unwrap_or(offer)
    }

    #[inline(always)]
    fn keep(
        &self,
        flow: &Flow,
        offer: Number,
        segment: Segment,
        tracker: &impl Tracker,
    ) -> Option<Number> {
        let (Sticky { lane, life }, header) = (self.schedule.sticky, self.image.header()?);
        let client = Flow { service: Address::default(), ports: Ports(0), ..*flow };
        let place = Place::of(&client, lane, header, header.bucket_mask);
        let (bucket, details) = (tracker.bucket(place.bucket)?, tracker.details(place.bucket)?);
        let (key, now) = (FlowKey::new(&client, lane, 0), tracker.now());
        let (age, stamp) = (Age { seen: now, life }, Stamp::at(0, 0));

        let own = place.find(bucket).map(|(index, _)| Cell::new(bucket, details, index));
        if let Some(cell) = own {
            let kept = self.welcome(cell.entry.number());
            if cell.entry.is_busy() {
                return kept;
            }
            cell.holds(&key).then_some(())?;
            if let Some(kept) = kept.filter(|_| !cell.age().is_expired(now)) {
                if offer == Number::NONE || offer == kept {
                    cell.renew(cell.entry.after(segment, stamp), age);
                    tracker.mark_if_synced(self.image.directory()?, cell.position(place.bucket));
                }
                return Some(kept);
            }
        }
        let offer = self.welcome(offer).filter(|_| !header.is_frozen(Table::Tracked, now))?;
        let entry = Entry::new(place.tag, offer, 0, segment, stamp);
        let vacancy = || place.vacancy(bucket, details, entry, GIVE_WAY_SECONDS * header.hz, now);
        let Some(cell) = own.or_else(vacancy) else {
            tracker.count_failed_record(self.lane);
            return None;
        };
        if cell.record(entry, &key, age) {
            tracker.mark_if_synced(self.image.directory()?, cell.position(place.bucket));
            return Some(offer);
        }
        // A browser opens several connections at once, and another CPU has one of them.
        let rival = cell.again().entry;
        self.welcome(rival.number()).filter(|_| rival.has_tag(place.tag))
    }

    #[inline(always)]
    fn welcome(&self, number: Number) -> Option<Number> {
        (number.0 < self.lane.backends && self.lane.backend(self.image, number)?.takes_new != 0)
            .then_some(number)
    }
}
