//! Health checks: where each goes, what its reply means, and how replies become a verdict.

pub mod health;
pub mod itinerary;
pub mod replies;
pub mod tracker;
