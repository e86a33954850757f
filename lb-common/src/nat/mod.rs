//! NAT's table of flows, and what each packet does to it.
//!
//! ```text
//!            client -> service                         source -> backend
//! request:  outside flow --hash--> index --> Record --> inside flow
//! reply:    inside flow  --hash--> set of 4: Record --> outside flow
//! ```
//!
//! A flow is one [`Record`], so both directions live and die together. It lies where its inside
//! flow hashes to, so taking a record also takes its source port, in one compare-and-swap.

mod follow;
mod index;
mod offer;
mod open;
mod record;
mod state;
mod steady;

pub use follow::{Reply, Request, Retry, Stale, Translation};
pub use index::{Link, Links};
pub use offer::Offer;
pub use open::Search;
pub use record::{Extension, Found, Record, Set, WAYS};
pub use state::{Birth, Signals, State};

use crate::{
    marks::Marks,
    tracking::{Bucket, Tick},
};

/// What NAT needs from its surroundings: maps in the kernel, or slices in the controller.
pub trait NatTable: Marks {
    fn now(&self) -> Tick;
    fn record(&self, index: u32) -> Option<&Record>;
    /// The rest of a record's addresses. Only flows with an IPv6 side have it.
    fn extension(&self, index: u32) -> Option<&Extension>;
    fn index(&self, bucket: u32) -> Option<&Bucket>;
}
