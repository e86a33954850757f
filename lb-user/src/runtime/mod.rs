//! Tasks, child processes, signals and sockets, each kept within bounds.

pub mod bounded;
pub mod child;
mod listener;
mod remark;
mod signals;
pub mod task;

pub use listener::listen;
pub use remark::remark;
pub use signals::stop_signal;
