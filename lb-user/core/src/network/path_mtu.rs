//! What routers have said of the longest packet that reaches a backend (RFC 1191, RFC 8201).

use std::{net::IpAddr, time::Duration};

use rustc_hash::FxHashMap;

/// After this the path may have widened (RFC 1191, section 6.3).
const LIFETIME: Duration = Duration::from_secs(600);

/// Each MTU with the time of its report. Times count from any fixed moment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PathMtus(FxHashMap<IpAddr, (u16, Duration)>);

impl PathMtus {
    pub fn of(&self, backend: IpAddr) -> Option<u16> {
        self.0.get(&backend).map(|(mtu, _)| *mtu)
    }

    /// Whether the report changed anything. Anyone can forge one, so there is a floor.
    pub fn lower(&mut self, backend: IpAddr, mtu: u16, now: Duration) -> bool {
        let mtu = mtu.max(if backend.is_ipv4() { 576 } else { 1280 });
        let is_lower = self.of(backend).is_none_or(|known| mtu < known);
        if is_lower {
            self.0.insert(backend, (mtu, now));
        }
        is_lower
    }

    pub fn expire(&mut self, now: Duration) {
        self.0.retain(|_, (_, since)| now < *since + LIFETIME);
    }
}

#[cfg(test)]
mod tests {
    use super::{super::example::ip, *};

    #[test]
    fn reports_only_lower_and_are_forgotten() {
        let (mut mtus, at) = (PathMtus::default(), Duration::from_secs);
        let (v4, v6) = (ip("10.0.0.1"), ip("fd00::1"));
        assert!(mtus.lower(v4, 1400, at(0)) && !mtus.lower(v4, 1450, at(1)));
        assert_eq!(mtus.of(v4), Some(1400));
        assert!(mtus.lower(v4, 68, at(2)) && mtus.lower(v6, 68, at(3)));
        mtus.expire(at(601));
        assert_eq!((mtus.of(v4), mtus.of(v6)), (Some(576), Some(1280)));
        mtus.expire(at(602));
        assert_eq!((mtus.of(v4), mtus.of(v6)), (None, Some(1280)));
    }
}
