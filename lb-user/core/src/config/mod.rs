//! The configuration file, from text to checked values.

mod address;
mod backend;
mod catalog;
mod check;
mod check_model;
mod cluster;
mod command;
mod dns_check;
mod document;
mod duration;
mod error;
mod files;
mod http_check;
pub mod limits;
mod listen;
mod model;
pub mod password;
mod quic;
mod redis_check;
mod scheduling;
mod seed;
mod sentinel;
mod service;
mod shared;
mod slots;
mod table;
mod table_size;
mod tls;
mod top_level;
mod value;
mod vocabulary;
mod web;

pub(crate) use address::can_be_backend;
pub use check_model::*;
pub use cluster::{ClusterConfig, EtcdEndpoint, load_cluster};
pub use duration::{DurationError, parse_duration};
pub use error::ConfigError;
pub use files::{Author, Files};
pub use model::*;
pub use sentinel::SentinelGroup;
pub use shared::{SHARED_FOLDER, SharedFiles};
pub use slots::{Slots, gaps};
pub(crate) use top_level::parse_draft;
pub use top_level::{load, load_draft, parse};

type Result<T, E = ConfigError> = std::result::Result<T, E>;
