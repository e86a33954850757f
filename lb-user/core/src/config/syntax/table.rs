//! A TOML table whose keys are held to a vocabulary.

use toml::de::DeTable;

use super::{Value, document::Document, vocabulary::Keys};
use crate::config::{ConfigError, Location, Result, error::excerpt};

#[derive(Clone, Copy)]
pub(crate) struct Table<'a> {
    document: &'a Document<'a>,
    entries: &'a DeTable<'a>,
    offset: usize,
}

impl<'a> Table<'a> {
    pub fn new(document: &'a Document, entries: &'a DeTable, offset: usize) -> Self {
        Self { document, entries, offset }
    }

    pub fn location(self) -> Location {
        self.document.location(self.offset)
    }

    /// Refuses the first key in the file that is not one of `keys`.
    pub fn allow_only(self, keys: &Keys) -> Result<()> {
        let strays = self.entries.keys().filter(|key| !keys.known.contains(&&**key.get_ref()));
        let Some(key) = strays.min_by_key(|key| key.span().start) else { return Ok(()) };
        let message = format!("key {:?} {}", excerpt(key.get_ref()), keys.refusal(key.get_ref()));
        Err(ConfigError::at(&self.document.location(key.span().start), message))
    }

    pub fn get(self, key: &'static str) -> Option<Value<'a>> {
        self.entries.get(key).map(|node| Value::new(self.document, key, node))
    }

    pub fn get_or<T>(
        self,
        key: &'static str,
        default: T,
        read: impl FnOnce(Value<'a>) -> Result<T>,
    ) -> Result<T> {
        self.get(key).map_or(Ok(default), read)
    }

    pub fn require(self, key: &'static str, owner: &str, example: &str) -> Result<Value<'a>> {
        self.get(key).ok_or_else(|| {
            ConfigError::at(
                &self.location(),
                format!("{owner} has no {key}; add {key} = {example}"),
            )
        })
    }

    /// For a table whose keys are names, in file order.
    pub fn named_entries(self, label: &'static str) -> Vec<(&'a str, Value<'a>)> {
        let mut entries: Vec<_> = self.entries.iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);
        entries
            .into_iter()
            .map(|(key, node)| (key.get_ref().as_ref(), Value::new(self.document, label, node)))
            .collect()
    }
}
