//! Where in a file a value stands.

use std::{fmt, ops::Deref, path::Path, sync::Arc};

/// A value and where it was written, for errors that only the running host can reveal.
#[derive(Clone, Debug)]
pub struct At<T> {
    pub value: T,
    pub location: Location,
}

/// Moving a value to another line does not change it.
impl<T: PartialEq> PartialEq for At<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<T> Deref for At<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    pub file: Arc<Path>,
    pub line: u32,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.file.display(), self.line)
    }
}
