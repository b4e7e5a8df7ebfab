//! Errors on their way into and out of minijinja.

use std::iter::successors;

use minijinja::ErrorKind as JinjaKind;

use super::context::FUNCTIONS;
use super::macros::Returned;
use super::session::TEMPLATE_NAME;
use super::{Macros, Place};
use crate::{Error, ErrorKind};

const MUTATORS: [&str; 9] = ["append", "extend", "update", "pop", "setdefault", "insert", "remove", "sort", "clear"];

/// Finds the place of an error in the template being rendered.
pub(super) type Placer<'a> = &'a dyn Fn(&minijinja::Error) -> Place;

/// Carries one of our errors through a render.
pub(super) fn raise(error: Error) -> minijinja::Error {
    minijinja::Error::from(JinjaKind::InvalidOperation).with_source(error)
}

/// The refusal of something that dbt's Jinja has.
pub(super) fn unsupported(name: &str) -> Error {
    Error::query(format!("incx does not support `{name}` in Jinja yet"))
}

/// Turns a failed render into an error at the innermost place in the user's files.
///
/// The kind is `Project` for what stops dbt from parsing a project. The rest may be valid Jinja that incx cannot run,
/// and concerns only the node.
pub(super) fn explain(error: &minijinja::Error, macros: &Macros, place: Placer) -> Error {
    let chain: Vec<_> = successors(Some(error as &dyn std::error::Error), |error| error.source()).collect();
    let frames: Vec<&minijinja::Error> = chain.iter().filter_map(|link| link.downcast_ref()).collect();
    let mut places = frames.iter().rev().filter_map(|frame| match frame.name()? {
        TEMPLATE_NAME => Some(place(frame)),
        id => macros.place(id, frame),
    });
    let at = places.next().unwrap_or_else(|| place(error));
    let innermost = frames.last().copied().unwrap_or(error);
    let cause = if let Some(ours) = chain.iter().find_map(|link| link.downcast_ref::<Error>()) {
        ours.clone()
    } else if let Some(returned) = chain.iter().find_map(|link| link.downcast_ref::<Returned>()) {
        Error::query(returned.to_string())
    } else {
        // Jinja allows any expression after `do`, and minijinja only a call.
        let own_syntax = error.kind() == JinjaKind::SyntaxError
            && !error.detail().is_some_and(|detail| detail.contains("expected call expression"));
        describe(innermost, if own_syntax { ErrorKind::Project } else { ErrorKind::Query }, &at, macros)
    };
    // An error that has its own place, such as a source's, keeps it.
    let is_placed = cause.location().is_some_and(|location| !location.path.as_os_str().is_empty());
    if is_placed { cause } else { cause.at(at.location()) }
}

fn describe(error: &minijinja::Error, kind: ErrorKind, at: &Place, macros: &Macros) -> Error {
    let detail = error.detail().unwrap_or_default();
    let calls_nothing = error.kind() == JinjaKind::UnknownFunction
        || detail.starts_with("undefined has no method")
        || detail.contains("undefined is not callable");
    if let Some(name) = dotted_name(at).filter(|_| calls_nothing) {
        return Error::new(kind, format!("`{name}` is not defined"))
            .with_hint("incx runs the macros in the project's own macro folders, but not yet those of packages")
            .with_suggestion(name, macros.names().chain(FUNCTIONS));
    }
    let message = if detail.is_empty() { error.kind().to_string() } else { format!("{}: {detail}", error.kind()) };
    let described = Error::new(kind, format!("Jinja {message}"));
    if error.kind() == JinjaKind::UnknownMethod && MUTATORS.iter().any(|method| detail.ends_with(method)) {
        described.with_hint("incx cannot change a list or a dict in place yet: build a new one in a `namespace()`")
    } else if detail.contains("recursion limit") {
        described.with_hint("look for a macro that calls itself without end")
    } else {
        described
    }
}

/// The `a.b` that is written at a place.
fn dotted_name(at: &Place) -> Option<&str> {
    let is_part = |c: char| c.is_alphanumeric() || matches!(c, '_' | '.');
    let (before, after) = at.file.text.split_at_checked(at.offset?)?;
    let start = before.trim_end_matches(is_part).len();
    let end = at.file.text.len() - after.trim_start_matches(is_part).len();
    let is_call = at.file.text[end..].trim_start().starts_with('(');
    (start < end && is_call && !at.file.holds_secrets).then(|| &at.file.text[start..end])
}

/// The same error, for someone else to act on.
pub(crate) fn with_kind(error: &Error, kind: ErrorKind) -> Error {
    let mut changed = Error::new(kind, error.message());
    if let Some(hint) = error.hint() {
        changed = changed.with_hint(hint);
    }
    match error.location() {
        Some(location) => changed.at(location.clone()),
        None => changed,
    }
}
