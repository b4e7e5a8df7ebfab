//! The casts that a dialect makes when it stores a value in a column.

use std::sync::Arc;

use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Projection};

use crate::dialect::binder::declared::declared_type;
use crate::dialect::declared::recorded_name;
use crate::dialect::meaning::Typed;
use crate::dialect::meaning::time::in_zone;
use crate::dialect::refusal::rejected;
use crate::{Result, Scope};
use incx_storage::format::{Column, ColumnType};
use incx_storage::time::has_nanos;

/// Casts each of a plan's columns for the table's column beside it, if there is one.
pub(crate) fn cast_columns(
    plan: LogicalPlan,
    to: &[Option<&Column>],
    &Scope { dialect, time_zone, .. }: &Scope,
) -> Result<LogicalPlan> {
    let mut exprs = Vec::new();
    for (at, ((qualifier, field), column)) in plan.schema().iter().zip(to).enumerate() {
        let mut value = Typed::new(Expr::Column((qualifier, field).into()), field.data_type().clone());
        // Nested types are compared as they are stored, since the names of their parts may differ in memory.
        let is_alike = |kind: &ColumnType| {
            ColumnType::of(field.data_type()).as_ref() == Some(kind) && recorded_name(field.data_type()).is_none()
        };
        if let Some(Column { name, kind, declared, .. }) =
            column.filter(|column| column.declared.is_some() || !is_alike(&column.kind))
        {
            let sent = if is_bare_null(&plan, at) { Typed::null() } else { value };
            // Digits that the column has no room for are an error later, and are not dropped here.
            let to = kind.arrow();
            let cast = || match declared.as_ref().and_then(|declared| declared_type(declared, &to)) {
                Some(declared) => sent.cast(&declared, dialect)?.cast(&to, dialect),
                None if has_nanos(&to) => sent.cast(&to, dialect),
                None => sent.convert_in_full(&to, dialect, false),
            };
            value = in_zone(time_zone, dialect, cast).map_err(|error| error.context(format!("column `{name}`")))?;
        }
        if let Some(digits) = column.and_then(|column| column.fraction).filter(|_| value.time_kind().is_some()) {
            value = value.with_fraction(digits, dialect);
        }
        exprs.push(value.expr.alias(format!("__incx_stored_{at}")));
    }
    Projection::try_new(exprs, Arc::new(plan)).map(LogicalPlan::Projection).map_err(rejected)
}

/// Whether a column is a NULL with no type, which got one only because it is a query's result.
fn is_bare_null(plan: &LogicalPlan, at: usize) -> bool {
    let LogicalPlan::Projection(result) = plan else { return false };
    let Some(Expr::Alias(named)) = result.expr.get(at) else { return false };
    matches!(&*named.expr, Expr::Cast(cast) if cast.expr.get_type(result.input.schema()).is_ok_and(|kind| kind.is_null()))
}
