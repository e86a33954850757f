//! When to tell a link that a claimed address is here, so that hosts forget where it was.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use super::{Claim, Network, Owned, number, numbered};
use crate::config::Config;

/// The most and the fastest that RFC 4861, section 7.2.6, allows.
const ROUNDS: u8 = 3;
const BETWEEN_ROUNDS: Duration = Duration::from_secs(1);
/// A thousand a second. Every host on the link gets each one.
const BURST: usize = 50;
const BETWEEN_BURSTS: Duration = Duration::from_millis(50);

/// Claimed addresses on a link that is up. The same ones after a flap are another `Taken`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Taken {
    /// First, so that a large prefix keeps no service's address waiting.
    count: usize,
    first: IpAddr,
    claim: Claim,
    carrier_changes: u32,
}

impl Network {
    pub fn taken(&self, config: &Config) -> Vec<Taken> {
        let taken = |run: Owned| {
            let claim = run.claim?;
            let link = self.links.get(&claim.link).filter(|link| link.is_up)?;
            let carrier_changes = link.carrier_changes;
            Some(Taken { count: run.count(), first: run.first, claim, carrier_changes })
        };
        self.owned(config).into_iter().filter_map(taken).collect()
    }
}

/// Times count from any fixed moment.
#[derive(Default)]
pub struct Announcements {
    progress: BTreeMap<Taken, Progress>,
    next_burst: Duration,
}

#[derive(Default)]
struct Progress {
    rounds: u8,
    /// In this round.
    sent: usize,
    due: Duration,
}

impl Announcements {
    pub fn follow(&mut self, taken: &[Taken]) {
        let progress = |taken: &Taken| (*taken, self.progress.remove(taken).unwrap_or_default());
        self.progress = taken.iter().map(progress).collect();
    }

    pub fn next_due(&self) -> Option<Duration> {
        let unfinished = self.progress.values().filter(|progress| progress.rounds < ROUNDS);
        unfinished.map(|progress| progress.due.max(self.next_burst)).min()
    }

    /// What to announce now.
    pub fn burst(&mut self, now: Duration) -> Vec<(IpAddr, Claim)> {
        let mut burst = Vec::new();
        for (taken, progress) in &mut self.progress {
            while progress.rounds < ROUNDS && progress.due <= now && burst.len() < BURST {
                let address = number(taken.first) + progress.sent as u128;
                burst.push((numbered(address, taken.first), taken.claim));
                progress.sent += 1;
                if progress.sent == taken.count {
                    let (rounds, due) = (progress.rounds + 1, now + BETWEEN_ROUNDS);
                    *progress = Progress { rounds, sent: 0, due };
                }
            }
        }
        self.next_burst = now + BETWEEN_BURSTS;
        burst
    }
}

#[cfg(test)]
mod tests {
    use super::{super::example::*, *};

    /// Each address, with the millisecond of its announcement.
    fn run(announcements: &mut Announcements) -> Vec<(IpAddr, u128)> {
        let mut sent = Vec::new();
        while let Some(now) = announcements.next_due() {
            sent.extend(announcements.burst(now).iter().map(|(ip, _)| (*ip, now.as_millis())));
        }
        sent
    }

    #[test]
    fn each_address_is_announced_thrice_and_again_after_a_flap() {
        let service = "[service.web]\nlisten = '[fd00:1::80]:80'\nforward = 'full-nat'\n\
                       backends = 'fd00:1::11'\nsource = 'fd00:1::1:0/116'";
        let (mut network, config) = (host(), config("'lan0'", service));
        let mut announcements = Announcements::default();
        announcements.follow(&network.taken(&config));
        let sent = run(&mut announcements);
        let of_service = sent.iter().filter(|(address, _)| *address == ip("fd00:1::80"));
        assert!(of_service.map(|(_, at)| *at).eq([0, 1000, 2000]));
        assert_eq!(sent.len(), 3 * 4097);
        assert_eq!(sent.iter().filter(|(_, at)| *at < 1000).count(), 1000);

        announcements.follow(&network.taken(&config));
        assert_eq!(announcements.next_due(), None);
        network.links.get_mut(&LAN).unwrap().carrier_changes += 2;
        announcements.follow(&network.taken(&config));
        assert_eq!(run(&mut announcements).len(), sent.len());
    }
}
