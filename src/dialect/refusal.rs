//! The errors of planning, and their places in the SQL.

use std::fmt::Display;

use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::ast::Spanned;
use datafusion::sql::sqlparser::tokenizer::Span;

use crate::{Error, Position, Result};

/// Refuses SQL that the dialect may have, but whose answer incx cannot give.
pub(super) fn unsupported(what: impl Display) -> Error {
    Error::query(format!("incx does not support {what}"))
}

pub(super) fn refuse_if(is_present: bool, what: impl Display) -> Result<()> {
    if is_present { Err(unsupported(what)) } else { Ok(()) }
}

/// Refuses the first clause that is present.
pub(super) fn refuse_present(clauses: &[(bool, &str)]) -> Result<()> {
    clauses.iter().try_for_each(|&(is_present, what)| refuse_if(is_present, what))
}

/// The start of some SQL, in backticks, for a message.
pub(super) fn excerpt(sql: impl Display) -> String {
    let sql = sql.to_string();
    match sql.char_indices().nth(60) {
        Some((end, _)) => format!("`{}...`", &sql[..end]),
        None => format!("`{sql}`"),
    }
}

/// DataFusion's reason for not building a plan node, without its prefixes.
pub(super) fn rejected(error: DataFusionError) -> Error {
    Error::query(error.find_root().message().lines().next().unwrap_or_default())
}

pub(super) fn position(span: Span) -> Option<Position> {
    (span.start.line > 0).then_some(Position { line: span.start.line as usize, column: span.start.column as usize })
}

/// Points an error at `node`, unless it already points at something inside it.
pub(super) fn locate(error: Error, node: &impl Spanned) -> Error {
    match error.sql_position() {
        Some(_) => error,
        None => error.at_sql(position(node.span())),
    }
}
