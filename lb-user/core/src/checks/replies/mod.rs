//! What backends' replies to checks mean.

pub mod dns;
pub mod load;
pub mod redis;
