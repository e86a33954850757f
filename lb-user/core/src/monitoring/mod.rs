//! What is made of a [status](crate::status) for monitoring.

mod exposition;
mod members;
mod metrics;
mod page;

pub use metrics::metrics;
pub use page::Page;
