//! Which address each of a service's checks goes to.

use std::{borrow::Cow, net::IpAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::config::{Check, CheckKind, Forward, Listen, Protocol, ServiceConfig};

/// The clients' path to one backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Via {
    pub service: ServiceAddress,
    pub forward: Forward,
    /// The backend's entry in `source`, for a tunnel.
    pub source: Option<IpNet>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ServiceAddress {
    pub address: IpAddr,
    /// Whether the same check also goes to one of the other family.
    pub has_twin: bool,
}

/// A check as one backend gets it. Without a path it goes to the backend's own address.
pub type Routed<'a> = (Option<Via>, Cow<'a, Check>);

/// A check that every backend of a service gets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stop {
    pub check: Check,
    pub at: Option<ServiceAddress>,
}

/// The service's own checks come first, so that their reasons do.
pub fn itinerary(service: &ServiceConfig) -> Vec<Stop> {
    let listens: Vec<_> = service.listens.iter().map(|listen| listen.value).collect();
    let families = [true, false].map(|is_ipv4| -> Vec<_> {
        listens.iter().copied().filter(|listen| listen.address.is_ipv4() == is_ipv4).collect()
    });
    let (mut stops, mut model, mut is_probed) = (Vec::new(), None, [false; 2]);
    for check in service.checks.iter() {
        let has_path = !service.forward.is_nat()
            && (check.kind.socket().is_some() || check.kind == CheckKind::Ping);
        let found = families.each_ref().map(|of| aim(check, of, &listens).filter(|_| has_path));
        for (is_probed, found) in is_probed.iter_mut().zip(&found) {
            *is_probed |= found.is_some();
        }
        if found == [None, None] {
            stops.push(Stop { check: check.clone(), at: None });
        }
        let has_twin = found.iter().all(Option::is_some);
        stops.extend(found.into_iter().flatten().map(|(address, check)| Stop {
            check,
            at: Some(ServiceAddress { address, has_twin }),
        }));
        model = model.or(Some(check).filter(|_| has_path));
    }
    // Checks of other ports say nothing of the way that clients take.
    let unprobed = families.iter().zip(is_probed).filter(|(_, is_probed)| !is_probed);
    for (model, (listens, _)) in model.into_iter().cycle().zip(unprobed) {
        stops.extend(plain_check(listens).map(|(address, kind)| Stop {
            check: Check { kind, ..model.clone() },
            // The check itself watches over a backend that this one cannot be sent to.
            at: Some(ServiceAddress { address, has_twin: true }),
        }));
    }
    stops
}

/// Where a check goes among one `family`'s listens, with the port that it then has.
fn aim(check: &Check, family: &[Listen], all: &[Listen]) -> Option<(IpAddr, Check)> {
    let Some((protocol, port)) = check.kind.socket() else {
        // A ping stands in for the answer that UDP does not give.
        let listen = first(family, Protocol::Udp).or(family.first())?;
        return Some((listen.address, check.clone()));
    };
    let has_port = |listen: &&Listen| listen.protocol == protocol && listen.ports().contains(&port);
    if let Some(listen) = family.iter().find(has_port) {
        return Some((listen.address, check.clone()));
    }
    // The default port is the first listen's, and the other family may have another.
    first(all, protocol).filter(|listen| listen.named_port() == Some(port))?;
    let listen = first(family, protocol)?;
    let movable = Check { follows_backend_port: true, ..check.clone() };
    Some((listen.address, movable.for_port(Some(listen.named_port()?)).into_owned()))
}

/// The least that shows that one family's clients get through.
fn plain_check(family: &[Listen]) -> Option<(IpAddr, CheckKind)> {
    let listen = first(family, Protocol::Tcp).or(family.first())?;
    let port = listen.named_port().filter(|_| listen.protocol == Protocol::Tcp);
    Some((listen.address, port.map_or(CheckKind::Ping, |port| CheckKind::Tcp { port })))
}

fn first(listens: &[Listen], protocol: Protocol) -> Option<&Listen> {
    listens.iter().find(|listen| listen.protocol == protocol)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stops(forward: &str, listen: &str, check: &str) -> String {
        let file = format!(
            "interface = 'eth0'\n[service.web]\nforward = '{forward}'\nbackends = '10.0.0.1'\n\
             listen = [{listen}]\n{check}"
        );
        let stops = itinerary(&crate::config::parse(&file).unwrap().services[0]);
        let describe = |Stop { check, at }: &Stop| {
            let port = check.kind.socket().map_or(0, |(_, port)| port);
            let at = at.map_or("own".to_owned(), |at| at.address.to_string());
            format!("{} {at} {port}", check.kind.name())
        };
        stops.iter().map(describe).collect::<Vec<_>>().join(", ")
    }

    #[test]
    fn checks_go_to_the_first_fitting_listen_of_each_family() {
        let other_port = "check = { type = 'http', port = 9 }";
        for (listen, check, expected) in [
            ("'1.0.0.1:80', '1.0.0.2:80', '[1::1]:80'", "", "tcp 1.0.0.1 80, tcp 1::1 80"),
            ("'1.0.0.1:53/udp', '1.0.0.2:80-90'", "", "tcp 1.0.0.2 80"),
            ("'1.0.0.1:80', '[1::1]:81'", "check = 'http'", "http 1.0.0.1 80, http 1::1 81"),
            ("'1.0.0.1:80', '[1::1]:53/udp'", "", "tcp 1.0.0.1 80, ping 1::1 0"),
            ("'1.0.0.1:53/udp'", "", "udp 1.0.0.1 53, ping 1.0.0.1 0"),
            ("'1.0.0.1:80', '1.0.0.2:9'", other_port, "http 1.0.0.2 9"),
            ("'1.0.0.1:*'", other_port, "http 1.0.0.1 9"),
            ("'1.0.0.1:80', '[1::1]:81'", other_port, "http own 9, tcp 1.0.0.1 80, tcp 1::1 81"),
            ("'1.0.0.1:9/udp'", other_port, "http own 9, ping 1.0.0.1 0"),
            ("'1.0.0.1:80'", "check = [{ type = 'tcp', port = 9 }, 'http']", {
                "tcp own 9, http 1.0.0.1 80"
            }),
            ("'1.0.0.1:80'", "check = 'none'", ""),
        ] {
            assert_eq!(stops("gue", listen, check), expected, "{listen} {check}");
        }
        assert_eq!(stops("full-nat", "'1.0.0.1:80', '[1::1]:80'", ""), "tcp own 80");
        assert_eq!(stops("dnat", "'1.0.0.1:80'", other_port), "http own 9");
    }
}
