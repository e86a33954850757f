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
/// A cluster's holder goes on announcing, for the sake of a former one that was cut off when the
/// addresses moved. With many addresses the rounds are rarer, so that ten go out in a second.
const BETWEEN_REMINDERS: Duration = Duration::from_secs(5);
const REMINDER_SPACING: Duration = Duration::from_millis(100);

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
    role: Role,
    taken_at: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Role {
    /// Outside a cluster.
    #[default]
    Sole,
    Holder,
    /// It may still answer, if it was the holder and has heard of no other.
    Standby,
}

#[derive(Default)]
struct Progress {
    rounds: u8,
    /// In this round.
    sent: usize,
    due: Duration,
}

impl Progress {
    fn is_unfinished(&self, role: Role) -> bool {
        role == Role::Holder || role == Role::Sole && self.rounds < ROUNDS
    }
}

impl Announcements {
    pub fn follow(&mut self, taken: &[Taken]) {
        let progress = |taken: &Taken| (*taken, self.progress.remove(taken).unwrap_or_default());
        self.progress = taken.iter().map(progress).collect();
    }

    /// Returns whether to start answering. A holder that has ceased to was misled by a stray
    /// announcement, and takes the addresses back, though not at once in case that goes on.
    pub fn assume(&mut self, role: Role, answers: bool, now: Duration) -> bool {
        let is_new = std::mem::replace(&mut self.role, role) != role;
        let takes =
            role == Role::Holder && (is_new || !answers && now >= self.taken_at + BETWEEN_ROUNDS);
        if takes {
            self.taken_at = now;
            self.progress.values_mut().for_each(|progress| *progress = Progress::default());
        }
        takes || role == Role::Sole
    }

    pub fn next_due(&self) -> Option<Duration> {
        let unfinished = self.progress.values().filter(|it| it.is_unfinished(self.role));
        unfinished.map(|progress| progress.due.max(self.next_burst)).min()
    }

    /// What to announce now.
    pub fn burst(&mut self, now: Duration) -> Vec<(IpAddr, Claim)> {
        let mut burst = Vec::new();
        let count: usize = self.progress.keys().map(|taken| taken.count).sum();
        let between_reminders = BETWEEN_REMINDERS.max(REMINDER_SPACING * count as u32);
        for (taken, progress) in &mut self.progress {
            while progress.is_unfinished(self.role) && progress.due <= now && burst.len() < BURST {
                let address = number(taken.first) + progress.sent as u128;
                burst.push((numbered(address, taken.first), taken.claim));
                progress.sent += 1;
                if progress.sent == taken.count {
                    let rounds = ROUNDS.min(progress.rounds + 1);
                    let pause = if rounds < ROUNDS { BETWEEN_ROUNDS } else { between_reminders };
                    *progress = Progress { rounds, sent: 0, due: now + pause };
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

    #[test]
    fn only_the_holder_announces_and_it_takes_back_what_a_stray_took() {
        use Role::{Holder, Standby};
        let service = "[service.web]\nlisten = '10.0.1.80:80'\nforward = 'l2'\n\
                       backends = '10.0.1.11'";
        let mut announcements = Announcements::default();
        announcements.follow(&host().taken(&config("'lan0'", service)));
        let (mut answers, mut sent) = (false, Vec::new());
        for tenth in 0..400 {
            let role = if (20..200).contains(&tenth) { Holder } else { Standby };
            let now = Duration::from_millis(100) * tenth;
            answers &= ![150, 151, 300].contains(&tenth);
            answers |= announcements.assume(role, answers, now);
            assert_eq!(answers, (20..=150).contains(&tenth) || (160..300).contains(&tenth));
            sent.extend(announcements.burst(now).iter().map(|_| tenth));
        }
        assert_eq!(sent, [20, 30, 40, 90, 140, 150, 160, 170, 180]);
    }
}
