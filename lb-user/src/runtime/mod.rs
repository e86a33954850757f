//! What keeps asynchronous work within bounds.

pub mod bounded;
pub mod child;
mod signals;
pub mod task;

pub use signals::stop_signal;
