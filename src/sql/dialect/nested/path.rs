//! DuckDB's functions that take a file's path apart.

use arrow::datatypes::DataType::Boolean;

use super::As::Text;
use super::{each_row, of_values};
use crate::sql::dialect::containers::each_row::{Cell, Row};
use crate::sql::dialect::functions::{Binding, DUCKDB};
use crate::sql::dialect::meaning::Typed;
use crate::sql::dialect::types::{TEXT, list_of};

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
];

/// The path, and the separators that the second argument names.
fn path<'a>(row: &Row<'a>) -> Option<(&'a str, &'static [char])> {
    let separators: &[char] = match row.text(1) {
        Some("forward_slash" | "system") => &['/'],
        Some("backslash") => &['\\'],
        _ => &['/', '\\'],
    };
    Some((row.text(0)?, separators))
}
