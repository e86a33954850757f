//! The configuration file, from text to checked values.

mod model;

pub use model::*;
