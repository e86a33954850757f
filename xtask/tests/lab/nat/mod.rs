//! Real clients reach stock servers through NAT. The backends know nothing of Turnout.

mod bad_input;
mod client;
mod lifetime;
mod mtu;
mod own_address;
mod paths;
mod pressure;
mod reuse;
mod routing;
mod servers;
pub mod site;
