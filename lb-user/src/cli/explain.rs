//! `turnout explain`.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use lb_core::{
    config::Protocol,
    explain::{Explanation, Fate, Hop, Question},
    text::printable,
};

use super::{
    output::Format,
    paint::{BAD, FAINT, STRONG},
    table::table,
};
use crate::{
    control::{Request, client},
    instance::Instance,
};

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_name = "CLIENT[:PORT]", value_parser = client)]
    client: (IpAddr, Option<u16>),
    #[arg(value_name = "ADDRESS:PORT[/udp]", value_parser = address)]
    address: (SocketAddr, Protocol),
    /// The datagram's payload, for a service that hashes a key in it
    #[arg(long, value_name = "TEXT")]
    payload: Option<String>,
    /// The same in hexadecimal, as for a QUIC packet
    #[arg(long, value_name = "BYTES", value_parser = hex, conflicts_with = "payload")]
    hex: Option<Box<[u8]>>,
    #[command(flatten)]
    format: Format,
}

fn client(text: &str) -> Result<(IpAddr, Option<u16>), &'static str> {
    let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    (text.parse().map(|both: SocketAddr| (both.ip(), Some(both.port()))))
        .or_else(|_| bare.parse().map(|address| (address, None)))
        .map_err(
            |_| "write an IP address, or one with a port: 198.51.100.7:40000, [2001:db8::7]:40000",
        )
}

fn address(text: &str) -> Result<(SocketAddr, Protocol), &'static str> {
    let (address, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
    let mut protocols = [Protocol::Tcp, Protocol::Udp].into_iter();
    (address.parse().ok().zip(protocols.find(|it| it.name().eq_ignore_ascii_case(protocol))))
        .ok_or("write an IP address and a port: 192.0.2.10:80, [2001:db8::10]:53/udp")
}

/// Wireshark copies bytes with spaces or colons between them.
fn hex(text: &str) -> Result<Box<[u8]>, &'static str> {
    let digits = text.chars().filter(|c| !c.is_whitespace() && *c != ':').map(|c| c.to_digit(16));
    match digits.collect::<Option<Vec<_>>>().as_deref().map(<[u32]>::as_chunks) {
        Some((pairs, [])) => Ok(pairs.iter().map(|[high, low]| (high << 4 | low) as u8).collect()),
        _ => Err("write two hexadecimal digits for each byte"),
    }
}

pub fn run(instance: &Instance, args: Args) -> Result<()> {
    let ((client, client_port), (address, protocol)) = (args.client, args.address);
    let payload = args.hex.map(Vec::from).or(args.payload.map(Vec::from)).unwrap_or_default();
    let question = Question { client, client_port, address, protocol, payload };
    args.format.print(&client::ask(instance, &Request::Explain(question))?, render)
}

fn render(it: &Explanation) -> String {
    let Fate { why, next_hop, source, .. } = &it.fate;
    let mut rows = vec![
        ("slot", format!("{} of {}, {}", it.slot, it.table_size, it.slot_state)),
        ("backend", backend(&it.fate)),
        ("why", why.clone()),
    ];
    rows.extend(next_hop.iter().map(|Hop { forward, interface, address, mac, mtu }| {
        let mtu = mtu.map(|mtu| format!(", up to {mtu} bytes")).unwrap_or_default();
        ("next hop", format!("{address} ({mac}) on {interface}, by {}{mtu}", forward.name()))
    }));
    rows.extend(source.map(|source| ("source", source.to_string())));
    for (label, other) in [("if new", &it.if_new), ("if open", &it.if_open)] {
        rows.extend(other.iter().map(|fate| (label, format!("{}: {}", backend(fate), fate.why))));
    }
    rows.extend(it.notes.iter().map(|note| ("note", printable(note))));
    let rows = rows.into_iter().map(|(label, text)| [FAINT.paint(label), text]);
    table([&FAINT.paint("service"), &it.service], &[], rows)
}

fn backend(fate: &Fate) -> String {
    let name = STRONG.paint(fate.backend.as_deref().unwrap_or("none"));
    match &fate.dropped {
        Some(reason) => format!("{name}, {}", BAD.paint(format!("dropped as {reason}"))),
        None => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_are_read_as_people_write_them() {
        let v6: IpAddr = "2001:db8::7".parse().unwrap();
        assert_eq!(["2001:db8::7", "[2001:db8::7]"].map(client), [Ok((v6, None)); 2]);
        assert_eq!(client("[2001:db8::7]:9"), Ok((v6, Some(9))));
        assert_eq!(address("[2001:db8::7]:53/UDP"), Ok(((v6, 53).into(), Protocol::Udp)));
        assert!(
            ["192.0.2.1", "192.0.2.1:80/sctp", "web:80"].map(address).iter().all(Result::is_err)
        );
        assert_eq!(hex("0a:Ff 10").as_deref(), Ok(&[10, 255, 16][..]));
        assert!(hex("abc").is_err() && hex("0x").is_err());
    }
}
