//! The slot decision. It keeps one invariant: every live connection is either in the flow
//! table or on its slot's `previous` backend.
//!
//! | Slot    | Has an entry  | No entry: SYN                        | No entry: other      |
//! |---------|---------------|--------------------------------------|----------------------|
//! | settled | not looked up | `current`                            | `current`            |
//! | moving  | its backend   | `current` if recorded, or `previous` | `previous`, recorded |
//! | held    | its backend   | `current`                            | `current`            |

use core::hint::cold_path;

use crate::{
    flow::{Address, Family, Flow, Ports, Segment},
    hash::scale,
    hints::usually,
    image::{Backend, Directory, Image, Lane, Number, Slot, Table},
    schedule::Effect,
    tracking::{
        Age, Cell, Entry, FlowKey, GIVE_WAY_SECONDS, Place, Stamp, Tracker, failure_cell,
        is_flooded,
    },
};

/// A packet whose headers are whole. Asked again, it reads them again, which costs less than
/// keeping them in BPF's few registers.
pub trait Packet: Copy {
    /// The part of the flow that picks its slot.
    fn client(&self) -> (Address, Family, Ports);
    fn flow(&self) -> Flow;
    fn segment(&self, protocol: u8) -> Segment;
}

/// [`Lane::hash`] for a lane that hashes the whole flow, as most do.
#[inline(always)]
pub fn flow_hash(directory: &Directory, packet: &impl Packet) -> u64 {
    let (address, family, ports) = packet.client();
    directory.slot_hash.of(&address, family, ports.0)
}

/// The backend for a packet that need write nothing. Any other is for [`steer`].
#[inline(always)]
pub fn follow(
    image: &impl Image,
    lane: &Lane,
    hash: u64,
    packet: &impl Packet,
    tracker: &impl Tracker,
) -> Option<Number> {
    let slot = lane.slot(image, scale(hash, lane.size))?;
    if slot.is_settled() {
        return Some(Number(slot.0 as u16));
    }
    cold_path();
    let header = image.header()?;
    let place = Place::of(&packet.flow(), lane.id, header, header.bucket_mask);
    let segment = packet.segment(lane.protocol);
    // These mostly write. Asked for now, the details come in the same wait as the bucket.
    if matches!(segment, Segment::Syn | Segment::Close) && records(lane, slot) {
        cold_path();
        place.fetch_details(tracker.bucket(place.bucket)?, tracker.details(place.bucket)?);
    }
    look_up(image, lane, slot, place, segment, tracker)
}

#[inline(always)]
fn look_up(
    image: &impl Image,
    lane: &Lane,
    slot: Slot,
    place: Place,
    segment: Segment,
    tracker: &impl Tracker,
) -> Option<Number> {
    let bucket = tracker.bucket(place.bucket)?;
    let Some((_, entry)) = place.find(bucket) else {
        // Such a SYN can do without an entry: its flow is on `previous`, and its ACK will make one.
        let can_wait = || {
            !slot.is_moving() && !lane.schedules() && segment == Segment::Syn && is_flooded(bucket)
        };
        return (!records(lane, slot) || can_wait()).then_some(slot.current());
    };
    usually(matches!(segment, Segment::Data | Segment::Datagram))?;
    usually(entry.is_fresh(Stamp::at(tracker.now(), lane.epoch_shift)))?;
    usually(uncut_backend(image, lane, entry).is_some()).map(|()| entry.number())
}

/// The backend for any packet, and what became of its flow. `pick` is given the slot's `current`,
/// and is asked only for a new flow of a lane that schedules.
#[inline(always)]
pub fn steer(
    image: &impl Image,
    lane: &Lane,
    hash: u64,
    (flow, segment): (&Flow, Segment),
    tracker: &impl Tracker,
    pick: impl FnOnce(Number) -> Number,
) -> (Number, Effect) {
    let index = scale(hash, lane.size);
    let mut steering =
        Steering { index, segment, pick: None, current: None, effect: Effect::default() };
    // In two goes, since the stack has no room for one within the other.
    let mut number = track(image, lane, flow, tracker, &mut steering);
    if let Some(current) = steering.current {
        steering.pick = Some(pick(current));
        number = track(image, lane, flow, tracker, &mut steering);
    }
    (number, steering.effect)
}

#[inline(never)]
fn track<I: Image>(
    image: &I,
    lane: &Lane,
    flow: &Flow,
    tracker: &impl Tracker,
    steering: &mut Steering,
) -> Number {
    let mut track = || {
        let (header, slot) = (image.header()?, lane.slot(image, steering.index)?);
        if slot.is_settled() {
            return Some(slot.current());
        }
        let place = Place::of(flow, lane.id, header, header.bucket_mask);
        if let known @ Some(_) = look_up(image, lane, slot, place, steering.segment, tracker) {
            return known;
        }
        let key = FlowKey::new(flow, lane.id, steering.index);
        Tracking { lane, slot, place, key }.decide(image, tracker, steering)
    };
    track().unwrap_or(Number::NONE)
}

/// What goes into a decision beside the flow, and what comes of it.
struct Steering {
    /// Of the flow's slot.
    index: u32,
    segment: Segment,
    /// The slot's, once a new flow has asked for a `pick`.
    current: Option<Number>,
    pick: Option<Number>,
    effect: Effect,
}

