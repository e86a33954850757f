//! What is wrong with a file, and where.

use std::{fmt, path::Path};

use super::Location;
use crate::text::printable;

/// Displays on one line, as `FILE:LINE: what is wrong; the remedy`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct ConfigError {
    place: String,
    line: Option<u32>,
    message: String,
}

impl ConfigError {
    pub fn at(location: &Location, message: impl fmt::Display) -> Self {
        Self {
            place: location.to_string(),
            line: Some(location.line),
            message: message.to_string(),
        }
    }

    /// Without the place, for a file that no person wrote.
    pub(crate) fn into_message(self) -> String {
        self.message
    }

    pub(crate) fn line(&self) -> Option<u32> {
        self.line
    }

    pub(crate) fn in_file(path: &Path, message: impl fmt::Display) -> Self {
        Self { place: path.display().to_string(), line: None, message: message.to_string() }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // Paths and quoted lines may hold line breaks or terminal escapes.
        f.write_str(&printable(&format!("{}: {}", self.place, self.message)))
    }
}

/// As much of a value as a message can bear.
pub(super) fn excerpt(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
