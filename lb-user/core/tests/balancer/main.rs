//! The real controller core and the real slot decision, joined by an image and a flow table in
//! plain memory. No root, no clock: an hour passes in microseconds.

mod availability;
mod cluster;
mod failover;
mod fleet;
mod fleet_history;
mod history;
mod listens;
mod many_services;
mod nat;
mod pools;
mod quic;
mod rig;
mod rules;
mod scheduling;
mod sharing;
mod sync;
mod wire;
mod withdrawals;
