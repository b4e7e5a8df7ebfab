//! The items of a `from` clause.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Volatility};
use datafusion::sql::sqlparser::ast::{JoinConstraint, TableAlias, TableFactor};
use itertools::Itertools;

use super::nodes::{build, project, qualify, scan_of};
use super::scope::{Input, Scope, matching};
use super::table_function::{SEQUENCE, TableCall};
use super::{Binder, Relation, distinct_names, values_of};
use crate::dialect::exprs::has_part;
use crate::dialect::functions::nested::variant::parse;
use crate::dialect::meaning::Typed;
use crate::dialect::refusal::{excerpt, locate, refuse_if, refuse_present, rejected, unsupported};
use crate::dialect::syntax::{TableRef, recurring};
use crate::dialect::types::JSON;
use crate::engine::optimizer::simplify_untyped;
use crate::scan::postgres::PostgresTable;
use crate::{Error, Result};
use incx_storage::format::Dialect;

/// The rows of some or all of a `from` clause.
pub(super) struct Source {
    pub plan: LogicalPlan,
    pub inputs: Vec<Input>,
}

impl Source {
    /// The one row, of no columns, that a query without `from` has.
    pub(super) fn one_row() -> Result<Self> {
        Ok(Self { plan: build(Ok(LogicalPlanBuilder::empty(true)))?, inputs: Vec::new() })
    }
}

/// The qualifiers that DataFusion already has for the tables in reach. SQL may repeat a name where it cannot.
pub(super) struct Qualifiers(HashSet<String>);

impl Qualifiers {
    pub(super) fn around(outer: Option<&Scope>) -> Self {
        let inputs = std::iter::successors(outer, |scope| scope.outer).flat_map(|scope| scope.inputs);
        let columns = inputs.flat_map(|input| input.value.expr.column_refs());
        Self(columns.filter_map(|column| Some(column.relation.as_ref()?.table().to_owned())).collect())
    }
}

