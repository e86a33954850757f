//! What keeps asynchronous work within bounds.

pub mod bounded;
pub mod child;
mod remark;
mod signals;
pub mod task;

pub use remark::remark;
pub use signals::stop_signal;
