//! A record of NAT's table, on its way out and in.

use ipnet::IpNet;
use lb_common::{
    flow::Flow,
    nat::{Birth, Found, Link, Links, NatTable, Set, State, WAYS},
    tracking::Age,
};

use super::{
    NoRoom, Occasion, Store,
    local::{LocalLane, LocalService, Naming},
    persist,
    tracked::silence,
    wire::TranslatedFlow,
};
use crate::{
    config::{Forward, Protocol},
    flows::Translations,
    state::Service,
};

/// Whether replies to this inside flow can come to any balancer that has `service`. With a
/// balancer's own address they cannot, and a reset serves the client better than silence.
pub(super) fn floats(service: &Service, inside: &Flow) -> bool {
    let source = inside.client.to_ip(inside.family);
    service.config.forward == Forward::Dnat
        || service.config.sources.iter().any(|prefix: &IpNet| prefix.contains(&source))
}

/// `None` if it is of no use to a peer, or was replaced while it was read.
pub(super) fn export(
    table: &Translations,
    found: &Found,
    service: &Service,
) -> Option<TranslatedFlow> {
    let (state, record) = (found.state, found.record);
    // Until the backend has answered, the port may be taken, and the SYN sent again from another.
    (state.is_udp() || state.is_syn_acked()).then_some(())?;
    let flow = TranslatedFlow {
        lane: record.lane.load(),
        backend: state.number().0,
        outside: found.outside(table)?.into(),
        inside: found.inside(table).filter(|inside| floats(service, inside))?.into(),
        flags: state.portable(),
        is_linked: Link::of(table, found).is_some(),
        shift: record.shift.load(),
        handshake: record.handshake.load(),
        sequence: record.sequence.load(),
        silence: silence(found.age(table.now.hz.0), table.now),
    };
    (found.is_unreplaced() && !table.is_expired(found)).then_some(flow)
}

/// A peer's record in this balancer's terms.
pub(super) struct Import<'a> {
    pub theirs: &'a TranslatedFlow,
    pub service: &'a LocalService,
    pub lane: &'a LocalLane,
    pub protocol: Protocol,
    pub naming: Naming,
    pub age: Age,
    pub occasion: Occasion,
}

impl Import<'_> {
    pub fn store(&self, store: &Store) -> Result<(), NoRoom> {
        persist(|| self.attempt(store))
    }

    fn attempt(&self, store: &Store) -> Option<()> {
        let (table, Self { theirs, naming, .. }) = (&store.tables.nat, self);
        let (outside, inside) = (Flow::from(theirs.outside), Flow::from(theirs.inside));
        let set = Set::of(&inside, self.protocol.number(), store.header);
        let birth = Birth {
            tag: set.tag,
            number: naming.number,
            generation: naming.generation,
            outside: outside.family,
            inside: inside.family,
            is_udp: self.protocol == Protocol::Udp,
            is_reused: false,
            is_split: false,
        };
        let ways = || (0..WAYS).filter_map(|step| Found::at(table, set.way(step)));
        let old = match ways().find(|way| way.state.has_tag(set.tag)) {
            Some(own) if own.state.is_busy() || own.inside(table)? != inside => return None,
            Some(own) if !self.supersedes(table, &own) => return Some(()),
            Some(own) if self.is_same_flow(table, &own, &outside) => return self.renew(&own),
            Some(own) => own,
            None => {
                ways()
                    .filter_map(|way| Some((spentness(table, &way)?, way)))
                    .max_by_key(|it| it.0)?
                    .1
            }
        };
        let state = old.state.successor(&birth).with_portable(theirs.flags);
        let links = Links::of(&outside, naming.lane, state.branch(), store.header);
        let rival = links.find(table, &outside, naming.lane).filter(|it| it.index != old.index);
        let is_linked =
            theirs.is_linked && rival.is_none_or(|rival| self.supersedes(table, &rival));

        old.record.state.replace(old.state.0, state.busy().0).then_some(())?;
        for unlinked in [Some(old), rival.filter(|_| is_linked)].iter().flatten() {
            Link::of(table, unlinked).inspect(|link| link.erase(table));
        }
        old.record.lane.store(naming.lane);
        old.record.shift.store(theirs.shift);
        self.write_progress(&old);
        let written = (old.set_flows(table, &outside, &inside))
            .and_then(|()| if is_linked { links.insert(table, &old) } else { Some(()) });
        old.record.state.replace(state.busy().0, written.map_or(State::EMPTY, |()| state).0);
        written
    }

    fn supersedes(&self, table: &Translations, own: &Found) -> bool {
        let is_cut = own.record.lane.load() == self.lane.id
            && !self.service.knows(self.lane, own.state.number(), own.state.generation());
        self.occasion == Occasion::Packet
            || is_cut
            || table.is_expired(own)
            || self.age.seen.wrapping_sub(own.record.seen.load()) as i32 > 0
    }

    /// Whether it needs no more than its progress.
    fn is_same_flow(&self, table: &Translations, own: &Found, outside: &Flow) -> bool {
        let (state, record) = (own.state, own.record);
        own.outside(table) == Some(*outside)
            && state.is_same_flow(state.with_portable(self.theirs.flags))
            && (state.number(), state.generation()) == (self.naming.number, self.naming.generation)
            && (record.lane.load(), record.shift.load()) == (self.naming.lane, self.theirs.shift)
            && (Link::of(table, own).is_some() || !self.theirs.is_linked)
    }

    /// Without making it busy, since packets may be using it.
    fn renew(&self, own: &Found) -> Option<()> {
        let mut state = own.state.with_portable(self.theirs.flags);
        // Requests and replies may pass different balancers, and each then sees its own FIN.
        if own.record.handshake.load() == self.theirs.handshake && !state.is_open() {
            state = state.merged(own.state);
        }
        let seen = own.record.seen.load();
        own.record.state.replace(own.state.0, state.0).then_some(())?;
        self.write_progress(own);
        if seen.wrapping_sub(self.age.seen) as i32 > 0 {
            own.record.seen.store(seen);
        }
        Some(())
    }

    fn write_progress(&self, Found { record, .. }: &Found) {
        record.seen.store(self.age.seen);
        record.life.store(self.age.life);
        record.handshake.store(self.theirs.handshake);
        record.sequence.store(self.theirs.sequence);
    }
}

/// How little is lost with a record, or `None` if it does not give way.
fn spentness(table: &Translations, found: &Found) -> Option<u32> {
    match found.state {
        state if !state.is_present() => Some(u32::MAX),
        state if state.is_busy() => None,
        _ if table.is_expired(found) => Some(u32::MAX - 1),
        state if state.is_open() => None,
        _ => Some((table.now().wrapping_sub(found.record.seen.load()) as i32).max(0) as u32),
    }
}
