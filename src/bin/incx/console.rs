//! Writing to the terminal: results to standard output, errors and warnings to standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::ops::Range;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use arrow::array::RecordBatch;
use incx::{Error, Location, Position, Result, RowFormat, RowWriter};
use serde_json::json;

use crate::log::{self, Kind, SECRETS};

/// Prints a line about work in hand, which must go on even if nobody is listening.
pub fn say(line: impl Display) {
    tell(line, anstream::stdout());
}

/// Like [`say`], unless the command is to be quiet.
pub fn report(line: impl Display) {
    if !log::is_quiet() {
        say(line);
    }
}

/// Prints a line that is not part of the command's result.
pub fn aside(line: impl Display) {
    tell(line, anstream::stderr());
}

fn tell(line: impl Display, mut out: impl Write) {
    let line = line.to_string();
    if log::is_json() {
        let data = json!({ "msg": anstream::adapter::strip_str(&line).to_string() });
        log::event(log::NOTE, log::Level::Info, &line, data);
    } else if log::shows(log::Level::Error) {
        let _ = writeln!(out, "{}", SECRETS.hide(line));
    }
}

/// Prints the text that the command exists to produce.
pub fn answer(text: &str) -> Result<()> {
    written(io::stdout().write_all(text.as_bytes()), "standard output")
}

/// Writes rows that are for standard output.
pub fn write_rows(rows: RecordBatch, format: RowFormat, out: impl Write) -> Result<()> {
    let writer = RowWriter::new(format, rows.schema(), out);
    written(writer.and_then(|mut writer| writer.write(rows).and_then(|()| writer.finish())), "standard output")
}

/// The outcome of writing a result. A reader that has seen enough, such as `head`, is no failure.
pub fn written(outcome: io::Result<()>, place: impl Display) -> Result<()> {
    match outcome {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::storage(format!("cannot write to {place}: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn error(error: &Error) {
    if log::is_json() {
        let message = error.to_string();
        log::event(Kind("MainEncounteredError", "Z002"), log::Level::Error, &message, json!({ "exc": message }));
    } else {
        diagnose(Level::ERROR, error);
    }
}

pub fn warning(warning: &Error) {
    if log::is_json() {
        let (message, kind) = (warning.to_string(), warning.event().map_or(log::NOTE, |name| Kind(name, "")));
        log::event(kind, log::Level::Warn, &message, json!({ "msg": message }));
    } else if log::shows(log::Level::Warn) {
        diagnose(Level::WARNING, warning);
    }
}

fn diagnose(level: Level, error: &Error) {
    let mut group = Group::with_title(level.primary_title(error.message()));
    if let Some(Location { path, position, text }) = error.location() {
        let path = path.to_string_lossy();
        let source = text.as_deref().zip(*position).and_then(|(text, at)| Some((text, word_at(text, at)?)));
        group = match (position, source) {
            (_, Some((text, word))) => {
                group.element(Snippet::source(text).path(path).annotation(AnnotationKind::Primary.span(word)))
            }
            (Some(at), None) => group.element(Origin::path(path).line(at.line).char_column(at.column)),
            (None, None) => group.element(Origin::path(path)),
        };
    }
    let hint = error.hint().map(|hint| Level::HELP.with_name("hint").message(hint));
    aside(Renderer::styled().render(&[group.elements(hint)]));
}

/// The bytes of the word, or else the character, that starts at a position.
fn word_at(text: &str, at: Position) -> Option<Range<usize>> {
    let line_start: usize = text.split_inclusive('\n').take(at.line.checked_sub(1)?).map(str::len).sum();
    let line = text[line_start..].lines().next()?;
    let column = line.char_indices().nth(at.column.checked_sub(1)?).map_or(line.len(), |(offset, _)| offset);
    let rest = &line[column..];
    let word = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
    let start = line_start + column;
    Some(start..start + word.max(rest.chars().next().map_or(0, char::len_utf8)))
}
