//! One file's text, its line numbers and its TOML syntax.

use std::{
    cell::RefCell,
    path::{Path, PathBuf},
    sync::Arc,
};

use toml::de::DeTable;

use crate::config::{ConfigError, Files, Location, Result, error::excerpt};

pub(crate) struct Document<'f> {
    /// For the files that its values name.
    pub files: &'f dyn Files,
    /// The passwords and certificates among those.
    pub named: RefCell<Vec<PathBuf>>,
    pub path: Arc<Path>,
    text: String,
    line_starts: Vec<usize>,
}

impl<'f> Document<'f> {
    pub fn new(path: &Path, bytes: &[u8], files: &'f dyn Files) -> Self {
        let text = encoding_rs::UTF_8.decode(bytes).0.into_owned();
        let after_breaks = text.match_indices('\n').map(|(offset, _)| offset + 1);
        let line_starts = std::iter::once(0).chain(after_breaks).collect();
        Self { files, named: RefCell::default(), path: path.into(), text, line_starts }
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Where the relative paths in this file start.
    pub fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    pub fn location(&self, offset: usize) -> Location {
        let line = self.line_starts.partition_point(|&start| start <= offset);
        Location { file: self.path.clone(), line: line as u32 }
    }

    pub fn parse(&self) -> Result<DeTable<'_>> {
        DeTable::parse(&self.text).map(|root| root.into_inner()).map_err(|e| self.syntax_error(&e))
    }

    fn syntax_error(&self, error: &toml::de::Error) -> ConfigError {
        // An error at the very end belongs to the last line that has text.
        let last_offset = self.text.trim_end().len().saturating_sub(1);
        let location = self.location(error.span().map_or(0, |span| span.start).min(last_offset));
        let (before, rest) = self.text.split_at(self.line_starts[location.line as usize - 1]);
        let whole_line = rest.lines().next().unwrap_or_default();
        let line = whole_line.trim();
        let problem = error.message();

        let remedy = if problem.contains("duplicate key") {
            if let Some((name, first)) = self.earlier_service(before, line) {
                return service_defined_twice(&name, &first, &location);
            }
            "write each key once, with a [list] for several values"
        } else if line.contains(['“', '”', '‘', '’']) {
            "replace the curly quotes with straight ones"
        } else if line.contains('\r') {
            "save the file with LF or CRLF line ends"
        } else if whole_line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
            "replace the no-break or other special spaces with plain ones"
        } else {
            "write key = value, with text in \"quotes\" and commas between the items of a [list]"
        };
        let message = format!("`{}` is not valid TOML: {problem}; {remedy}", excerpt(line));
        ConfigError::at(&location, message)
    }

    /// The parser reports only the second of two equal `[service.NAME]` headers.
    fn earlier_service(&self, before: &str, header: &str) -> Option<(String, Location)> {
        let header = DeTable::parse(header).ok()?.into_inner();
        let (name, body) = header.get("service")?.get_ref().as_table()?.iter().next()?;
        body.get_ref().as_table().filter(|body| body.is_empty())?;
        let before = DeTable::parse(before).ok()?.into_inner();
        let first = before.get("service")?.get_ref().get(name.get_ref().as_ref())?;
        Some((name.get_ref().to_string(), self.location(first.span().start)))
    }
}

pub(crate) fn service_defined_twice(name: &str, first: &Location, again: &Location) -> ConfigError {
    let message = format!("service {name:?} is already defined at {first}; rename or remove one");
    ConfigError::at(again, message)
}