impl Steering {
    /// For a flow that has no entry. `None` ends the decision before it has written anything.
    #[inline(always)]
    fn place(&mut self, lane: &Lane, slot: Slot) -> Option<Number> {
        match self.segment {
            // A lane schedules UDP only once it knows all flows, so one without an entry is new.
            Segment::Syn | Segment::Datagram if lane.schedules() => {
                self.current = Some(slot.current());
                self.pick
            }
            Segment::Syn => Some(slot.current()),
            _ => Some(slot.previous()),
        }
    }
}

/// The backend that a flow is on, for an ICMP error or a later fragment. Nothing is recorded or renewed.
#[inline(always)]
pub fn look<'a, I: Image>(
    image: &'a I,
    directory: &Directory,
    lane: &Lane,
    flow: &Flow,
    tracker: &impl Tracker,
) -> Option<&'a Backend> {
    let slot = lane.slot_of(image, directory, flow)?;
    let recorded = || {
        let header = image.header().filter(|_| !slot.is_settled())?;
        let place = Place::of(flow, lane.id, header, header.bucket_mask);
        let bucket = tracker.bucket(place.bucket)?;
        let cell = Cell::new(bucket, tracker.details(place.bucket)?, place.find(bucket)?.0);
        uncut_backend(image, lane, cell.entry).filter(|_| !cell.age().is_expired(tracker.now()))
    };
    recorded().or(lane.backend(image, slot.previous()))
}

#[inline(always)]
fn records(lane: &Lane, slot: Slot) -> bool {
    slot.is_moving() || lane.records_always()
}

#[inline(always)]
fn uncut_backend<'a, I: Image>(image: &'a I, lane: &Lane, entry: Entry) -> Option<&'a Backend> {
    lane.uncut_backend(image, entry.number(), entry.generation())
}

/// A packet that may have to write to the flow table.
struct Tracking<'a> {
    lane: &'a Lane,
    slot: Slot,
    place: Place,
    key: FlowKey,
}

impl Tracking<'_> {
    #[inline(always)]
    fn decide<I: Image>(
        &self,
        image: &I,
        tracker: &impl Tracker,
        steering: &mut Steering,
    ) -> Option<Number> {
        let (&Self { lane, slot, place, ref key }, segment) = (self, steering.segment);
        let (bucket, details) = (tracker.bucket(place.bucket)?, tracker.details(place.bucket)?);
        let header = image.header()?;
        let now = tracker.now();
        let (stamp, age) = (Stamp::at(now, lane.epoch_shift), Age { seen: now, life: lane.life });

        // Where the flow's later packets will go if the table stays as it is.
        let mut unchanged = slot.previous();
        let mut writable = !header.is_frozen(Table::Tracked, now);
        let mut own = None;
        if let Some((index, _)) = place.find(bucket) {
            let cell = Cell::new(bucket, details, index);
            let backend = uncut_backend(image, lane, cell.entry);
            if cell.entry.is_busy() && cell.entry.has_tag(place.tag) && backend.is_some() {
                // Another CPU is recording this flow right now.
                return Some(cell.entry.number());
            }
            if cell.entry.has_tag(place.tag) && !cell.entry.is_busy() && cell.holds(key) {
                if let Some(backend) = backend
                    && !cell.age().is_expired(now)
                {
                    let reopens = segment == Segment::Syn
                        && (cell.entry.is_closed() || backend.takes_new == 0);
                    if !(reopens && writable) {
                        let (old, new) = (cell.entry, cell.entry.after(segment, stamp));
                        let has_changed = cell.renew(new, age);
                        if has_changed {
                            tracker.mark_if_synced(image.directory()?, cell.position(place.bucket));
                            steering.effect.note(old.number(), old.is_live(), new.is_live());
                            if segment != Segment::Syn {
                                steering.effect.renewed = old.number();
                            }
                        }
                        return Some(cell.entry.number());
                    }
                    unchanged = cell.entry.number();
                }
                own = Some(cell);
            } else {
                // Another flow has the same tag, and a second entry with it would not be found.
                writable = false;
            }
        }

        // Peers hear of no erasure, so they must be given an entry in place of the old one.
        if !records(lane, slot) && (own.is_none() || image.directory()?.is_synced == 0) {
            let erased = own.is_none_or(|cell| writable && cell.erase());
            return Some(if erased { slot.current() } else { unchanged });
        }

        let number = steering.place(lane, slot)?;
        if number == Number::NONE {
            return Some(number);
        }
        let generation = lane.backend(image, number)?.generation;
        let entry = Entry::new(place.tag, number, generation, segment, stamp);
        if writable {
            let cell = match own {
                None => place.vacancy(bucket, details, entry, GIVE_WAY_SECONDS * header.hz, now),
                own => own,
            };
            if let Some(cell) = cell {
                // Another lane's count is left for the sweep to mend.
                let was_live = cell.entry.is_live() && cell.lane_and_slot().0 == lane.id;
                if cell.record(entry, key, age) {
                    tracker.mark_if_synced(image.directory()?, cell.position(place.bucket));
                    steering.effect.note(cell.entry.number(), was_live, false);
                    steering.effect.note(number, false, entry.is_live());
                    return Some(number);
                }
            }
        }

        tracker.count_failed_record(lane);
        // A SYN flood must not hold up a move, but no sender can make the table unwritable.
        if slot.is_moving() && (matches!(segment, Segment::Data | Segment::Close) || !writable) {
            tracker.restart_clock(failure_cell(lane.id, key.slot));
        }
        Some(unchanged)
    }
}
