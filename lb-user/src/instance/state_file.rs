//! Files that a crash or a loss of power must never leave half written.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use super::create_private_dir;

/// Replaces the file in one step, and makes its folder if need be.
pub fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let (dir, next) = (path.with_file_name(""), path.with_added_extension("new"));
    create_private_dir(&dir)?;
    let mut file = File::create(&next)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(&next, path)?;
    File::open(dir)?.sync_all()
}

/// `None` if there is no such file.
pub fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    unless_missing(fs::read(path))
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
