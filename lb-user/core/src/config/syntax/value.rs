//! A TOML value that knows its key and its place, and so can explain what is wrong with it.

use std::{fmt::Display, ops::RangeInclusive, path::Path, slice, time::Duration};

use humantime::format_duration;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{
    Table,
    document::Document,
    files::Author,
    vocabulary::{alternatives, nearest},
};
use crate::config::{At, ConfigError, Location, Result, error::excerpt, limits, parse_duration};

#[derive(Clone, Copy)]
pub(crate) struct Value<'a> {
    document: &'a Document<'a>,
    label: &'static str,
    node: &'a Spanned<DeValue<'a>>,
}

impl<'a> Value<'a> {
    pub fn new(document: &'a Document, label: &'static str, node: &'a Spanned<DeValue>) -> Self {
        Self { document, label, node }
    }

    /// Changes what messages call this value.
    pub fn labelled(self, label: &'static str) -> Self {
        Self { label, ..self }
    }

    pub fn location(self) -> Location {
        self.document.location(self.node.span().start)
    }

    pub fn directory(self) -> &'a Path {
        self.document.directory()
    }

    pub fn document(self) -> &'a Document<'a> {
        self.document
    }

    /// Whether it is among the services of a cluster.
    pub fn is_shared(self) -> bool {
        self.document.files.author() != Author::Host
    }

    pub fn locate<T>(self, value: T) -> At<T> {
        At { value, location: self.location() }
    }

    /// `predicate` continues a sentence that begins with the key and the value.
    pub fn error(self, predicate: impl Display) -> ConfigError {
        let shown = match self.node.get_ref() {
            DeValue::String(text) => format!("{:?}", excerpt(text)),
            DeValue::Integer(number) => excerpt(&number.to_string()),
            DeValue::Float(number) => excerpt(number.as_str()),
            DeValue::Boolean(flag) => flag.to_string(),
            DeValue::Datetime(time) => time.to_string(),
            DeValue::Array(items) if items.is_empty() => "[]".to_owned(),
            DeValue::Array(_) => "[...]".to_owned(),
            DeValue::Table(_) => "{...}".to_owned(),
        };
        ConfigError::at(&self.location(), format!("{} {shown} {predicate}", self.label))
    }

    pub fn wrong_type(self, expected: impl Display) -> ConfigError {
        let found = match self.node.get_ref() {
            DeValue::String(_) => "text",
            DeValue::Integer(_) | DeValue::Float(_) => "a number",
            DeValue::Boolean(_) => "a boolean",
            DeValue::Datetime(_) => "a date or time",
            DeValue::Array(_) => "a list",
            DeValue::Table(_) => "a table",
        };
        self.error(format!("cannot be {found}; write {expected}"))
    }

    /// The items of a list, or this value alone.
    pub fn items(self) -> impl ExactSizeIterator<Item = Self> {
        let nodes = match self.node.get_ref() {
            DeValue::Array(items) => &items[..],
            _ => slice::from_ref(self.node),
        };
        nodes.iter().map(move |node| Self { node, ..self })
    }

    pub fn nonempty_items(self, remedy: &str) -> Result<impl ExactSizeIterator<Item = Self>> {
        match self.items() {
            items if items.len() == 0 => Err(self.error(format!("is empty; {remedy}"))),
            items => Ok(items),
        }
    }

    pub fn as_table(self) -> Option<Table<'a>> {
        self.node.get_ref().as_table().map(|entries| self.stand_in_table(entries))
    }

    /// A table at this value's place, for a value that is shorthand for one.
    pub fn stand_in_table(self, entries: &'a DeTable) -> Table<'a> {
        Table::new(self.document, entries, self.node.span().start)
    }

    pub fn as_str(self) -> Option<&'a str> {
        self.node.get_ref().as_str()
    }

    /// With its surrounding spaces.
    pub fn exact_text(self, expected: &str) -> Result<&'a str> {
        let text = self.as_str().ok_or_else(|| self.wrong_type(expected))?;
        if text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(self.error(NOT_UTF_8));
        }
        Ok(text)
    }

    pub fn nonempty_text(self, expected: &str) -> Result<&'a str> {
        match self.exact_text(expected)?.trim() {
            "" => Err(self.error(format!("is empty; write {expected}"))),
            text => Ok(text),
        }
    }

    /// Digits in quotes count too.
    pub fn integer<T>(self, range: RangeInclusive<T>) -> Result<T>
    where
        T: TryFrom<i128> + PartialOrd + Display,
    {
        let remedy = || format!("write a whole number from {} to {}", range.start(), range.end());
        let number = match self.node.get_ref() {
            DeValue::Integer(number) => i128::from_str_radix(number.as_str(), number.radix()).ok(),
            DeValue::String(text) => text.trim().parse().ok(),
            _ => None,
        };
        let number = number.ok_or_else(|| self.error(format!("is not valid; {}", remedy())))?;
        T::try_from(number)
            .ok()
            .filter(|number| range.contains(number))
            .ok_or_else(|| self.error(format!("is outside the limits; {}", remedy())))
    }

    /// Either word in quotes counts too.
    pub fn boolean(self) -> Result<bool> {
        let quoted = [true, false].into_iter().find(|flag| self.is_keyword(&flag.to_string()));
        let flag = self.node.get_ref().as_bool().or(quoted);
        flag.ok_or_else(|| self.error("is not valid; write true or false"))
    }

    pub fn duration(self, range: RangeInclusive<Duration>) -> Result<Duration> {
        let text = self.exact_text("a duration in quotes with its unit, such as \"30s\"")?;
        let duration = parse_duration(text).map_err(|error| self.error(error))?;
        if !range.contains(&duration) {
            let (least, days) = (format_duration(*range.start()), range.end().as_secs() / 86_400);
            let remedy = format!("write a duration from \"{least}\" to \"{days}d\"");
            return Err(self.error(format!("is outside the limits; {remedy}")));
        }
        Ok(duration)
    }

    pub fn is_keyword(self, word: &str) -> bool {
        self.as_str().is_some_and(|text| text.trim().eq_ignore_ascii_case(word))
    }

    pub fn keyword<T: Copy>(self, choices: &[(&str, T)]) -> Result<T> {
        if let Some(&(_, choice)) = choices.iter().find(|(word, _)| self.is_keyword(word)) {
            return Ok(choice);
        }
        let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
        let expected = alternatives(&words);
        let text = self.exact_text(&expected)?;
        Err(self.error(if let Some(word) = nearest(text, &words) {
            format!("is unknown; did you mean {word:?}?")
        } else {
            format!("is unknown; write {expected}")
        }))
    }
}

const NOT_UTF_8: &str = "has bytes that are not UTF-8; save the file as UTF-8";

/// The name of a service or backend, or what is wrong with it.
pub(crate) fn checked_name(text: &str) -> Result<&str, String> {
    let name = text.trim();
    if name.is_empty() {
        Err("is empty; write a name such as \"web-1\"".to_owned())
    } else if name.len() > limits::NAME_BYTES {
        Err(format!("is over the limit of {} bytes; shorten it", limits::NAME_BYTES))
    } else if name.contains(char::is_control) {
        Err("has a control character; remove it".to_owned())
    } else if name.contains(char::REPLACEMENT_CHARACTER) {
        Err(NOT_UTF_8.to_owned())
    } else {
        Ok(name)
    }
}
