//! keepalived's files as statements, with includes and `$NAME=` definitions in place.

use std::{path::Path, time::Duration};

use rustc_hash::FxHashMap;

use crate::{
    config::ConfigError,
    import::{
        Result,
        statement::{Reader, Statement, Text, refuse_deep_nesting},
    },
};

/// Of a line with its definitions in place, each of which may be used in the next.
const LONGEST_LINE: usize = 4096;

pub fn read(path: &Path, reader: &mut Reader) -> Result<Vec<Statement>> {
    let text = reader.text(path)?;
    Parser::default().file(reader, text)
}

#[derive(Default)]
struct Parser {
    definitions: FxHashMap<String, String>,
}

impl Parser {
    fn file(&mut self, reader: &mut Reader, text: Text) -> Result<Vec<Statement>> {
        // The statements so far of the file, and of each block that is open.
        let (mut outer, mut inner) = (Vec::<Vec<Statement>>::new(), Vec::new());
        for (at, line) in text.lines() {
            if let Some((name, value)) = definition(line) {
                self.definitions.insert(name.into(), self.substituted(value));
                continue;
            }
            let mut words = Vec::new();
            for token in tokens(&self.substituted(line)).into_iter().chain([Token::End]) {
                if let Token::Word(word) = token {
                    words.push(word);
                    continue;
                }
                let statement = Statement {
                    words: std::mem::take(&mut words),
                    at: at.clone(),
                    block: Vec::new(),
                };
                match statement.words()[..] {
                    [] => {}
                    [name, pattern] if name.starts_with("include") => {
                        let place = (text.path.parent().unwrap_or(Path::new("")), pattern);
                        inner.extend(
                            reader.include(&statement, place, |reader, text| {
                                self.file(reader, text)
                            })?,
                        );
                    }
                    _ => inner.push(statement),
                }
                match token {
                    // It may stand on a line of its own.
                    Token::Open if !inner.is_empty() => {
                        outer.push(std::mem::take(&mut inner));
                        refuse_deep_nesting(outer.len(), &at)?;
                    }
                    Token::Close if let Some(mut around) = outer.pop() => {
                        around.last_mut().expect("it opened the block").block = inner;
                        inner = around;
                    }
                    Token::Open | Token::Close => {
                        return Err(ConfigError::at(
                            &at,
                            "this brace belongs to nothing; remove it",
                        ));
                    }
                    _ => {}
                }
            }
        }
        match outer.last().and_then(|around| around.last()) {
            Some(open) => Err(open.error("this block is never closed; add a }")),
            None => Ok(inner),
        }
    }

    fn substituted(&self, line: &str) -> String {
        let mut pieces = line.split('$');
        let mut line = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (name, rest) = match piece.strip_prefix('{') {
                Some(braced) => braced.split_once('}').unwrap_or_default(),
                None => piece.split_at(piece.find(|c| !is_name(c)).unwrap_or(piece.len())),
            };
            match self.definitions.get(name).filter(|_| line.len() < LONGEST_LINE) {
                Some(value) => line.extend([value, rest]),
                None => line.extend(["$", piece]),
            }
        }
        line
    }
}

fn definition(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.trim().strip_prefix('$')?.split_once('=')?;
    name.trim_end().chars().all(is_name).then_some((name.trim_end(), value.trim()))
}

fn is_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

enum Token {
    Word(String),
    Open,
    Close,
    End,
}

fn tokens(line: &str) -> Vec<Token> {
    let (mut tokens, mut rest) = (Vec::new(), line.trim_start());
    while let Some(first) = rest.chars().next().filter(|c| !matches!(c, '#' | '!')) {
        let is_end = |c: char| c.is_whitespace() || "\"#!{}".contains(c);
        let (token, after) = match first {
            '{' => (Token::Open, &rest[1..]),
            '}' => (Token::Close, &rest[1..]),
            '"' => {
                let (word, after) = rest[1..].split_once('"').unwrap_or((&rest[1..], ""));
                (Token::Word(word.into()), after)
            }
            _ => {
                let (word, after) = rest.split_at(rest.find(is_end).unwrap_or(rest.len()));
                (Token::Word(word.into()), after)
            }
        };
        tokens.push(token);
        rest = after.trim_start();
    }
    tokens
}

pub fn seconds(statement: &Statement, text: &str) -> Result<Duration> {
    Duration::try_from_secs_f64(statement.number(text)?)
        .map_err(|_| statement.error(format!("{text:?} is not a time; correct it")))
}
