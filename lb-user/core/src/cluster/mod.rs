//! What the members of a cluster tell each other through etcd, and what they make of it.
//!
//! ```text
//! each member:  Survey --reports--> Inbox --Leader::decide--> Ledger --> each member's tables
//! ```
//!
//! Only the leader reads reports, so a change costs etcd one write from each member, and one more
//! that each member reads.

mod election;
mod isolation;
mod keys;
mod leader;
mod ledger;
mod pledge;
mod records;
mod status;
mod survey;

pub use election::campaign_delay;
pub use isolation::Isolation;
pub use keys::{FORMAT, Key, Write};
pub use leader::{Decision, Inbox, Leader};
pub use ledger::{Entry, Ledger, Registered, Revision, Stamped};
pub use pledge::Pledge;
pub use records::*;
pub use status::{ClusterStatus, MemberStatus};
pub use survey::{ServiceSurvey, Sighting, Survey};
