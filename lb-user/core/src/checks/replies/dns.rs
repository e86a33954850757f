//! Whether a DNS server's response code is what a check asks for.

use crate::config::{DnsCheck, rcode::RCODES};

/// Why the server is unfit, if it is.
pub fn fault(check: &DnsCheck, rcode: u16) -> Option<String> {
    (!check.rcodes.contains(&rcode)).then(|| match RCODES.iter().find(|known| known.1 == rcode) {
        Some((name, _)) => format!("rcode {}", name.to_uppercase()),
        None => format!("rcode {rcode}"),
    })
}
