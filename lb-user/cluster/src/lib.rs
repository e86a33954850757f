//! Carries a cluster's records to etcd and back. `lb_core::cluster` says what they mean.
//!
//! Nothing here knows of a data plane, so one process can run any number of members.

mod drains;
mod etcd;
mod member;
mod overview;
mod registration;
mod services;

pub use drains::set_drained;
pub use etcd::Client;
pub use member::{Account, Lease, Member, Outlook, Trouble};
pub use registration::register;
pub use services::{Published, publish};
