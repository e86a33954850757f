//! The decisions of the [slow path](lb_common::slow).

mod split;
mod waiting;

use std::net::IpAddr;

use lb_common::{
    flow::Family,
    headers::{ETHERNET, Headers},
};
pub use split::split;
pub use waiting::{Deferred, Waiting};

/// The destination of the packet that an ICMP error quotes.
pub fn quoted_destination(frame: &[u8]) -> Option<IpAddr> {
    let error = headers(frame)?;
    let quote = Headers::of(frame, error.transport() + 8, error.flow.family).ok()?;
    Some(quote.flow.service.to_ip(quote.flow.family))
}

fn headers(frame: &[u8]) -> Option<Headers> {
    let ether_type = u16::from_le_bytes(*frame.get(12..)?.first_chunk()?);
    Headers::of(frame, ETHERNET, Family::of_ether_type(ether_type)?).ok()
}
