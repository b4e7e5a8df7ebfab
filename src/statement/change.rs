//! `insert`, `delete`, `update`, `merge` and `truncate`: a query says which rows go and which come.

use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use itertools::Itertools;

use super::apply::{Applied, Applier};
use super::names::check_kind;
use super::work::Work;
use crate::dialect::statement::{Change, Lowered, Object, Statement, Step, TARGET_TABLE, cast_columns, parse};
use crate::engine::Session;
use crate::engine::catalog::Locals;
use crate::engine::plans::reads;
use crate::scan::Dataset;
use crate::write::TableWriter;
use crate::{Error, Result};
use incx_storage::format::{Definition, RowCounts, TableSchema};
use incx_storage::table::Snapshot;

impl Work<'_> {
    pub async fn change(&mut self, change: &Change) -> Result<()> {
        let outcome = async {
            let Some(table) = self.find(&change.table, change.if_exists).await? else { return Ok(()) };
            let Definition::Table { schema, cluster_by } = &table.state.definition else {
                return check_kind(&table, Object::Table);
            };
            let name = table.folder.name();
            let writer = self.writer(name, schema, cluster_by).await?;
            let (rows, is_blind) = self.apply(change, &table, schema, writer).await?;
            if rows.inserted + rows.updated > 0 {
                self.check_constraints(name).await?;
            }
            let deleted = if change.clears && change.reads_rows() { 0 } else { rows.deleted };
            self.executed.rows_affected = rows.inserted + rows.updated + deleted;
            // As in Snowflake, a table that is truncated can load its files again.
            let forgets_loads = change.command == "TRUNCATE" && !table.state.loaded.is_empty();
            if forgets_loads {
                self.write(name).await?.transaction.set_loaded(Vec::new());
            }
            if rows != RowCounts::default() || forgets_loads {
                let write = self.write(name).await?;
                let is_blind = is_blind && (write.is_blind || write.operation.is_none());
                write.note_statement(change.operation, rows);
                write.is_blind = is_blind;
            }
            Ok(())
        };
        outcome.await.map_err(|error| change.table.blame(error))
    }

    pub async fn explain(&mut self, change: &Change) -> Result<()> {
        let Some(table) = self.find(&change.table, change.if_exists).await? else { return Ok(()) };
        let Some(schema) = table.state.schema() else { return check_kind(&table, Object::Table) };
        if !change.reads_rows() {
            let plan = format!("Remove: {}, files={}", table.folder.name().quoted(), table.state.files.len());
            return self.answer_with("plan_type plan", vec![vec![Some("physical_plan".to_owned()), Some(plan)]], None);
        }
        let dataset = self.session.catalog.table(table.folder.name(), &table).with_places();
        let (plan, _) = self.plan(change, dataset, schema).await?;
        let plan = self.session.prepare(LogicalPlanBuilder::from(plan).explain(false, false)?.build()?).await?.plan;
        let rows = self.session.execute(&plan).await?;
        self.answer(rows);
        Ok(())
    }

    /// Stages a change to a table that is to have the columns `schema`. Also says whether it would have added the same
    /// rows, and done nothing else, whatever rows the table had.
    pub async fn apply(
        &mut self,
        change: &Change,
        table: &Snapshot,
        schema: &TableSchema,
        writer: TableWriter,
    ) -> Result<(RowCounts, bool)> {
        let name = table.folder.name();
        let dataset = self.session.catalog.table(name, table).with_places();
        let mut applier = Applier::new(dataset.clone(), schema, writer, self.session.engine.resources.step_memory());
        let mut is_blind = change.command == "INSERT" && !change.clears && schema.constraints.is_empty();
        if change.reads_rows() {
            let (plan, steps) = self.plan(change, dataset.clone(), schema).await?;
            is_blind &= !reads(&plan, &dataset.name);
            applier.run(&self.session, plan, &steps).await?;
        }
        let (files, hidden, mut rows) = applier.finish().await?;
        (self.executed.table_files, self.executed.rows_written) = (dataset.counts(), rows.inserted + rows.updated);
        let write = self.write(name).await?;
        if change.clears && !table.state.files.is_empty() {
            rows.deleted = write.clear();
        }
        if !hidden.is_empty() || !files.is_empty() {
            write.transaction.hide(hidden).await?;
            write.add(files);
        }
        Ok((rows, is_blind))
    }

    async fn plan(
        &mut self,
        change: &Change,
        table: Dataset,
        schema: &TableSchema,
    ) -> Result<(LogicalPlan, Vec<Step>)> {
        let Session { catalog, state, scope, .. } = &mut self.session;
        let locals = catalog.plan_ctes(state, scope, self.ctes, Default::default()).await?;
        plan(&mut self.session, change, locals, table, schema).await
    }
}

/// A `merge` that a build makes of its own table.
pub(crate) struct Merge<'a> {
    plan: LogicalPlan,
    steps: Vec<Step>,
    stored: Dataset,
    schema: &'a TableSchema,
}

impl<'a> Merge<'a> {
    pub async fn plan(
        session: &mut Session,
        sql: &str,
        locals: Locals,
        stored: Dataset,
        schema: &'a TableSchema,
    ) -> Result<Self> {
        let (Statement::Change(change), stored) = (parse(sql, session.scope.dialect)?.0, stored.with_places()) else {
            return Err(Error::internal("a merge is not a change"));
        };
        let (plan, steps) = plan(session, &change, locals, stored.clone(), schema).await?;
        Ok(Self { plan, steps, stored, schema })
    }

    pub async fn run(self, session: &Session, writer: TableWriter) -> Result<Applied> {
        let mut applier = Applier::new(self.stored, self.schema, writer, session.engine.resources.step_memory());
        applier.run(session, self.plan, &self.steps).await?;
        applier.finish().await
    }
}

/// A change's query, whose values have their columns' types.
async fn plan(
    session: &mut Session,
    change: &Change,
    mut locals: Locals,
    table: Dataset,
    schema: &TableSchema,
) -> Result<(LogicalPlan, Vec<Step>)> {
    let Session { catalog, state, scope, .. } = session;
    let source = match change.listed_width() {
        Some(width) => vec![String::new(); width],
        None => match change.source(scope.dialect)? {
            Some(source) => {
                let source = catalog.plan_parsed(state, scope, source, &locals).await?;
                source.schema().fields().iter().map(|field| field.name().clone()).collect()
            }
            None => Vec::new(),
        },
    };
    let Lowered { query, steps } = change.lower(schema, &source, scope.dialect)?;
    locals.insert(TARGET_TABLE.to_owned(), table.into_source());
    let plan = catalog.plan_parsed(state, scope, query, &locals).await?;
    let values = steps.iter().flat_map(|step| &step.columns).map(|&at| &schema.columns[at]);
    let types = [None; 2].into_iter().chain(values.map(Some));
    Ok((cast_columns(plan, &types.collect_vec(), scope)?, steps))
}
