//! Tells the losses that `docs/connections.md` lists from faults, by what the soak has seen.

use std::{
    collections::BTreeSet,
    io::{self, ErrorKind},
    net::SocketAddr,
    ops::Range,
    time::{Duration, Instant},
};

use super::IDLE_TIMEOUT;
use crate::connections::rig::{Break, Moved, PATIENCE, Transport};

/// RFC 6298: no SYN is repeated sooner.
const FIRST_RETRANSMISSION: Duration = Duration::from_secs(1);
/// The longest that a controller may take from reading a slot's clock to ending its move.
const ENDING_A_MOVE: Duration = Duration::from_secs(2);

/// What was so during one step of the soak. Each begins a little before the last one ends.
#[derive(Clone, Debug)]
pub struct Span {
    pub time: Range<Instant>,
    pub failing: BTreeSet<u8>,
    /// How long the balancer's link was down, and with it every backend.
    pub outage: Option<Duration>,
    /// Whether some flow found no room in the table.
    pub was_full: bool,
    /// The clients that had an entry for UDP at its end, if the soak looked.
    pub recorded: BTreeSet<SocketAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    /// The machine kept it silent for longer than `idle_timeout`.
    Silent,
    /// The client gave up while the link was down.
    Unreachable,
    UdpOfDownBackend,
    UdpUnrecorded,
    RepeatedSyn,
    RecordFailedAsMoveEnded,
}

impl Loss {
    /// Whether it takes a coincidence that cannot be seen from outside, and so must be rare.
    pub fn is_race(self) -> bool {
        matches!(self, Self::RepeatedSyn | Self::RecordFailedAsMoveEnded)
    }

    /// `None` for a fault. `history` reaches up to the time that it was noticed.
    pub fn of(broken: &Break, history: &[Span]) -> Option<Self> {
        let &Break { transport, ends, opened, spoke, asked, noticed, .. } = broken;
        let (before, since) = history.split_at(history.partition_point(|it| it.time.end < spoke));
        let during = || since.iter().filter(|span| span.time.start <= noticed);
        let outage = during().filter_map(|span| span.outage).max();
        let was_full = during().any(|span| span.was_full);

        match broken.error.downcast_ref().map(io::Error::kind) {
            Some(ErrorKind::ConnectionReset) if transport == Transport::Tcp => {}
            None if broken.error.is::<Moved>() => {}
            Some(ErrorKind::HostUnreachable) => return outage.and(Some(Self::Unreachable)),
            // TCP doubles its pauses.
            Some(ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                return (outage? > PATIENCE / 2).then_some(Self::Unreachable);
            }
            _ => return None,
        }
        let Some((client, backend)) = ends else {
            let repeated = (noticed - opened >= FIRST_RETRANSMISSION).then_some(Self::RepeatedSyn);
            return repeated.or(was_full.then_some(Self::RecordFailedAsMoveEnded));
        };
        // Only an outage excuses a request that took long to arrive.
        if outage.map_or(asked, |_| noticed) - spoke >= IDLE_TIMEOUT {
            return Some(Self::Silent);
        }
        if transport == Transport::Tcp {
            // An older one has restarted its slot's clock in time.
            let is_new = spoke - opened < ENDING_A_MOVE;
            return (was_full && is_new).then_some(Self::RecordFailedAsMoveEnded);
        }
        if outage.is_some() || during().any(|span| span.failing.contains(&backend)) {
            return Some(Self::UdpOfDownBackend);
        }
        // Even if its entry was erased next, no move that began afterwards can have ended.
        let is_safe = before.last().is_some_and(|span| {
            span.recorded.contains(&client) && noticed - span.time.start < IDLE_TIMEOUT
        });
        (was_full && !is_safe).then_some(Self::UdpUnrecorded)
    }
}

#[test]
fn a_break_is_excused_only_by_its_own_evidence() {
    use ErrorKind::{ConnectionReset, HostUnreachable, WouldBlock};
    use Transport::{PatientUdp, Tcp};
    let (start, client) = (Instant::now(), SocketAddr::from(([10, 1, 0, 2], 40_000)));
    let at = |seconds: f32| start + Duration::from_secs_f32(seconds);
    // A minute of spans of a second, of which `mark` changes some.
    let history = |mark: &dyn Fn(u8, &mut Span)| {
        let (failing, recorded) = Default::default();
        let calm = Span { time: start..start, failing, outage: None, was_full: false, recorded };
        Vec::from_iter((0..60_u8).map(|second| {
            let mut span =
                Span { time: at(second.into())..at((second + 1).into()), ..calm.clone() };
            mark(second, &mut span);
            span
        }))
    };
    let calm = history(&|_, _| {});
    let full = |when| history(&|second, span| span.was_full = second == when);
    let failing = |backend| history(&|_, span| span.failing = [backend].into());
    let outage = |seconds| {
        history(&|second, span| span.outage = (second == 21).then(|| Duration::from_secs(seconds)))
    };
    let full_but_recorded =
        history(&|_, span| (span.was_full, span.recorded) = (true, [client].into()));

    let broken = |transport, kind: Option<ErrorKind>, times: [f32; 4]| {
        let [opened, spoke, asked, noticed] = times.map(at);
        let error = kind.map_or(anyhow::anyhow!(Moved(2)), |kind| io::Error::from(kind).into());
        let ends = (opened < spoke).then_some((client, 1));
        Break { error: error.context("label"), transport, ends, opened, spoke, asked, noticed }
    };
    let reset = |times| broken(Tcp, Some(ConnectionReset), times);
    let (lively, slow) = ([0., 20.5, 21.5, 21.6], [0., 20.5, 21.5, 41.5]);
    let moved = || broken(PatientUdp, None, lively);
    let cases = [
        (reset(lively), &calm, None),
        (reset(lively), &full(21), None),
        (reset(lively), &failing(1), None),
        (reset(lively), &outage(2), None),
        (reset([0., 20.5, 31., 31.]), &calm, Some(Loss::Silent)),
        (reset(slow), &calm, None),
        (reset(slow), &outage(8), Some(Loss::Silent)),
        (reset([20.4, 20.5, 21.5, 21.6]), &calm, None),
        (reset([20.4, 20.5, 21.5, 21.6]), &full(20), Some(Loss::RecordFailedAsMoveEnded)),
        (reset([20.5, 20.5, 20.5, 20.6]), &calm, None),
        (reset([20.5, 20.5, 20.5, 21.6]), &calm, Some(Loss::RepeatedSyn)),
        (broken(Tcp, Some(WouldBlock), slow), &outage(2), None),
        (broken(Tcp, Some(WouldBlock), slow), &outage(11), Some(Loss::Unreachable)),
        (broken(Tcp, Some(HostUnreachable), lively), &calm, None),
        (moved(), &calm, None),
        (moved(), &failing(2), None),
        (moved(), &failing(1), Some(Loss::UdpOfDownBackend)),
        (moved(), &full(19), None),
        (moved(), &full(22), None),
        (moved(), &full(20), Some(Loss::UdpUnrecorded)),
        (moved(), &full_but_recorded, None),
    ];
    for (nth, (broken, history, loss)) in cases.into_iter().enumerate() {
        assert_eq!(Loss::of(&broken, history), loss, "case {nth}");
    }
}
