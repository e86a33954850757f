//! Whether a DNS server's response code is what a check asks for.

use crate::config::DnsCheck;

pub(crate) const NOERROR: u16 = 0;
pub(crate) const NXDOMAIN: u16 = 3;
pub(crate) const REFUSED: u16 = 5;
/// RFC 1035, section 4.1.1.
pub(crate) const RCODES: [(&str, u16); 6] = [
    ("noerror", NOERROR),
    ("formerr", 1),
    ("servfail", 2),
    ("nxdomain", NXDOMAIN),
    ("notimp", 4),
    ("refused", REFUSED),
];

/// Why the server is unfit, if it is.
pub fn fault(check: &DnsCheck, rcode: u16) -> Option<String> {
    (!check.rcodes.contains(&rcode)).then(|| match RCODES.iter().find(|known| known.1 == rcode) {
        Some((name, _)) => format!("rcode {}", name.to_uppercase()),
        None => format!("rcode {rcode}"),
    })
}
