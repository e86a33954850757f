//! What the XDP program counts. The counter map has a row for each CPU, so that no two share
//! a cache line, and a [`CounterId`] is a column.

use bytemuck::{Pod, Zeroable};

use crate::shared::Shared;

/// Packets, then bytes.
pub type Counter = [Shared; 2];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct CounterId(pub u32);

impl CounterId {
    /// Columns set aside for each [`DropReason`] that has no service. They come first.
    pub const HOST_COLUMNS: u32 = 16;
    /// Columns set aside for each service: its drops, and last its replies and failed records.
    pub const SERVICE_COLUMNS: u32 = 24;
    pub const HOST: Self = Self(0);

    /// The column for `reason`, among a service's or the host's.
    #[inline(always)]
    pub fn drops(self, reason: DropReason) -> Self {
        Self(self.0 + reason as u32)
    }

    /// The column, among a service's, for packets whose flow found no room in the flow table.
    #[inline(always)]
    pub fn failed_records(self) -> Self {
        Self(self.0 + Self::SERVICE_COLUMNS - 1)
    }

    /// The column, among a service's, for what NAT sent back to clients.
    #[inline(always)]
    pub fn replies(self) -> Self {
        Self(self.0 + Self::SERVICE_COLUMNS - 2)
    }
}

/// Why a packet to a service address was not forwarded. The numbers are part of the layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum DropReason {
    /// Shorter than its headers, or than its IP header says.
    Truncated = 0,
    /// A wrong IP version or header length.
    Malformed = 1,
    Fragment = 2,
    /// No service listens on that protocol and port.
    NoService = 3,
    /// Every backend is drained or has weight 0.
    NoBackend = 4,
    /// The backend's route or MAC address is unknown.
    NoNextHop = 5,
    /// Too big for the way to the backend.
    TooBig = 6,
    /// The driver left no room for a tunnel header.
    NoHeadroom = 7,
    /// NAT found no free source port for a new flow.
    NoPort = 8,
    /// NAT found no room for a new flow.
    TableFull = 9,
    /// A TCP segment of no flow that NAT knows.
    NoFlow = 10,
    TtlExpired = 11,
    /// A reply that neither XDP nor the controller could route.
    NoRoute = 12,
}

impl DropReason {
    pub const OF_HOST: [Self; 5] =
        [Self::Truncated, Self::Malformed, Self::Fragment, Self::NoService, Self::NoFlow];
    pub const OF_SERVICE: [Self; 9] = [
        Self::NoBackend,
        Self::NoNextHop,
        Self::TooBig,
        Self::NoHeadroom,
        Self::NoPort,
        Self::TableFull,
        Self::NoFlow,
        Self::TtlExpired,
        Self::NoRoute,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Truncated => "truncated",
            Self::Malformed => "malformed",
            Self::Fragment => "fragment",
            Self::NoService => "no_service",
            Self::NoBackend => "no_backend",
            Self::NoNextHop => "no_next_hop",
            Self::TooBig => "too_big",
            Self::NoHeadroom => "no_headroom",
            Self::NoPort => "no_port",
            Self::TableFull => "table_full",
            Self::NoFlow => "no_flow",
            Self::TtlExpired => "ttl_expired",
            Self::NoRoute => "no_route",
        }
    }
}
