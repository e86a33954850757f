//! Balancers that announce their addresses, alone and as a cluster behind a router.

mod bgp;
mod claims;
mod connections;
mod history;
mod partitions;
mod routes;
