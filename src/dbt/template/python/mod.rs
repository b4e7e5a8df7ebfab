//! Python's values, operators and methods, and Jinja's filters and tests. Nothing here knows of dbt.

mod arguments;
mod collections;
pub(super) mod datetime;
mod decimal;
mod filters;
mod format;
pub(super) mod iterators;
pub(super) mod json;
mod methods;
pub(super) mod operators;
mod print;
pub(super) mod regex;
mod sequence_filters;
mod strftime;
mod strings;

pub(super) use arguments::{Arguments, Given};
pub(crate) use collections::set_entry;
pub(super) use collections::{Dict, Sequence, Shape, entries, items, mutable};
pub(super) use decimal::Decimal;
pub(super) use filters::{filter, test};
pub(super) use methods::{has_method, method};
pub(super) use print::{text, type_name};

use crate::Error;

/// One of minijinja's errors as ours.
fn from_library(error: minijinja::Error) -> Error {
    Error::query(error.detail().map_or_else(|| error.kind().to_string(), str::to_owned))
}
