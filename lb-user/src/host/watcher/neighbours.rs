//! Forwarded packets never touch the kernel's neighbour table, so this asks for each next hop
//! itself, and asks again to keep it fresh.

use std::time::Duration;

use anyhow::Result;
use rtnetlink::packet_route::neighbour::NeighbourState;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Wanted, survey::Survey};
use crate::host::netlink::messages::Neighbour;

/// The kernel trusts a MAC address for up to 45 s. With this, a refresh every 4 s and three unanswered
/// probes, one that has changed is found within 12 s.
const TRUST: Duration = Duration::from_secs(5);

impl Survey {
    pub async fn refresh_neighbours(&mut self, wanted: &Wanted) -> Result<()> {
        use NeighbourState::{Delay, Failed, Incomplete, Noarp, Permanent, Probe, Reachable};
        let table = self.netlink.neighbours().await?;
        let mut neighbours = FxHashMap::default();
        // Any neighbour on these may be a client.
        let links = wanted.reply_interfaces.iter().filter_map(|name| self.network.link_named(name));
        let links: Vec<u32> = links.map(|(index, _)| index).collect();
        for (key, entry) in table.iter().filter(|(key, _)| links.contains(&key.0)) {
            if entry.mac.is_some() && entry.state != Noarp {
                neighbours.insert(*key, entry.mac);
            }
            if entry.state == NeighbourState::Stale {
                // If this fails, the entry is merely not confirmed.
                let _ = self.netlink.solicit(*key).await;
            }
        }
        for key in self.network.next_hops().collect::<FxHashSet<_>>() {
            // Nothing can answer there, and what was known is the best guess for when it is back.
            if !self.network.links.get(&key.0).is_some_and(|link| link.is_up) {
                neighbours.insert(key, self.network.neighbours.get(&key).copied().flatten());
                continue;
            }
            let entry = table.get(&key);
            let state = entry.map(|entry| entry.state);
            let mut known = match entry {
                Some(entry) if entry.state == Failed => Some(None),
                Some(entry) if entry.mac.is_some() || entry.state == Noarp => Some(entry.mac),
                // Flushed, or being resolved: what was known holds until that fails.
                _ => self.network.neighbours.get(&key).copied(),
            };
            // Merely soliciting a stale entry would add five seconds of delay.
            let is_doubtful = |entry: &&Neighbour| {
                matches!(entry.state, Reachable | Delay | NeighbourState::Stale)
                    && entry.unconfirmed > TRUST
            };
            if let Some(entry) = entry.filter(is_doubtful) {
                // If this fails, the entry is merely not confirmed.
                let _ = self.netlink.probe(key, entry).await;
            } else if !matches!(
                state,
                Some(Reachable | Permanent | Noarp | Incomplete | Delay | Probe)
            ) && let Err(error) = self.netlink.solicit(key).await
                && known.is_none()
            {
                tracing::warn!("cannot ask for the MAC address of {}: {error}", key.1);
                known = Some(None);
            }
            neighbours.extend(known.map(|mac| (key, mac)));
        }
        self.network.neighbours = neighbours;
        Ok(())
    }
}
