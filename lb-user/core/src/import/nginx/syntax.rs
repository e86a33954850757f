//! nginx's files as statements, with includes in place. An `include` stays only if it cannot be
//! read, and has then been noted.

use std::{path::Path, time::Duration};

use nginx_lint_parser::{
    ast::Directive, error::ParseError, lexer_rowan::tokenize, syntax_kind::SyntaxKind,
};

use crate::{
    config::ConfigError,
    import::{
        Result,
        notes::Notes,
        statement::{Reader, Statement, Text, refuse_deep_nesting},
    },
};

pub fn read(path: &Path, reader: &mut Reader, notes: &mut Notes) -> Result<Vec<Statement>> {
    let text = reader.text(path)?;
    // Includes start at the main file's directory, wherever they stand.
    Parser { directory: path.parent().unwrap_or(Path::new("")), notes }.file(reader, text)
}

struct Parser<'a> {
    directory: &'a Path,
    notes: &'a mut Notes,
}

impl Parser<'_> {
    fn file(&mut self, reader: &mut Reader, text: Text) -> Result<Vec<Statement>> {
        check_depth(&text)?;
        let parsed = nginx_lint_parser::parse_string(&text.text).map_err(|error| {
            let at = text.at(error.position().map_or(1, |position| position.line));
            let why = match error {
                // The parser puts its whole message there.
                ParseError::UnexpectedToken { found, .. } => found,
                other => other.to_string(),
            };
            ConfigError::at(&at, format!("is not nginx's syntax: {why}; try `nginx -t`"))
        })?;
        self.block(reader, &text, &mut parsed.directives())
    }

    fn block(
        &mut self,
        reader: &mut Reader,
        text: &Text,
        directives: &mut dyn Iterator<Item = &Directive>,
    ) -> Result<Vec<Statement>> {
        let mut statements = Vec::new();
        for directive in directives {
            let at = text.at(directive.name_span.start.line);
            let mut statement = Statement { words: words(directive), at, block: Vec::new() };
            if let ["include", pattern] = statement.words()[..] {
                let place = (self.directory, pattern);
                if reader.can_open(place) {
                    let parse = |reader: &mut Reader, text| self.file(reader, text);
                    statements.extend(reader.include(&statement, place, parse)?);
                    continue;
                }
                // A copied file often lacks its neighbours.
                self.notes
                    .add(&statement.at, format!("{pattern} cannot be read, so it is left out"));
            }
            if let Some(block) = &directive.block {
                statement.block = self.block(reader, text, &mut block.directives())?;
            }
            statements.push(statement);
        }
        Ok(statements)
    }
}

/// Before the parser, and by its own tokens, so that a brace in a comment or a quote is none.
fn check_depth(text: &Text) -> Result<()> {
    let (mut depth, mut line) = (0_usize, 1);
    for (kind, token) in tokenize(&text.text) {
        line += token.matches('\n').count();
        depth = depth.saturating_sub((kind == SyntaxKind::R_BRACE).into());
        if kind == SyntaxKind::L_BRACE {
            depth += 1;
            refuse_deep_nesting(depth, &text.at(line))?;
        }
    }
    Ok(())
}

/// The parser parts a word at each variable, and nginx only at spaces.
fn words(directive: &Directive) -> Vec<String> {
    let (mut words, mut end) = (vec![directive.name.clone()], directive.name_span.end.offset);
    for argument in &directive.args {
        let text = if argument.is_quoted() { argument.as_str() } else { &argument.raw };
        match words.last_mut() {
            Some(last) if argument.span.start.offset == end => last.push_str(text),
            _ => words.push(text.to_owned()),
        }
        end = argument.span.end.offset;
    }
    words
}

/// A number without a unit is in seconds.
pub fn time(statement: &Statement, text: &str) -> Result<Duration> {
    statement.time(text, "s")
}
