//! Which files make up a configuration, and reading them within the size limit.

use std::{
    io,
    path::{Path, PathBuf},
};

use rustc_hash::FxHashSet;

use super::{Value, document::Document};
use crate::config::{ConfigError, Result, SHARED_FOLDER, limits};

/// The file system, as the reader needs it.
pub trait Files {
    /// The start of a file, up to `max_bytes`. The file may be endless.
    fn read(&self, path: &Path, max_bytes: usize) -> io::Result<Vec<u8>>;

    /// The files that match, sorted. `directory` is taken literally, and is where a relative
    /// `pattern` starts.
    fn expand(&self, directory: &Path, pattern: &str) -> io::Result<Vec<PathBuf>>;

    /// The same path for every way of naming one file.
    fn canonical(&self, path: &Path) -> PathBuf;

    fn author(&self) -> Author<'_> {
        Author::Host
    }
}

/// Who wrote the configuration, which settles what it may ask of a host.
#[derive(Clone, Copy, PartialEq)]
pub enum Author<'a> {
    Host,
    /// Whoever can write to etcd. That must not let them run a program on each member, or have it
    /// send them any file as a password. Away from a member there is no `folder` to look in.
    Cluster {
        folder: Option<&'a Path>,
    },
}

/// One file in memory, with no others around it.
pub(crate) struct SingleFile<'a>(pub &'a str);

impl SingleFile<'_> {
    pub const PATH: &'static str = "turnout.toml";
}

impl Files for SingleFile<'_> {
    fn read(&self, path: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
        if path != Path::new(Self::PATH) {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(self.0.bytes().take(max_bytes).collect())
    }

    fn expand(&self, _directory: &Path, _pattern: &str) -> io::Result<Vec<PathBuf>> {
        Ok(Vec::new())
    }

    fn canonical(&self, path: &Path) -> PathBuf {
        path.to_owned()
    }
}

pub(crate) struct Reader<'a> {
    files: &'a dyn Files,
    seen: FxHashSet<PathBuf>,
    bytes_left: usize,
}

impl<'a> Reader<'a> {
    pub fn new(files: &'a dyn Files) -> Self {
        Self { files, seen: FxHashSet::default(), bytes_left: limits::CONFIG_BYTES }
    }

    /// Keeps `include` from reading this file. Returns false if it already was kept from it.
    pub fn exclude(&mut self, path: &Path) -> bool {
        self.seen.insert(self.files.canonical(path))
    }

    pub fn main_file(&mut self, path: &Path) -> Result<Document<'a>> {
        self.exclude(path);
        self.read(path, |error| {
            ConfigError::in_file(path, format!("cannot be read: {error}; {}", remedy(&error)))
        })
    }

    /// The files of one `include` entry that have not been read yet.
    pub fn included_files(&mut self, entry: Value) -> Result<Vec<Document<'a>>> {
        let pattern = entry.nonempty_text("a path such as \"services/*.toml\"")?;
        let paths = if is_glob(pattern) {
            self.files.expand(entry.directory(), pattern).map_err(|error| {
                entry.error(format!("cannot be expanded: {error}; correct the pattern"))
            })?
        } else {
            vec![entry.directory().join(pattern)]
        };
        let mut documents = Vec::new();
        for path in paths {
            if self.exclude(&path) {
                documents.push(self.read(&path, |error| unreadable(entry, &path, &error))?);
            }
        }
        Ok(documents)
    }

    fn read(
        &mut self,
        path: &Path,
        explain: impl Fn(io::Error) -> ConfigError,
    ) -> Result<Document<'a>> {
        let bytes = self.files.read(path, self.bytes_left + 1).map_err(explain)?;
        self.bytes_left = self.bytes_left.checked_sub(bytes.len()).ok_or_else(|| {
            let mebibytes = limits::CONFIG_BYTES >> 20;
            let message = format!(
                "the configuration is over the limit of {mebibytes} MiB in all files together; \
                 check that this is the right file, or shorten it"
            );
            ConfigError::in_file(path, message)
        })?;
        Ok(Document::new(path, &bytes, self.files))
    }
}

pub(crate) fn is_glob(pattern: &str) -> bool {
    pattern.contains(['*', '?', '['])
}

/// The path that `value` names, and up to one byte more than `limit` of that file, unless only
/// a cluster's members have it.
pub(crate) fn read_named(value: Value, limit: usize) -> Result<(PathBuf, Option<Vec<u8>>)> {
    let Document { files, named, .. } = value.document();
    let text = value.nonempty_text("a file's path")?;
    let path = match files.author() {
        Author::Host => value.directory().join(text),
        Author::Cluster { .. } if text.contains('/') || text == ".." => {
            return Err(value.error(format!(
                "is a path, which a cluster's services may not have; write the file's name alone, \
                 and put it in {SHARED_FOLDER}/ beside each member's own configuration"
            )));
        }
        Author::Cluster { folder: Some(folder) } => folder.join(text),
        Author::Cluster { folder: None } => return Ok((text.into(), None)),
    };
    // The path is stored with the state, as text.
    if path.to_str().is_none() {
        return Err(value.error("is in a directory whose name is not UTF-8; write the whole path"));
    }
    named.borrow_mut().push(files.canonical(&path));
    let bytes = files.read(&path, limit + 1);
    let bytes = bytes.map_err(|error| unreadable(value, &path, &error))?;
    Ok((path, Some(bytes)))
}

pub(crate) fn unreadable(named_by: Value, path: &Path, error: &io::Error) -> ConfigError {
    named_by.error(format!("cannot be read: {}: {error}; {}", path.display(), remedy(error)))
}

fn remedy(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::NotFound => "create the file, or correct the path",
        io::ErrorKind::PermissionDenied => "run as a user who may read it",
        io::ErrorKind::IsADirectory => "name a file in that directory",
        _ => "check the path",
    }
}
