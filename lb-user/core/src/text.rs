//! Small pieces of what people read and type.

use std::{fmt::Display, net::IpAddr};

use ipnet::IpNet;

/// The first few of `names`, and how many more there are.
pub fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 32;
    let names: Vec<&str> = names.into_iter().collect();
    match names.len() {
        0 => "none".to_owned(),
        1..=SHOWN => names.join(", "),
        all => format!("{} and {} more", names[..SHOWN].join(", "), all - SHOWN),
    }
}

/// "1 service", "2 services".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Others' text, on one line and with nothing that a terminal would obey.
pub fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() { line.extend(c.escape_default()) } else { line.push(c) }
    }
    line
}

/// As a string in TOML. JSON's escapes are all TOML's too, but TOML needs one more.
pub(crate) fn quoted(text: impl Display) -> String {
    serde_json::Value::from(text.to_string()).to_string().replace('\x7f', "\\u007f")
}

pub fn address_or_prefix(text: &str) -> Result<IpNet, ipnet::AddrParseError> {
    text.parse::<IpAddr>().map(IpNet::from).or_else(|_| text.parse())
}
