//! One packet's way to a backend, by the steps and the functions of the XDP program.

use lb_common::{
    choose::{self, Packet},
    flow::{Address, Family, Flow, Ports, Segment, flags},
    hash::scale,
    image::{Directory, Image, Lane, Number, Slot},
    key::Key,
    nat::{Request, Signals, Translation},
    quic,
    schedule::{Method, Scheduler},
    tracking::{Cell, Entry, FlowKey, Place, Tracker},
};

use super::rehearsal::Rehearsal;

#[derive(Clone, Copy)]
pub(super) struct Arrival<'a> {
    pub image: &'a [u8],
    pub directory: &'a Directory,
    pub lane: &'a Lane,
    pub flow: Flow,
    pub segment: Segment,
    pub payload: &'a [u8],
}

/// What settled it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ground {
    ConnectionId,
    Key,
    /// With NAT, the inside flow.
    Entry(Option<Flow>),
    Current,
    Previous,
    NoRoom,
    Sticky,
    Scheduler,
    Lots,
    /// NAT knows no such connection.
    NoFlow,
}

impl Packet for Arrival<'_> {
    fn client(&self) -> (Address, Family, Ports) {
        (self.flow.client, self.flow.family, self.flow.ports)
    }

    fn flow(&self) -> Flow {
        self.flow
    }

    fn segment(&self, _: u8) -> Segment {
        self.segment
    }
}

impl Arrival<'_> {
    pub fn slot(&self) -> Option<(u32, Slot)> {
        let index = self.slot_by_key().unwrap_or_else(|| scale(self.hash(), self.lane.size));
        Some((index, self.lane.slot(&self.image, index)?))
    }

    pub fn slot_by_key(&self) -> Option<u32> {
        let extras = self.lane.has(Lane::READS_KEY).then(|| self.lane.extras(&self.image))??;
        let key = Key::of(self.payload, extras.key);
        (key != Key::MISSING).then(|| extras.key.slot(key, self.directory, self.lane.size))
    }

    fn hash(&self) -> u64 {
        self.lane.hash(self.directory, self.client())
    }

    /// `None` only if the image is damaged.
    pub fn decide(&self, tables: &Rehearsal) -> Option<(Number, Ground)> {
        let (image, lane, (index, slot)) = (&self.image, self.lane, self.slot()?);
        let wish = self.wish(slot, tables);
        if lane.translates() {
            return Some(self.translate(wish, slot, tables));
        } else if wish.is_some() {
            return wish;
        }
        let entry = self.entry(&self.flow, lane.id, index, tables).filter(|_| !slot.is_settled());
        let mut picked = None;
        let pick = |current| picked.insert(self.pick(current, tables)).0;
        let flow = (&self.flow, self.segment);
        let (number, _) = choose::steer(image, lane, self.hash(), flow, tables, pick);
        let is_followed = |entry: Entry| {
            entry.number() == number
                && lane.uncut_backend(image, number, entry.generation()).is_some()
                && !(entry.is_closed() && self.segment == Segment::Syn)
        };
        let ground = match picked {
            Some((picked, ground)) if picked == number => ground,
            None if entry.is_some_and(is_followed) => Ground::Entry(None),
            _ if tables.found_no_room.get() => Ground::NoRoom,
            _ if number == slot.current() => Ground::Current,
            _ => Ground::Previous,
        };
        Some((number, ground))
    }

    /// The backend of a datagram that chooses by itself.
    fn wish(&self, slot: Slot, tables: &Rehearsal) -> Option<(Number, Ground)> {
        let Self { ref image, lane, payload, .. } = *self;
        let named = (lane.has(Lane::READS_IDS))
            .then(|| quic::named(payload, 0, payload.len() as u32, image, lane));
        match named.flatten().filter(|named| *named != Number::NONE) {
            Some(named) => Some((named, Ground::ConnectionId)),
            None if self.slot_by_key().is_some() => Some((slot.current(), Ground::Key)),
            None => lane.has(Lane::SPLITS).then(|| self.pick(slot.current(), tables)),
        }
    }

    fn translate(
        &self,
        wish: Option<(Number, Ground)>,
        slot: Slot,
        table: &Rehearsal,
    ) -> (Number, Ground) {
        let Self { ref image, directory, lane, flow, segment, .. } = *self;
        let flags = match segment {
            Segment::Syn => flags::SYN,
            Segment::Datagram => 0,
            _ => flags::ACK,
        };
        let tcp = &Signals { flags: flags.into(), ..Signals::default() };
        let wished = wish.map_or(Number::NONE, |(number, _)| number);
        let request = Request { image, directory, lane, outside: &flow, tcp, wish: wished, table };
        let (offer, effect) = Default::default();
        let mut out = Translation { flow, shift: 0, is_reused: false, offer, effect };
        match request.follow(&mut out).and(request.look()) {
            Some((found, _)) => (found.state.number(), Ground::Entry(Some(out.flow))),
            None if segment == Segment::Data => (Number::NONE, Ground::NoFlow),
            None => wish.unwrap_or_else(|| self.pick(slot.current(), table)),
        }
    }

    /// For a new flow.
    fn pick(&self, current: Number, tables: &Rehearsal) -> (Number, Ground) {
        let (image, lane) = (&self.image, self.lane);
        let scheduler = lane.schedules().then(|| Scheduler::of(image, lane, tables)).flatten();
        let (Some(scheduler), Some(extras)) = (scheduler, lane.extras(image)) else {
            return (current, Ground::Current);
        };
        let schedule = &extras.schedule;
        let client = Flow { service: Address::default(), ports: Ports(0), ..self.flow };
        let kept = self.entry(&client, schedule.sticky.lane, 0, tables);
        let number = scheduler.pick(&self.flow, current, tables);
        let ground = match kept.filter(|_| schedule.sticky.life != 0) {
            Some(entry) if entry.number() == number => Ground::Sticky,
            _ if tables.drew_lots.get() => Ground::Lots,
            _ if schedule.method == Method::SLOT => Ground::Current,
            _ => Ground::Scheduler,
        };
        (number, ground)
    }

    /// Unless it has expired.
    fn entry(&self, flow: &Flow, lane: u32, slot: u32, tables: &Rehearsal) -> Option<Entry> {
        let header = self.image.header()?;
        let place = Place::of(flow, lane, header, header.bucket_mask);
        let bucket = tables.bucket(place.bucket)?;
        let cell = Cell::new(bucket, tables.details(place.bucket)?, place.find(bucket)?.0);
        (cell.holds(&FlowKey::new(flow, lane, slot)) && !cell.age().is_expired(tables.now()))
            .then_some(cell.entry)
    }
}
