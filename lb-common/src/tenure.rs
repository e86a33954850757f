//! What a member of a cluster may do only for a time. It lies in a map of its own, so that it
//! runs out, or is lost, whether or not a controller is there to see it.

use crate::shared::Shared;

#[repr(C)]
pub struct Tenure {
    /// The tick at which lanes with [`Lane::LEASED`](crate::image::Lane::LEASED) are fenced.
    pub deadline: Shared,
    /// Nonzero from when the controller takes the shared claims until a packet shows that
    /// another host has.
    pub answers: Shared,
}
