//! What the XDP program counts. The counter map has a row for each CPU, so that no two share
//! a cache line, and a [`CounterId`] is a column. One more row is for the schedulers, and all
//! CPUs share it.

use bytemuck::{Pod, Zeroable};

use crate::{image::Number, shared::Shared};

/// A column that counts forwarding has packets, then bytes. Any other leaves the first word zero
/// and counts its events in the second, so all first words add up to the packets forwarded.
pub type Counter = [Shared; 2];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct CounterId(pub u32);

impl CounterId {
    /// Columns that belong to no service, which come first: its drops, and last the five below.
    pub const HOST_COLUMNS: u32 = 24;
    /// Columns set aside for each service: its drops, and last the four below.
    pub const SERVICE_COLUMNS: u32 = 24;
    pub const HOST: Self = Self(0);
    pub const ANSWERED: Self = Self(Self::HOST_COLUMNS - 1);
    pub const PASSED: Self = Self(Self::HOST_COLUMNS - 2);
    /// All drops once more, since a service's own columns go when it does.
    pub const DROPPED: Self = Self(Self::HOST_COLUMNS - 3);
    /// What was forwarded under columns that have a new owner since.
    pub const FORMER: Self = Self(Self::HOST_COLUMNS - 4);
    /// Each drop adds its reason's number and one, so that a capture can tell it afterwards.
    pub const TRAIL: Self = Self(Self::HOST_COLUMNS - 5);

    /// A backend's column, given its service's.
    #[inline(always)]
    pub fn backend(self, column: Column) -> Self {
        Self(self.0.wrapping_add(column.0))
    }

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

    /// The column, among a service's, for datagrams that lack the key.
    #[inline(always)]
    pub fn missing_keys(self) -> Self {
        Self(self.0 + Self::SERVICE_COLUMNS - 3)
    }

    /// The column, among a service's, for keys that were too long to count in full.
    #[inline(always)]
    pub fn long_keys(self) -> Self {
        Self(self.0 + Self::SERVICE_COLUMNS - 4)
    }
}

/// A backend's column, counted from its service's first, so that services can share records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Column(u32);

impl Column {
    pub fn between(service: CounterId, backend: CounterId) -> Self {
        Self(backend.0.wrapping_sub(service.0))
    }

    /// The one that a backend gets if it is free.
    #[inline(always)]
    pub fn usual(number: Number) -> Self {
        Self(CounterId::SERVICE_COLUMNS - 1 + u32::from(number.0))
    }
}

/// Why a packet to a service address was not forwarded. The numbers are part of the layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum DropReason {
    /// Shorter than its headers, or than its IP header says.
    Truncated = 0,
    /// A wrong IP version or header length, or extension headers that cannot be followed.
    Malformed = 1,
    /// A fragment whose first did not come in time, or that cannot be translated.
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
    /// A packet of no flow that NAT knows.
    NoFlow = 10,
    TtlExpired = 11,
    /// A reply that neither XDP nor the controller could route.
    NoRoute = 12,
    /// For a `failover` service of a cluster's member that has no lease.
    Fenced = 13,
}

impl DropReason {
    pub const OF_HOST: [Self; 5] =
        [Self::Truncated, Self::Malformed, Self::Fragment, Self::NoService, Self::NoFlow];
    pub const OF_SERVICE: [Self; 11] = [
        Self::Fragment,
        Self::NoBackend,
        Self::NoNextHop,
        Self::TooBig,
        Self::NoHeadroom,
        Self::NoPort,
        Self::TableFull,
        Self::NoFlow,
        Self::TtlExpired,
        Self::NoRoute,
        Self::Fenced,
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
            Self::Fenced => "fenced",
        }
    }
}
