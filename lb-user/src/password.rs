//! Reads a `password_file` each time it is needed, so that a new password takes no reload.

use std::{io, path::Path};

use lb_core::config::{Files, limits, password};

use crate::config_file::FileSystem;

pub fn read(path: &Path) -> io::Result<String> {
    let bytes = FileSystem.read(path, limits::PASSWORD_BYTES + 1)?;
    password::decode(&bytes).map_err(io::Error::other)
}
