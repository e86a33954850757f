//! Sharing flows with other balancers. Each subscribes to every other, and is told of its
//! services and of the entries that its packets write:
//!
//! ```text
//! state --> Local --+--> Outbox ==reports==> Inbox --+--> tables
//! tables, marks ----+           <=requests=          +--> PeerNews --> state
//! ```
//!
//! The slot rules keep every connection in the flow table or on its slot's `previous`. They hold
//! across balancers because a slot records all its flows wherever it is
//! [disputed](crate::state::Accord), and every record travels.

mod clock;
mod exchange;
mod inbox;
mod local;
mod nat;
mod news;
mod outbox;
mod remote;
mod status;
mod tracked;
pub mod wire;

pub use exchange::Exchange;
use lb_common::{image::Header, shared::Shared};
pub use news::BusyBackends;
pub use status::{PeerState, PeerStatus, SyncStatus};

use crate::{
    flows::Tables,
    state::columns::Counts,
    time::{Moment, Now},
};

/// What packets write, as it is now.
#[derive(Clone, Copy)]
pub struct Store<'a> {
    pub tables: Tables<'a>,
    pub header: &'a Header,
    pub clocks: &'a dyn SlotClocks,
    pub counts: &'a dyn Counts,
}

impl Store<'_> {
    pub fn now(&self) -> Now {
        self.tables.nat.now
    }
}

/// When failed records last restarted slots' clocks, by failure cell.
pub trait SlotClocks {
    fn restarted(&self, cell: u32) -> Moment;
    fn restart(&self, cell: u32, at: Moment);
}

impl SlotClocks for &[Shared] {
    fn restarted(&self, cell: u32) -> Moment {
        Moment(self[cell as usize].load())
    }

    fn restart(&self, cell: u32, at: Moment) {
        self[cell as usize].store(at.0);
    }
}

/// Whether an entry is sent because a packet has just written it, or in a copy of the table.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Occasion {
    Packet,
    Copy,
}

/// The table has no room for a peer's entry.
struct NoRoom;

/// A packet that writes the same entry meanwhile makes an `attempt` fail, so there are several.
fn persist(attempt: impl Fn() -> Option<()>) -> Result<(), NoRoom> {
    const ATTEMPTS: usize = 3;
    (0..ATTEMPTS).find_map(|_| attempt()).ok_or(NoRoom)
}
