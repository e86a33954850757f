//! Small pieces of what people read and type.

use std::net::IpAddr;

use ipnet::IpNet;

/// "1 service", "2 services".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn address_or_prefix(text: &str) -> Result<IpNet, ipnet::AddrParseError> {
    text.parse::<IpAddr>().map(IpNet::from).or_else(|_| text.parse())
}
