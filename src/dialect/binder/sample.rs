//! `sample` and `tablesample` after a table, and DuckDB's `using sample` of a whole `from` clause.

use arrow::datatypes::DataType::Float64;
use datafusion::functions::math::expr_fn::random;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, ident, lit};
use datafusion::scalar::ScalarValue;
use datafusion::sql::sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, TableSampleKind, TableSampleUnit, TableWithJoins,
};

use super::from::Source;
use super::nodes::{build, column_exprs, extend, filter_rows, project};
use super::scope::Scope;
use super::table_function::TableCall;
use super::{Binder, Relation};
use crate::dialect::refusal::{excerpt, refuse_if, unsupported};
use crate::dialect::syntax::sample::USING_SAMPLE;
use crate::{Error, Result};
use incx_storage::format::Dialect;

impl Binder<'_> {
    /// Some rows at random: a number of them, or each with a chance. A plain number is a chance only in Snowflake.
    pub(super) fn sample(&self, relation: Relation, sample: Option<&TableSampleKind>) -> Result<Relation> {
        let Some(TableSampleKind::BeforeTableAlias(sample) | TableSampleKind::AfterTableAlias(sample)) = sample else {
            return Ok(relation);
        };
        refuse_if(sample.seed.is_some(), "a sample with a seed")?;
        let quantity = sample.quantity.as_ref().filter(|_| sample.offset.is_none());
        let quantity = quantity.ok_or_else(|| unsupported(excerpt(sample)))?;
        let is_rows = quantity.unit.map_or(self.dialect == Dialect::DuckDb, |unit| unit == TableSampleUnit::Rows);
        let columns = column_exprs(&relation.plan);
        let plan = project(self.draw(relation.plan, &quantity.value, is_rows)?, columns, &relation.names)?;
        Ok(Relation { plan, names: relation.names })
    }

    /// The sampled rows of a `from` clause that starts with the marker of `using sample`. `None` for any other clause.
    pub(super) fn sampled(&self, from: &[TableWithJoins], outer: Option<&Scope>) -> Result<Option<Source>> {
        let call =
            from.first().and_then(|first| TableCall::of(&first.relation)).filter(|call| call.name == USING_SAMPLE);
        let Some([FunctionArg::Unnamed(FunctionArgExpr::Expr(size)), is_percent]) = call.map(|call| call.args) else {
            return Ok(None);
        };
        let Source { plan, inputs } = self.source(&from[1..], outer)?;
        Ok(Some(Source { plan: self.draw(plan, size, is_percent.to_string() == "false")?, inputs }))
    }

    /// Draws the sample. The plan that results may have one more column than its input.
    fn draw(&self, plan: LogicalPlan, size: &ast::Expr, is_rows: bool) -> Result<LogicalPlan> {
        if is_rows {
            let (draw, count) = (self.make_up("draw"), self.row_count(Some(size))?);
            let rows = LogicalPlanBuilder::from(extend(plan, [random().alias(&draw)])?);
            return build(rows.sort([ident(draw).sort(true, false)]).and_then(|rows| rows.limit(0, count)));
        }
        let percent = self.constant(self.expr(size, &Scope::default())?.cast(&Float64, self.dialect)?)?;
        let Some(&ScalarValue::Float64(Some(percent @ 0.0..=100.0))) = percent.as_literal() else {
            return Err(Error::query("a sample's percentage must be a constant from 0 to 100"));
        };
        filter_rows(plan, random().lt(lit(percent / 100.0)))
    }
}
