//! `password_file`. Only the path is kept, and no message may quote the content.

use std::path::PathBuf;

use super::{
    Result, limits,
    syntax::{Value, files::read_named},
};

/// Reads as the end of a sentence that begins with the file.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PasswordError {
    #[error("is an empty file; write the password in it")]
    Empty,
    #[error("is over the limit of {} bytes; write only the password in it", limits::PASSWORD_BYTES)]
    TooLong,
    #[error("is not one line of UTF-8 text; write only the password in it")]
    NotOneLine,
}

/// The path of a file that holds a password now.
pub(super) fn read_path(value: Value) -> Result<PathBuf> {
    let (path, bytes) = read_named(value, limits::PASSWORD_BYTES)?;
    bytes.as_deref().map(decode).transpose().map_err(|error| value.error(error))?;
    Ok(path)
}

/// Spaces may be part of a password, but an editor's line end or byte order mark is not.
pub fn decode(file: &[u8]) -> Result<String, PasswordError> {
    if file.len() > limits::PASSWORD_BYTES {
        return Err(PasswordError::TooLong);
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(file);
    match text.trim_matches(['\r', '\n']) {
        "" => Err(PasswordError::Empty),
        line if is_malformed || line.contains('\n') => Err(PasswordError::NotOneLine),
        line => Ok(line.to_owned()),
    }
}
