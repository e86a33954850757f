//! Files that a crash or a loss of power must never leave half written.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::create_private_dir;

/// Of every JSON file. It must rise when a release changes what one of them means.
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

/// `content` must be a struct, which gets a field `version`.
pub fn write_json(path: &Path, content: &impl Serialize) -> io::Result<()> {
    write(path, &serde_json::to_vec(&Versioned { version: VERSION, content })?)
}

/// `None` if there is no such file.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let Some(bytes) = unless_missing(fs::read(path))? else { return Ok(None) };
    // By itself, since another release's content may have any shape.
    let Versioned { version, content: () } =
        serde_json::from_slice(&bytes).context("it is damaged")?;
    ensure!(version == VERSION, "another release wrote it (version {version}, not {VERSION})");
    serde_json::from_slice(&bytes).map(Some).context("it is damaged")
}

/// Replaces the file in one step, and makes its folder if need be.
pub fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let (dir, next) = (path.with_file_name(""), path.with_added_extension("new"));
    create_private_dir(&dir)?;
    let mut file = File::create(&next)?;
    let replaced =
        file.write_all(bytes).and_then(|()| file.sync_all()).and_then(|()| fs::rename(&next, path));
    replaced.inspect_err(|_| drop(fs::remove_file(&next)))?;
    File::open(dir)?.sync_all()
}

/// It need not exist.
pub fn remove(path: &Path) -> io::Result<()> {
    unless_missing(fs::remove_file(path)).map(drop)
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
