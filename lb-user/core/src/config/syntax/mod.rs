//! What every key is read with: files, TOML tables and values, addresses and durations.

pub mod address;
pub mod document;
pub mod duration;
pub mod files;
mod table;
pub mod value;
pub mod vocabulary;

pub(crate) use table::Table;
pub(crate) use value::Value;
