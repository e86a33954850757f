//! All that the XDP program and the controller must agree on: map layouts, hashes, checksums
//! and the choice of a backend. Nothing here allocates or does I/O.
//!
//! Whatever a packet runs through is `#[inline(always)]`, since a call costs a tenth of a
//! packet's time.
#![no_std]
#![cfg_attr(target_arch = "bpf", feature(core_intrinsics), allow(internal_features))]

pub mod capture;
pub mod checksum;
pub mod choose;
pub mod counters;
pub mod features;
pub mod flow;
pub mod fragments;
pub mod hash;
pub mod headers;
pub mod hints;
pub mod image;
pub mod key;
pub mod marks;
pub mod nat;
pub mod probe;
pub mod quic;
pub mod schedule;
pub mod shared;
pub mod slow;
pub mod stage;
pub mod tenure;
pub mod tracking;
pub mod tunnel;
pub mod unwrap;
pub mod verifier;

#[cfg(target_endian = "big")]
compile_error!("map layouts and hashes read the wire's bytes as little-endian words");
