//! The keys that only a `dns` check has.

use crate::config::{
    DnsCheck, Protocol, Result,
    rcode::{NOERROR, NXDOMAIN, RCODES, REFUSED},
    syntax::{Table, Value, vocabulary::alternatives},
};

const A: u16 = 1;
const NS: u16 = 2;
const RECORD_TYPES: [(&str, u16); 9] = [
    ("A", A),
    ("AAAA", 28),
    ("CNAME", 5),
    ("MX", 15),
    ("NS", NS),
    ("PTR", 12),
    ("SOA", 6),
    ("SRV", 33),
    ("TXT", 16),
];

pub(crate) fn read(table: Table, port: u16, protocol: Protocol) -> Result<DnsCheck> {
    let ((name, record_type), rcodes) = match table.get("query") {
        Some(query) => (read_query(query)?, vec![NOERROR]),
        // A server that has only its own zones is right to refuse a question about the root.
        None => ((".".to_owned(), NS), vec![NOERROR, NXDOMAIN, REFUSED]),
    };
    let rcodes = table.get_or("rcode", rcodes, |list| {
        let items = list.nonempty_items("list the codes that pass")?;
        items.map(|code| code.keyword(&RCODES)).collect()
    })?;
    Ok(DnsCheck { port, protocol, name, record_type, rcodes })
}

fn read_query(value: Value) -> Result<(String, u16)> {
    const EXAMPLE: &str = "a name and perhaps a record type, such as \"example.com SOA\"";
    let text = value.nonempty_text(EXAMPLE)?;
    let (name, record_type) = text.split_once(char::is_whitespace).unwrap_or((text, "A"));
    let labels = name.strip_suffix('.').unwrap_or(name);
    // RFC 1035, section 2.3.4.
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && !label.starts_with('-')
            && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    if name != "." && (labels.len() > 253 || !labels.split('.').all(is_label)) {
        return Err(value.error(format!("is not a DNS name in ASCII; write {EXAMPLE}")));
    }
    match RECORD_TYPES.iter().find(|(known, _)| known.eq_ignore_ascii_case(record_type.trim())) {
        Some(&(_, number)) => Ok((format!("{labels}."), number)),
        None => {
            let known = alternatives(&RECORD_TYPES.map(|(known, _)| known));
            Err(value.error(format!("has an unknown record type; write {known} after the name")))
        }
    }
}
