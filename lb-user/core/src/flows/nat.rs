//! The controller's view of the NAT table.

use std::ops::Range;

use lb_common::{
    flow::Flow,
    image::Header,
    marks::{MarkGroup, Marks},
    nat::{Extension, Found, Link, Links, NatTable, Record, Set, State, WAYS},
    schedule::Effect,
    tracking::{Bucket, Tick},
};

use crate::time::Now;

#[derive(Clone, Copy)]
pub struct Translations<'a> {
    pub records: &'a [Record],
    pub extensions: &'a [Extension],
    pub index: &'a [Bucket],
    /// Of both tables.
    pub marks: &'a [MarkGroup],
    pub now: Now,
}

impl Marks for Translations<'_> {
    fn group(&self, index: u32) -> Option<&MarkGroup> {
        self.marks.group(index)
    }
}

impl NatTable for Translations<'_> {
    fn now(&self) -> Tick {
        self.now.moment.tick()
    }

    fn record(&self, index: u32) -> Option<&Record> {
        self.records.get(index as usize)
    }

    fn extension(&self, index: u32) -> Option<&Extension> {
        self.extensions.get(index as usize)
    }

    fn index(&self, bucket: u32) -> Option<&Bucket> {
        self.index.get(bucket as usize)
    }
}

impl Translations<'_> {
    /// The records that hold a finished flow, expired or not.
    pub(crate) fn flows(&self, records: Range<usize>) -> impl Iterator<Item = Found<'_>> {
        let all = records.filter_map(|index| Found::at(self, index as u32));
        all.filter(|found| found.state.is_present() && !found.state.is_busy())
    }

    pub(super) fn all_flows(&self) -> impl Iterator<Item = Found<'_>> {
        self.flows(0..self.records.len())
    }

    pub(crate) fn is_expired(&self, found: &Found) -> bool {
        found.age(self.now.hz.0).is_expired(self.now())
    }

    /// Whether a table without it would break a connection.
    pub(super) fn must_be_kept(&self, found: &Found) -> bool {
        found.state.is_open() && !self.is_expired(found)
    }

    /// Whether it tells the next flow on its port what the backend remembers.
    pub(super) fn is_worth_remembering(&self, found: &Found) -> bool {
        found.state.is_over() && found.is_remembered(self.now.hz.0, self.now())
    }

    /// Fails if a packet has changed it since it was found.
    pub(super) fn erase(&self, found: &Found) -> bool {
        let link = Link::of(self, found);
        let erased = found.record.state.replace(found.state.0, State::EMPTY.0);
        link.filter(|_| erased).inspect(|link| link.erase(self));
        erased
    }

    /// Copies the flows of this frozen table into an empty one, which `header` describes.
    /// Returns how many open ones did not fit, which is none unless that is smaller.
    pub fn copy_to(
        &self,
        to: &Translations,
        header: &Header,
        wanted: impl Fn(u32) -> bool,
    ) -> usize {
        // Open flows go first. Each is judged once, as packets go on changing their states.
        let (mut lost, mut others) = (0, Vec::new());
        for found in self.all_flows().filter(|found| wanted(found.record.lane.load())) {
            if self.must_be_kept(&found) {
                lost += usize::from(self.copy(&found, to, header).is_none());
            } else {
                others.push(found.index);
            }
        }
        for found in others.into_iter().filter_map(|index| Found::at(self, index)) {
            self.copy(&found, to, header);
        }
        lost
    }

    fn copy(&self, found: &Found, to: &Translations, header: &Header) -> Option<()> {
        let (outside, inside) = (found.outside(self)?, found.inside(self)?);
        let set = Set::of(&inside, found.state.protocol(), header);
        let mut ways = (0..WAYS).filter_map(|step| Found::at(to, set.way(step)));
        let new = ways.find(|way| !way.state.is_present())?;
        new.set_flows(to, &outside, &inside)?;
        let (old, record) = (found.record, new.record);
        record.lane.store(old.lane.load());
        record.shift.store(old.shift.load());
        copy_progress(old, record);
        if Link::of(self, found).is_some() {
            Links::of(&outside, old.lane.load(), found.state.branch(), header).insert(to, &new)?;
        }
        record.state.store(found.state.0);
        Some(())
    }

    /// Passes on what packets did to this table between its copying and the switch.
    pub fn catch_up(&self, to: &Translations, header: &Header) {
        for old in self.all_flows() {
            let copy =
                |inside: Flow| Set::of(&inside, old.state.protocol(), header).find(to, &inside);
            let Some(new) = old.inside(self).and_then(copy) else { continue };
            if !new.state.is_same_flow(old.state) {
                continue;
            }
            if old.record.seen.load().wrapping_sub(new.record.seen.load()) as i32 >= 0 {
                copy_progress(old.record, new.record);
            }
            new.advance(&mut Effect::default(), |state| state.merged(old.state));
        }
    }
}

fn copy_progress(from: &Record, to: &Record) {
    to.seen.store(from.seen.load());
    to.life.store(from.life.load());
    to.handshake.store(from.handshake.load());
    to.sequence.store(from.sequence.load());
}
