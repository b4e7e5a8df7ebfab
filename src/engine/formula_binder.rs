//! The SQL in a model's config (keys, clustering, predicates), as formulas over the table's columns.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::datasource::empty::EmptyTable;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::Session;
use super::catalog::Locals;
use super::plans::{inline, under_projections};
use crate::scan::{Formula, Pruner};
use crate::write::{Clustering, Predicates};
use crate::{Error, Result};
use incx_storage::format::{Query, TableSchema};

const TABLE: &str = "dbt_internal_dest";
/// dbt-duckdb's name for the table.
const TABLE_ALIAS: &str = "dbt_incremental_target";
const BATCH: &str = "dbt_internal_source";

pub struct FormulaBinder<'a> {
    session: &'a mut Session,
    table: &'a TableSchema,
    /// The table's columns, unqualified, and then the batch's.
    columns: DFSchema,
}

impl<'a> FormulaBinder<'a> {
    pub fn new(session: &'a mut Session, table: &'a TableSchema) -> Result<Self> {
        let own = DFSchema::try_from(table.arrow())?;
        let sent = table.columns.iter().map(|column| column.kind.field(&format!("{BATCH} {}", column.name)));
        let columns = own.join(&DFSchema::from_unqualified_fields(sent.collect(), Default::default())?)?;
        Ok(Self { session, table, columns })
    }

    pub fn schema(&self) -> &DFSchema {
        &self.columns
    }

    /// A column's name, an expression, or several of them with commas between.
    pub async fn expressions(&mut self, config: &str, text: &str) -> Result<Vec<Expr>> {
        match self.table.position(text.trim()) {
            Some(at) => Ok(vec![Expr::Column(self.columns.qualified_field(at).into())]),
            None => self.select(text, false).await.map_err(|error| in_config(error, config, text)),
        }
    }

    /// A function of what [`Self::expressions`] reads as one expression.
    pub async fn applied(&mut self, config: &str, text: &str, call: impl Fn(&str) -> String) -> Result<Expr> {
        let column = self
            .table
            .position(text.trim())
            .map(|at| format!("\"{}\"", self.table.columns[at].name.replace('"', "\"\"")));
        let bound = self.select(&call(&column.unwrap_or_else(|| format!("{text}\n"))), false).await;
        let only = |exprs: Vec<Expr>| exprs.into_iter().next().ok_or_else(|| Error::query("it must be one expression"));
        bound.and_then(only).map_err(|error| in_config(error, config, text))
    }

    pub async fn clustering(&mut self, cluster_by: &[String]) -> Result<Clustering> {
        let mut parts = Vec::new();
        for text in cluster_by {
            // Every writer lays a table out alike, whatever its zone.
            let zone = std::mem::take(&mut self.session.scope.time_zone);
            let bound = self.expressions("cluster_by", text).await;
            self.session.scope.time_zone = zone;
            for expr in bound? {
                parts.push(self.formula(&expr)?);
            }
        }
        Ok(Clustering { parts: parts.into() })
    }

    pub fn formula(&self, expr: &Expr) -> Result<Formula> {
        Formula::new(&self.session.state, &self.simplify(expr.clone())?, &self.columns)
    }

    /// Each predicate is one condition, whatever operators it has. Only a merge's can see the batch's row.
    pub async fn predicates(&mut self, texts: &[String], sees_batch: bool) -> Result<Option<Predicates>> {
        let mut conditions = Vec::new();
        for text in texts {
            let sees_batch = sees_batch && text.to_lowercase().contains(BATCH);
            let bound = self.select(&format!("({text}\n) and true"), sees_batch).await;
            conditions.extend(bound.map_err(|error| in_config(error, "incremental_predicates", text))?);
        }
        let Some(condition) = conditions.into_iter().reduce(Expr::and) else { return Ok(None) };
        let condition = self.simplify(condition)?;
        let table = DFSchema::try_from(self.table.arrow())?;
        let on_table = split_conjunction(&condition)
            .into_iter()
            .filter(|part| part.column_refs().iter().all(|column| table.has_column(column)));
        let pruner = Pruner::new(&self.session.state, &on_table.cloned().collect::<Vec<_>>(), &table);
        let condition = self
            .formula(&condition)
            .map_err(|error| in_config(error, "incremental_predicates", &texts.join(" and ")))?;
        Ok(Some(Predicates { condition, pruner }))
    }

    async fn select(&mut self, list: &str, sees_batch: bool) -> Result<Vec<Expr>> {
        let alias = if list.to_lowercase().contains(TABLE_ALIAS) { TABLE_ALIAS } else { TABLE };
        let names = &[alias, BATCH][..=usize::from(sees_batch)];
        let empty = provider_as_source(Arc::new(EmptyTable::new(self.table.arrow())));
        let locals: Locals = names.iter().map(|name| (name.to_string(), empty.clone())).collect();
        let from = names.iter().map(|name| format!("{name} as {name}")).collect::<Vec<_>>().join(", ");
        let query = Query::from(format!("select {list}\nfrom {from}").as_str());
        let Session { catalog, state, scope, .. } = &mut *self.session;
        let plan = catalog.plan(state, scope, &query, locals).await?;
        let plan = self.session.fold(plan).await?;

        let own: Vec<_> = self.columns.columns().into_iter().map(Expr::Column).collect();
        let over_rows = |(base, outputs): (&LogicalPlan, Vec<Expr>)| {
            let is_rows = matches!(base, LogicalPlan::TableScan(_) | LogicalPlan::Join(_));
            let outputs = outputs.iter().map(|expr| inline(expr, base.schema(), &own));
            (is_rows && base.schema().fields().len() == names.len() * self.table.columns.len())
                .then(|| outputs.collect())?
        };
        under_projections(&plan)
            .and_then(over_rows)
            .ok_or_else(|| Error::query("it must be an expression over one row"))
    }

    fn simplify(&self, expr: Expr) -> Result<Expr> {
        self.session.simplify(expr, &self.columns)
    }
}

fn in_config(error: Error, config: &str, text: &str) -> Error {
    error.at_sql(None).context(format!("`{text}` in `{config}`"))
}
