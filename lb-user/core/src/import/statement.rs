//! The shape that all four dialects share, and reading their files within limits.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
    sync::Arc,
    time::Duration,
};

use super::Result;
use crate::config::{ConfigError, Files, Location, is_glob, limits, parse_exact_duration};

/// Of blocks, and of includes.
const DEEPEST: usize = 64;

#[derive(Clone, Debug)]
pub struct Statement {
    /// At least one.
    pub words: Vec<String>,
    pub at: Location,
    pub block: Vec<Statement>,
}

impl Statement {
    pub fn name(&self) -> &str {
        &self.words[0]
    }

    /// For slice patterns.
    pub fn words(&self) -> Vec<&str> {
        self.words.iter().map(String::as_str).collect()
    }

    pub fn error(&self, message: impl std::fmt::Display) -> ConfigError {
        ConfigError::at(&self.at, message)
    }

    /// A number without a unit has the `usual` one.
    pub fn time(&self, text: &str, usual: &str) -> Result<Duration> {
        let unit = if text.ends_with(|c: char| c.is_ascii_digit()) { usual } else { "" };
        parse_exact_duration(&format!("{text}{unit}"))
            .map_err(|_| self.error(format!("{text:?} is not a time; correct it")))
    }

    pub fn number<T: FromStr>(&self, text: &str) -> Result<T> {
        let name = self.name();
        text.parse()
            .map_err(|_| self.error(format!("`{name}` has {text:?} for a number; correct it")))
    }
}

pub struct Text {
    pub path: Arc<Path>,
    pub text: String,
}

impl Text {
    pub fn at(&self, line: usize) -> Location {
        Location { file: self.path.clone(), line: line as u32 }
    }

    pub fn lines(&self) -> impl Iterator<Item = (Location, &str)> {
        self.text.lines().zip(1..).map(|(text, line)| (self.at(line), text))
    }
}

pub struct Reader<'a> {
    pub files: &'a dyn Files,
    bytes_left: usize,
    /// The files that are being read, each included by the one before.
    open: Vec<PathBuf>,
}

impl<'a> Reader<'a> {
    pub fn new(files: &'a dyn Files) -> Self {
        Self { files, bytes_left: limits::CONFIG_BYTES, open: Vec::new() }
    }

    pub fn text(&mut self, path: &Path) -> Result<Text> {
        let refuse = |message: String| ConfigError::in_file(path, message);
        let bytes = self.files.read(path, self.bytes_left + 1);
        let bytes = bytes.map_err(|error| refuse(format!("cannot be read: {error}")))?;
        // An empty file counts too, or includes could multiply without end.
        self.bytes_left = self.bytes_left.checked_sub(bytes.len().max(64)).ok_or_else(|| {
            refuse(format!("the files are over the limit of {} MiB", limits::CONFIG_BYTES >> 20))
        })?;
        let text = encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n");
        Ok(Text { path: path.into(), text })
    }

    /// Whether the file is there to be read, or for a glob, the directory that it searches.
    pub fn can_open(&self, (directory, pattern): (&Path, &str)) -> bool {
        let fixed = Path::new(pattern).ancestors().find(|it| !is_glob(&it.to_string_lossy()));
        let fixed = fixed.filter(|it| *it != Path::new("")).unwrap_or(Path::new("."));
        self.files.read(&directory.join(fixed), 0).is_ok()
    }

    /// What `parse` makes of each file that `pattern` names.
    pub fn include(
        &mut self,
        from: &Statement,
        (directory, pattern): (&Path, &str),
        mut parse: impl FnMut(&mut Self, Text) -> Result<Vec<Statement>>,
    ) -> Result<Vec<Statement>> {
        let paths = match is_glob(pattern) {
            true => self.files.expand(directory, pattern),
            false => Ok(vec![directory.join(pattern)]),
        };
        let paths =
            paths.map_err(|error| from.error(format!("cannot expand {pattern}: {error}")))?;
        let mut statements = Vec::new();
        for path in paths {
            let canonical = self.files.canonical(&path);
            if self.open.contains(&canonical) || self.open.len() == DEEPEST {
                return Err(from.error(format!("{} includes itself", path.display())));
            }
            let text = self.text(&path).map_err(|error| from.error(error))?;
            self.open.push(canonical);
            statements.extend(parse(self, text)?);
            self.open.pop();
        }
        Ok(statements)
    }
}

/// Blocks are walked by recursion. `depth` counts the one that opens `at`.
pub fn refuse_deep_nesting(depth: usize, at: &Location) -> Result<()> {
    match depth {
        ..=DEEPEST => Ok(()),
        _ => Err(ConfigError::at(at, format!("blocks are over {DEEPEST} deep"))),
    }
}
