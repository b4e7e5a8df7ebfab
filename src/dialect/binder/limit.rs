//! `limit`, `offset` and `fetch`.

use arrow::datatypes::DataType::{Float64, Int64};
use datafusion::functions_aggregate::count::count;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, lit};
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{self, FunctionArgExpr, LimitClause};

use super::arguments::only_argument;
use super::decorrelate::outer_columns;
use super::from::Source;
use super::nodes::{build, project};
use super::query::is_random;
use super::scope::Scope;
use super::{Binder, Relation};
use crate::dialect::meaning::Typed;
use crate::dialect::refusal::{excerpt, locate, refuse_if, unsupported};
use crate::dialect::syntax::clauses::PERCENT;
use crate::engine::plans::has_subquery;
use crate::{Error, Result};

impl Binder<'_> {
    pub(super) fn limited(&self, relation: Relation, query: &ast::Query) -> Result<Relation> {
        let (limit, offset) = match &query.limit_clause {
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(other) => return Err(unsupported(excerpt(other))),
            None => (None, None),
        };
        let fetch = match (&query.fetch, limit.and_then(|limit| only_argument(limit, PERCENT))) {
            (Some(fetch), _) => self.row_count(fetch.quantity.as_ref())?.or(fetch.quantity.is_none().then_some(1)),
            (None, Some(FunctionArgExpr::Expr(percent))) => self.share_of(&relation, percent)?,
            (None, _) => self.row_count(limit)?,
        };
        relation.limit(self.row_count(offset)?.unwrap_or(0), fetch)
    }

    /// The number in `limit`, `offset` or `top`. NULL means that there is none.
    pub(super) fn row_count(&self, count: Option<&ast::Expr>) -> Result<Option<usize>> {
        let Some(written) = count else { return Ok(None) };
        let count = self.known_now(self.expr(written, &Scope::default())?.cast(&Int64, self.dialect)?)?;
        if count.expr.as_literal().is_some_and(ScalarValue::is_null) {
            return Ok(None);
        }
        let rows = count.as_integer().and_then(|count| usize::try_from(count).ok());
        rows.map(Some).ok_or_else(|| locate(Error::query("a number of rows must be a constant, 0 or more"), written))
    }

    /// A percentage of the rows, which are counted first.
    fn share_of(&self, relation: &Relation, percent: &ast::Expr) -> Result<Option<usize>> {
        let varies = is_random(&relation.plan) || !outer_columns(&relation.plan).is_empty();
        refuse_if(varies, "a percentage of random rows, or of those of a correlated subquery")?;
        let percent = self.known_now(self.expr(percent, &Scope::default())?.cast(&Float64, self.dialect)?)?;
        let percent = match percent.expr.as_literal() {
            Some(ScalarValue::Float64(None)) => return Ok(None),
            Some(&ScalarValue::Float64(Some(percent @ 0.0..=100.0))) => percent,
            _ => return Err(Error::query("a percentage of rows must be a constant from 0 to 100")),
        };
        let total = LogicalPlanBuilder::from(relation.plan.clone()).aggregate(Vec::<Expr>::new(), [count(lit(1_i64))]);
        let rows = self.look_up(build(total)?)?.first().and_then(Typed::as_integer);
        Ok(rows.map(|rows| (percent / 100.0 * rows as f64) as usize))
    }

    /// Folds a value that reads no row, and runs its subqueries.
    fn known_now(&self, value: Typed) -> Result<Typed> {
        if !has_subquery(&value.expr) {
            return Ok(Typed::new(self.constant(value.clone())?, value.data_type));
        }
        let row = project(Source::one_row()?.plan, [value.expr], &[self.make_up("value")])?;
        Ok(self.look_up(row)?.pop().unwrap_or_else(Typed::null))
    }
}

impl Relation {
    pub(super) fn limit(self, skip: usize, fetch: Option<usize>) -> Result<Self> {
        if skip == 0 && fetch.is_none() {
            return Ok(self);
        }
        Ok(Self { plan: build(LogicalPlanBuilder::from(self.plan).limit(skip, fetch))?, ..self })
    }
}
