//! Rates, from two readings of the counters.

use std::time::Duration;

use lb_common::counters::CounterId;
use serde::{Deserialize, Serialize};

use crate::state::columns::{Counts, Totals};

/// Every column at one moment.
pub struct Sample(Vec<Totals>);

impl Sample {
    pub fn of(counts: &impl Counts, columns: u32) -> Self {
        Self((0..columns).map(|id| counts.forwarded(CounterId(id))).collect())
    }
}

/// Per second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    pub packets: u64,
    pub bytes: u64,
}

impl std::iter::Sum for Rate {
    fn sum<I: Iterator<Item = Self>>(rates: I) -> Self {
        rates.fold(Self::default(), |sum, rate| Self {
            packets: sum.packets + rate.packets,
            bytes: sum.bytes + rate.bytes,
        })
    }
}

/// Per second: what was forwarded, in either direction, and the packets that were dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostRate {
    pub packets: u64,
    pub bytes: u64,
    pub dropped: u64,
}

#[derive(Default)]
pub struct Rates {
    /// By column, what it gained.
    gains: Vec<Totals>,
    interval: Duration,
    pub host: HostRate,
}

impl Rates {
    pub fn between(before: &Sample, after: &Sample, interval: Duration) -> Self {
        // A column that fell has a new owner, and one that is new started from zero.
        let earlier = before.0.iter().copied().chain(std::iter::repeat(Totals::default()));
        let gains = after.0.iter().zip(earlier).map(|(now, then)| Totals {
            packets: now.packets.saturating_sub(then.packets),
            bytes: now.bytes.saturating_sub(then.bytes),
        });
        let mut rates = Self { gains: gains.collect(), interval, host: HostRate::default() };
        let Rate { packets, bytes } =
            rates.of((CounterId::HOST_COLUMNS..).map(CounterId).take(rates.gains.len()));
        let dropped = rates.per_second(rates.gain(CounterId::DROPPED).bytes);
        rates.host = HostRate { packets, bytes, dropped };
        rates
    }

    /// What these columns forward together. Those that count events add nothing.
    pub(crate) fn of(&self, columns: impl IntoIterator<Item = CounterId>) -> Rate {
        let gains = columns.into_iter().map(|id| self.gain(id)).filter(|gain| gain.packets > 0);
        let sum: Rate = gains.map(|Totals { packets, bytes }| Rate { packets, bytes }).sum();
        Rate { packets: self.per_second(sum.packets), bytes: self.per_second(sum.bytes) }
    }

    pub(crate) fn gain(&self, id: CounterId) -> Totals {
        self.gains.get(id.0 as usize).copied().unwrap_or_default()
    }

    /// A trickle is never rounded down to silence.
    fn per_second(&self, gain: u64) -> u64 {
        match gain {
            0 => 0,
            _ => (gain as f64 / self.interval.as_secs_f64()).round().max(1.0) as u64,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(dropped: u64, former: u64, others: &[(u64, u64)]) -> Sample {
        let mut columns = vec![Totals::default(); CounterId::HOST_COLUMNS as usize];
        columns[CounterId::DROPPED.0 as usize].bytes = dropped;
        columns[CounterId::FORMER.0 as usize].packets = former;
        columns.extend(others.iter().map(|&(packets, bytes)| Totals { packets, bytes }));
        Sample(columns)
    }

    #[test]
    fn only_forwarding_counts_as_traffic() {
        // A backend, a count of events, a column that was cleared, and one that is new.
        let before = sample(10, 0, &[(100, 1000), (0, 5), (900, 9000)]);
        let after = sample(50, 900, &[(500, 5000), (0, 85), (0, 0), (1, 40)]);
        let rates = Rates::between(&before, &after, Duration::from_secs(4));
        assert_eq!(rates.host, HostRate { packets: 100, bytes: 1010, dropped: 10 });
        let of = |nth| rates.of([CounterId(CounterId::HOST_COLUMNS + nth)]).packets;
        assert_eq!([0, 1, 2, 3, 4].map(of), [100, 0, 0, 1, 0]);
    }
}
