//! The command's options.

use std::net::IpAddr;

use ipnet::IpNet;
use lb_core::{config::can_be_backend, text::address_or_prefix};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The device on which the balancer's packets arrive
    #[arg(long, value_name = "IF")]
    pub interface: String,

    /// The service addresses to hold
    #[arg(long, num_args = 1.., value_parser = service_address, required_unless_present = "remove")]
    pub address: Vec<IpAddr>,

    /// Unwrap ipip, gue and gre from these addresses or prefixes. Not needed for l2
    #[arg(long, value_name = "PREFIX", num_args = 1.., value_parser = source_prefix)]
    pub from: Vec<IpNet>,

    /// Undo the set-up of the named addresses, or of all if none is named
    #[arg(long)]
    pub remove: bool,
}

fn service_address(text: &str) -> Result<IpAddr, &'static str> {
    let address: IpAddr = text
        .parse()
        .map_err(|_| "give an address without a port or prefix length, such as 192.0.2.10")?;
    let address = address.to_canonical();
    if !can_be_backend(address) {
        return Err("give the address that clients connect to, as in the service's `listen`");
    }
    Ok(address)
}

fn source_prefix(text: &str) -> Result<IpNet, &'static str> {
    address_or_prefix(text)
        .map(|prefix| prefix.trunc())
        .map_err(|_| "give the balancers' address or prefix, such as 10.0.0.2 or 10.0.0.0/24")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_service_address_is_one_that_clients_can_reach() {
        assert_eq!(service_address("::ffff:192.0.2.10"), Ok([192, 0, 2, 10].into()));
        assert!(service_address("2001:db8::10").is_ok());
        for text in ["192.0.2.10:80", "192.0.2.10/32", "0.0.0.0", "::1", "224.0.0.1", "fe80::1"] {
            assert!(service_address(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_source_is_a_prefix_or_one_address() {
        let read = |text| source_prefix(text).map(|prefix| prefix.to_string());
        assert_eq!(read("10.0.0.2/24").as_deref(), Ok("10.0.0.0/24"));
        assert_eq!(read("fd00::2").as_deref(), Ok("fd00::2/128"));
        assert!(read("10.0.0.0/33").is_err());
    }
}
