//! Turns other balancers' files into ours, and lists all that has no equivalent.
//!
//! ```text
//! files --syntax--> statements --meaning--> drafts --sift--> a file that passes `check`
//! ```

mod draft;
mod haproxy;
mod ipvs;
mod ipvsadm;
mod keepalived;
mod nginx;
mod notes;
mod sift;
mod statement;

use std::{net::IpAddr, path::Path};

use draft::Site;
pub use notes::Note;
use notes::Notes;
use serde::Serialize;
use statement::Reader;

use crate::config::{ConfigError, Files};

type Result<T> = std::result::Result<T, ConfigError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Nginx,
    Haproxy,
    Keepalived,
    Ipvsadm,
}

/// What Turnout must know of its host, and those files need not say.
#[derive(Default)]
pub struct Host {
    pub interfaces: Vec<String>,
    /// In place of a wildcard.
    pub addresses: Vec<IpAddr>,
    /// Something else keeps clients out, so services need not keep their access rules.
    pub is_guarded: bool,
}

#[derive(Debug, Serialize)]
pub struct Imported {
    /// It begins with the notes, as comments.
    pub toml: String,
    pub services: usize,
    pub notes: Vec<Note>,
}

pub fn import(dialect: Dialect, path: &Path, files: &dyn Files, host: &Host) -> Result<Imported> {
    let (mut reader, mut notes) = (Reader::new(files), Notes::default());
    let site: Site = match dialect {
        Dialect::Nginx => nginx::read(path, &mut reader, &mut notes),
        Dialect::Haproxy => haproxy::read(path, &mut reader, &mut notes),
        Dialect::Keepalived => keepalived::read(path, &mut reader, &mut notes),
        Dialect::Ipvsadm => ipvsadm::read(path, &mut reader, &mut notes),
    }?;
    if site.services.is_empty() && notes.is_empty() {
        return Err(ConfigError::in_file(path, "holds nothing to import; name the main file"));
    }
    let (body, services) = sift::sift(site, host, path, files, &mut notes)?;
    let notes = notes.into_list();
    let comments: String = notes.iter().map(|note| format!("# {note}\n")).collect();
    let gap = if notes.is_empty() { "" } else { "\n" };
    Ok(Imported { toml: format!("{comments}{gap}{body}"), services, notes })
}
