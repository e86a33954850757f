//! The configuration file, from text to checked values. `top_level`, `service` and `check` each
//! read one kind of table, through `syntax`, into the types of `model`.

mod catalog;
mod check;
mod error;
pub mod limits;
mod model;
pub mod password;
pub mod pem;
mod service;
mod shared;
mod syntax;
mod top_level;

pub use error::ConfigError;
pub use model::*;
pub(crate) use service::slots::gaps;
pub use shared::{SHARED_FOLDER, SharedFiles};
pub use syntax::{
    address::can_be_backend,
    duration::{DurationError, parse_duration},
    files::{Author, Files},
};
pub(crate) use syntax::{address::split_port, duration::parse_exact_duration, files::is_glob};
pub(crate) use top_level::parse_draft;
pub use top_level::{
    announce::Announce,
    cluster::{ClusterConfig, EtcdEndpoint, load_cluster},
    load, load_draft, parse,
    sync::{SyncConfig, SyncKey},
};

type Result<T, E = ConfigError> = std::result::Result<T, E>;
