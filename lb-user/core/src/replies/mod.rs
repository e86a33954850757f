//! What backends' replies to checks mean.

pub mod redis;
