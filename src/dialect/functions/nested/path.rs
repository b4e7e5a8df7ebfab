//! DuckDB's functions that take a file's path apart, or put one together.

use arrow::datatypes::DataType::Boolean;

use super::As::Text;
use super::{each_row, of_values};
use crate::Error;
use crate::dialect::functions::{Binding, DUCKDB, MANY};
use crate::dialect::kernels::per_row::{Cell, NullableRow};
use crate::dialect::meaning::Typed;
use crate::dialect::types::{TEXT, list_of};

pub(super) const BINDINGS: &[Binding] = &[
    (DUCKDB, "parse_path", 1..=2, |c| {
        each_row(&c, &[Text], list_of(TEXT), |row| {
            let (path, separators) = path(row)?;
            let root = path.starts_with(separators).then(|| &path[..1]);
            Cell::several(
                root.into_iter().chain(path.split(separators).filter(|part| !part.is_empty())).map(Cell::text),
            )
        })
    }),
    (DUCKDB, "parse_dirname", 1..=2, |c| {
        each_row(&c, &[Text], TEXT, |row| {
            let (path, separators) = path(row)?;
            Cell::text(&path[..path.find(separators).map_or(0, |end| end.max(1))])
        })
    }),
    (DUCKDB, "parse_dirpath", 1..=2, |c| {
        each_row(&c, &[Text], TEXT, |row| {
            let (path, separators) = path(row)?;
            Cell::text(&path[..path.rfind(separators).map_or(0, |end| if path.len() == 1 { 1 } else { end })])
        })
    }),
    (DUCKDB, "parse_filename", 1..=3, |c| {
        let (separator, drops_extension) = match c.arg(1).data_type {
            TEXT if !c.has(2) => (c.text(1)?, Typed::literal(false)),
            _ => (c.text(2)?, c.cast(1, &Boolean)?),
        };
        Ok(of_values(&c, vec![c.text(0)?, separator, drops_extension], TEXT, |row| {
            let (path, separators) = path(row)?;
            let name = path.rsplit(separators).next()?;
            Cell::text(name.rsplit_once('.').filter(|_| row.boolean(2) == Some(true)).map_or(name, |(stem, _)| stem))
        }))
    }),
    (DUCKDB, "path_join", 1..=MANY, |c| each_row(&c, &[Text], TEXT, join)),
];

/// What makes a path absolute, such as `/` or `s3://bucket/`, and the rest.
fn split_root(path: &str) -> (&str, &str) {
    let start = match path.split_once("://") {
        Some((scheme, _)) if !scheme.contains('/') => scheme.len() + "://".len(),
        _ if path.starts_with('/') || path.starts_with("file:/") => 0,
        _ => return ("", path),
    };
    path.split_at(path[start..].find('/').map_or(path.len(), |slash| start + slash + 1))
}

/// Joins the parts of a path, and drops `.`, empty parts, and each `..` that can be resolved.
fn join<'a>(row: &NullableRow<'a>) -> Option<Cell<'a>> {
    let paths = (0..row.width()).map(|arg| row.text(arg).map(split_root)).collect::<Option<Vec<_>>>()?;
    if let Some((root, rest)) = paths[1..].iter().find(|(root, _)| !root.is_empty()) {
        return Cell::fail(Error::data(format!("only the first path can be absolute, not '{root}{rest}'")));
    }
    let (root, mut parts) = (paths[0].0, Vec::new());
    for part in paths.iter().flat_map(|(_, rest)| rest.split('/')).filter(|part| !matches!(*part, "" | ".")) {
        if part != ".." || (parts.pop_if(|last| *last != "..").is_none() && root.is_empty()) {
            parts.push(part);
        }
    }
    match root {
        "" if parts.is_empty() => Cell::text("."),
        "" => Cell::text(parts.join("/")),
        _ => Cell::text(format!("{}/{}", root.strip_suffix('/').unwrap_or(root), parts.join("/"))),
    }
}

/// The path, and the separators that the second argument names.
fn path<'a>(row: &NullableRow<'a>) -> Option<(&'a str, &'static [char])> {
    let separators: &[char] = match row.text(1) {
        Some("forward_slash" | "system") => &['/'],
        Some("backslash") => &['\\'],
        _ => &['/', '\\'],
    };
    Some((row.text(0)?, separators))
}