impl Binder<'_> {
    pub(super) fn table(&self, factor: &TableFactor, taken: &mut Qualifiers, outer: Option<&Scope>) -> Result<Source> {
        self.table_unplaced(factor, taken, outer).map_err(|error| locate(error, factor))
    }

    fn table_unplaced(&self, factor: &TableFactor, taken: &mut Qualifiers, outer: Option<&Scope>) -> Result<Source> {
        if let Some(call) = self.expansion(factor) {
            return self.expand(Source::one_row()?, &call, (JoinType::Inner, &JoinConstraint::None), outer);
        }
        let (relation, name, alias) = match factor {
            TableFactor::Table {
                name, alias, args, with_hints, version, with_ordinality, json_path, sample, ..
            } => {
                refuse_present(&[
                    (*with_ordinality, "`with ordinality` after this function"),
                    (!with_hints.is_empty() || json_path.is_some(), "hints or paths after a table's name"),
                ])?;
                let (relation, name) = match (TableRef::at(name, args.as_ref(), version.as_ref())?, args) {
                    (Some(table), _) => self.stored(&table)?,
                    (None, args) => {
                        let name = name.to_string().to_lowercase();
                        (self.table_function(&name, args.as_ref().map_or(&[], |args| &args.args))?, vec![name])
                    }
                };
                (self.sample(relation, sample.as_ref())?, name, alias)
            }
            TableFactor::Function { alias, .. } | TableFactor::TableFunction { alias, .. } => {
                let call = TableCall::of(factor).filter(|call| !call.with_ordinality);
                let call = call.ok_or_else(|| unsupported(format!("{} in `from`", excerpt(factor))))?;
                (self.table_function(&call.name, call.args)?, vec![call.name], alias)
            }
            TableFactor::Derived { subquery, alias, sample, .. } => {
                (self.sample(self.query(subquery, outer)?, sample.as_ref())?, Vec::new(), alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.joins(table_with_joins, taken, outer);
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let Source { plan, inputs } = self.joins(table_with_joins, &mut Qualifiers::around(outer), outer)?;
                let shown = inputs.into_iter().filter(|input| !input.replaced);
                let (names, values): (Vec<_>, Vec<_>) = shown.map(|input| (input.name, input.value.expr)).unzip();
                (Relation { plan: project(plan, values, &names)?, names }, Vec::new(), alias)
            }
            TableFactor::Pivot { alias, .. } | TableFactor::Unpivot { alias, .. } => {
                (self.pivot(factor, outer)?, Vec::new(), alias)
            }
            TableFactor::MatchRecognize { .. } => return Err(unsupported("`match_recognize`")),
            other => return Err(unsupported(format!("{} in `from`", excerpt(other)))),
        };
        self.named(relation, name, alias.as_ref(), taken)
    }

    fn named(
        &self,
        relation: Relation,
        name: Vec<String>,
        alias: Option<&TableAlias>,
        taken: &mut Qualifiers,
    ) -> Result<Source> {
        let (relation, table): (_, Arc<[String]>) = match alias {
            Some(alias) => (relation.rename(alias)?, [alias.name.value.clone()].into()),
            None => (relation, name.into()),
        };
        let free = table.last().map(|name| name.to_lowercase()).filter(|name| taken.0.insert(name.clone()));
        let plan = qualify(relation.plan, &free.unwrap_or_else(|| self.make_up("table")))?;
        let names = if self.dialect == Dialect::DuckDb { distinct_names(&relation.names) } else { relation.names };
        let columns = names.into_iter().zip(values_of(&plan));
        let inputs =
            columns.map(|(name, value)| Input { table: table.clone(), replaced: name == SEQUENCE, name, value });
        Ok(Source { inputs: inputs.collect(), plan })
    }

    /// A CTE, a table or files, with the name that qualifies its columns.
    fn stored(&self, table: &TableRef) -> Result<(Relation, Vec<String>)> {
        // DataFusion takes two scans of one name to be equal, so the name has to tell tables apart.
        let (scanned, name) = match table {
            TableRef::Named(parts) => (parts.iter().map(|part| part.replace('.', "..")).join("."), parts.clone()),
            TableRef::At(parts, moment) => (format!("{parts:?} at {moment}"), parts.clone()),
            TableRef::Files { format, patterns, options } => (format!("{format:?}{patterns:?}{options:?}"), Vec::new()),
            TableRef::External { .. } => (format!("{table:?}"), Vec::new()),
        };
        let written = name.join(".");
        if let ([name], _) | (_, Some(name)) = (name.as_slice(), recurring(&name))
            && let Some((_, cte)) = matching(self.ctes.borrow().iter(), &written, |(known, _)| known).last()
        {
            refuse_if(matches!(table, TableRef::At(..)), "an earlier version of a CTE")?;
            return Ok((cte.clone(), vec![name.clone()]));
        }
        let source = self.tables.get(table).ok_or_else(|| Error::query(format!("unknown table `{scanned}`")))?;
        let mut relation = Relation::of(scan_of(scanned, source.clone())?).with_declared_types(source)?;
        let has_json = relation.plan.schema().fields().iter().any(|field| *field.data_type() == JSON);
        let is_foreign = matches!(table, TableRef::Files { .. }) || PostgresTable::behind(source).is_some();
        if has_json && self.dialect == Dialect::Snowflake && is_foreign {
            // Another program's JSON becomes a variant as it would when loaded.
            let loaded = |value: Typed| if value.data_type == JSON { parse(value, false) } else { value }.expr;
            let values = relation.values().into_iter().map(loaded);
            relation.plan = project(relation.plan, values, &relation.names)?;
        }
        Ok((relation, name))
    }

    /// Folds an expression that reads no rows.
    pub(super) fn constant(&self, value: Typed) -> Result<Expr> {
        if value.expr.as_literal().is_some() {
            return Ok(value.expr);
        }
        let is_clock = |part: &Expr| match part {
            Expr::ScalarFunction(call) => call.func.signature().volatility == Volatility::Stable,
            _ => false,
        };
        self.read_clock.set(self.read_clock.get() || has_part(&value.expr, is_clock));
        let context = SimplifyContext::builder()
            .with_query_execution_start_time(self.state.execution_props().query_execution_start_time);
        simplify_untyped(value.expr, &context.build()).map_err(rejected)
    }
}
