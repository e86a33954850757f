//! An entry of the flow table, on its way out and in.

use lb_common::{
    flow::{Flow, Segment},
    tracking::{Age, Cell, Entry, FlowKey, GIVE_WAY_SECONDS, Place, Stamp},
};

use super::{
    NoRoom, Occasion, Store,
    local::{LocalLane, LocalService, Naming},
    persist,
    wire::TrackedFlow,
};
use crate::time::Now;

/// Milliseconds since `age` was renewed, rounded up. Another CPU may have seen a later time.
pub(super) fn silence(age: Age, now: Now) -> u32 {
    let ticks = (now.moment.tick().wrapping_sub(age.seen) as i32).max(0) as u64;
    (ticks * 1000).div_ceil(now.hz.0.into()) as u32
}

/// `None` if it is of no use to a peer, or was replaced while it was read.
pub(super) fn export(cell: &Cell, now: Now) -> Option<TrackedFlow> {
    let (entry, key, age) = (cell.entry, cell.key(), cell.age());
    let silence = silence(age, now);
    let again = cell.again().entry;
    let is_whole = again.has_tag((entry.0 >> 32) as u32)
        && again.number() == entry.number()
        && !again.is_busy();
    (is_whole && !age.is_expired(now.moment.tick())).then(|| TrackedFlow {
        lane: key.lane,
        backend: entry.number().0,
        flow: key.flow().into(),
        progress: entry.progress(),
        silence,
    })
}

/// A peer's entry in this balancer's terms.
pub(super) struct Import<'a> {
    pub service: &'a LocalService,
    pub lane: &'a LocalLane,
    pub naming: Naming,
    pub flow: Flow,
    pub slot: u32,
    pub progress: u8,
    pub age: Age,
    pub occasion: Occasion,
    /// This balancer has opened no connections yet.
    pub is_newcomer: bool,
}

impl Import<'_> {
    pub fn store(&self, store: &Store) -> Result<(), NoRoom> {
        persist(|| self.attempt(store))
    }

    /// Whether it has seen nothing but SYNs, as a flood's have.
    pub fn is_opening(&self) -> bool {
        Entry::EMPTY.with_progress(self.progress).is_opening()
    }

    fn attempt(&self, store: &Store) -> Option<()> {
        let Self { lane, naming, ref flow, age, .. } = *self;
        let (header, table, now) = (store.header, store.tables.tracked, store.now().moment.tick());
        let place = Place::of(flow, lane.id, header, header.bucket_mask);
        let (bucket, details) =
            (&table.buckets[place.bucket as usize], &table.details[place.bucket as usize]);
        let key = FlowKey::new(flow, lane.id, self.slot);
        let stamp = Stamp::at(age.seen, lane.epoch_shift);
        let theirs = Entry::new(place.tag, naming.number, naming.generation, Segment::Data, stamp)
            .with_progress(self.progress);

        let Some((index, _)) = place.find(bucket) else {
            // Its client may have connected again from that port since, and would be diverted.
            let is_over = theirs.is_closed()
                && Age { life: GIVE_WAY_SECONDS * header.hz, ..age }.is_expired(now);
            if is_over && self.occasion == Occasion::Copy && !self.is_newcomer {
                return Some(());
            }
            let cell = place.vacancy(bucket, details, theirs, GIVE_WAY_SECONDS * header.hz, now)?;
            return cell.record(theirs, &key, age).then_some(());
        };
        let cell = Cell::new(bucket, details, index);
        let own = cell.entry;
        (own.has_tag(place.tag) && !own.is_busy() && cell.holds(&key)).then_some(())?;
        let lead = age.seen.wrapping_sub(cell.age().seen) as i32;
        let is_news = lead > 0 || self.occasion == Occasion::Packet;
        if (own.number(), own.generation()) == (naming.number, naming.generation) {
            match lead > 0 {
                true => drop(cell.renew(theirs, age)),
                false if is_news => drop(cell.replace(own.with_progress(self.progress))),
                false => {}
            }
            return Some(());
        }
        // A SYN shows where a connection began. Any other packet may have been sent astray, by a
        // balancer that had not heard of it yet.
        let is_astray = self.occasion == Occasion::Packet
            && own.is_by_syn()
            && !theirs.is_by_syn()
            && !own.is_closed();
        let is_cut = !self.service.knows(lane, own.number(), own.generation());
        let wins = is_cut || cell.age().is_expired(now) || (is_news && !is_astray);
        (!wins || cell.record(theirs, &key, age)).then_some(())
    }
}
