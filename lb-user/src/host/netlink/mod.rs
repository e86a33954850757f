//! Talking to the kernel about links, addresses, routes, neighbours and filters.

pub mod announced;
pub(super) mod messages;
pub(super) mod nexthops;
pub(super) mod queries;
pub mod request;
pub mod tc;
