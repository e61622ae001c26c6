//! Whether a value parses, and if not, where it stops.

use std::collections::HashSet;
use std::fmt;

use granit_parser::{Event, Parser};
use serde::de::IgnoredAny;

use crate::content::cex::Config;
use crate::content::document::{decode, explain_json};
use crate::content::nanny::Formulas;
use crate::content::text::quoted;

const LONGEST_CAUSE: usize = 300;

#[derive(Clone, Copy)]
pub enum Format {
    Json,
    Yaml,
    Toml,
    Cex,
    Nanny,
}

pub struct Flaw {
    /// Both are counted from 1.
    line: usize,
    column: usize,
    cause: String,
}

impl Flaw {
    fn at(text: &str, offset: usize, cause: impl ToString) -> Self {
        let before = &text[..text.floor_char_boundary(offset)];
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        Self { line: before.matches('\n').count() + 1, column, cause: cause.to_string() }
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let cause = self.cause[..self.cause.floor_char_boundary(LONGEST_CAUSE)].replace(char::is_control, " ");
        write!(f, "line {}, column {}: {}", self.line, self.column, cause.trim())
    }
}

impl Format {
    pub fn named(word: &str) -> Option<Self> {
        let all = [Self::Json, Self::Yaml, Self::Toml, Self::Cex, Self::Nanny];
        all.into_iter().find(|format| format.word().eq_ignore_ascii_case(word))
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::Yaml => "yaml",
            Self::Toml => "toml",
            Self::Cex => "cex",
            Self::Nanny => "nanny",
        }
    }

    pub fn check(self, bytes: &[u8]) -> Result<(), Flaw> {
        let text = || decode(bytes).map_err(|cause| Flaw::at("", 0, cause));
        match self {
            Self::Json => json(&text()?),
            Self::Yaml => yaml(&text()?),
            Self::Toml => toml(&text()?),
            Self::Cex => cex(bytes),
            Self::Nanny => nanny(&text()?, bytes),
        }
    }
}

fn json(text: &str) -> Result<(), Flaw> {
    serde_json::from_str::<IgnoredAny>(text).map(drop).map_err(|error| {
        let (offset, cause) = explain_json(text, &error);
        Flaw::at(text, offset, cause)
    })
}

/// Aliases are not expanded, and tags are not looked at. A repeated key is an error, as it is to most programs.
fn yaml(text: &str) -> Result<(), Flaw> {
    /// The keys so far, and whether the next node is a key. A list has `None`.
    type Open = Option<(HashSet<String>, bool)>;
    let (mut parser, mut open) = (Parser::new_from_str(text), Vec::<Open>::new());
    while let Some(next) = parser.next_event() {
        let (event, span) = next.map_err(|error| Flaw {
            line: error.marker().line(),
            column: error.marker().col() + 1,
            cause: error.info().to_string(),
        })?;
        let is_node =
            matches!(event, Event::Scalar(..) | Event::Alias(_) | Event::MappingStart(..) | Event::SequenceStart(..));
        if is_node && let Some(Some((keys, is_key))) = open.last_mut() {
            if let Some((name, _)) = event.scalar().filter(|(name, _)| *is_key && *name != "<<") {
                let is_new = keys.insert(name.into());
                if !is_new {
                    let offset = span.byte_range().unwrap_or_default().start;
                    return Err(Flaw::at(text, offset, format!("the key {} is there twice; remove one", quoted(name))));
                }
            }
            *is_key = !*is_key;
        }
        match event {
            Event::MappingStart(..) => open.push(Some((HashSet::new(), true))),
            Event::SequenceStart(..) => open.push(None),
            Event::MappingEnd | Event::SequenceEnd => drop(open.pop()),
            Event::StreamEnd => break,
            _ => {}
        }
    }
    Ok(())
}

fn toml(text: &str) -> Result<(), Flaw> {
    toml::de::DeTable::parse(text)
        .map(drop)
        .map_err(|error| Flaw::at(text, error.span().unwrap_or_default().start, error.message()))
}

fn cex(bytes: &[u8]) -> Result<(), Flaw> {
    let first_error = Config::parse(bytes).1.into_iter().find(|problem| problem.is_error());
    first_error
        .map_or(Ok(()), |problem| Err(Flaw { line: problem.line, column: problem.column, cause: problem.message }))
}

fn nanny(text: &str, bytes: &[u8]) -> Result<(), Flaw> {
    let Err(cause) = Formulas::default().overridden_by(bytes, |_| ()) else { return Ok(()) };
    yaml(text)?;
    // An error in a field begins with that field's name.
    let field =
        cause.split_once(": ").and_then(|(field, _)| text.to_ascii_lowercase().find(&field.to_ascii_lowercase()));
    Err(Flaw::at(text, field.unwrap_or(0), cause))
}
