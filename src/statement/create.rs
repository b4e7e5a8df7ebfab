//! `create table` and `create view`, and giving one table what another has.

use std::path::{Component, PathBuf};
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Field;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use indexmap::IndexSet;
use itertools::Itertools;

use super::names::{check_kind, exists_already};
use super::staged::Home;
use super::work::Work;
use crate::commit::TableWrite;
use crate::dialect::statement::{ColumnDefinition, ColumnKind, Content, Create, IfExists, Name, Object, cast_columns};
use crate::engine::{Scope, Session};
use crate::write::Conform;
use crate::{Error, Result};
use incx_storage::format::{
    Definition, Dialect, Inputs, Operation, Origin, Query, RelationName, RowCounts, TableSchema, View,
};
use incx_storage::table::Snapshot;

impl Work<'_> {
    pub async fn create(&mut self, create: &Create, text: &str) -> Result<()> {
        let name = self.new_name(&create.name).await?;
        let is_temporary = self.home(&name) == Home::Temporary;
        let existing = self.session.catalog.snapshot(&name).await?.filter(|_| is_temporary || !create.temporary);
        match (&existing, create.if_exists) {
            _ if is_temporary && !create.temporary => {
                return Err(Error::query(format!("a temporary table hides `{name}`")).with_hint("drop that first"));
            }
            (Some(_), IfExists::Keep) => return Ok(()),
            (Some(_), IfExists::Fail) => return Err(exists_already(create.object, &name)),
            (Some(existing), IfExists::Replace) => check_kind(existing, create.object)?,
            (None, _) => {}
        }
        if create.temporary {
            self.make_temporary(&name)?;
        }
        let (mut schema, mut cluster_by, mut rows) = (TableSchema::default(), Vec::new(), None);
        let mut dialect = self.session.scope.dialect;
        match &create.content {
            Content::Query(sql) if create.object == Object::View => {
                self.create_view(&name, create, sql).await?;
                return self.record_quoted(&name, text).await;
            }
            Content::Labels(sql) => {
                let sql = self.enum_query(sql).await?;
                return self.create_view(&name, create, &sql).await;
            }
            _ if create.object == Object::View => return Err(Error::query("a view needs `as` and a query")),
            Content::Query(sql) => rows = Some(self.typed_rows(create, sql, &mut schema).await?),
            Content::Nothing if create.columns.is_empty() => {
                return Err(Error::query("a table needs columns, or `as` and a query"));
            }
            Content::Nothing => {
                for column in &create.columns {
                    self.add_column(&mut schema, column, None).await?;
                }
            }
            Content::Like(original) => {
                let original = self.original(original).await?;
                schema.columns =
                    self.session.catalog.directory().columns(&original, &self.session.scope).await?.columns;
                if let (Definition::Table { cluster_by: keys, .. }, None) =
                    (&original.state.definition, &create.cluster_by)
                {
                    (cluster_by, dialect) = (keys.clone(), original.state.origin.dialect);
                }
            }
            Content::Clone(_) if create.cluster_by.is_some() => {
                let error = Error::query("a clone keeps its original's clustering");
                return Err(error.with_hint("use `alter table` after it"));
            }
            Content::Clone(original) => {
                let table = self.original(original).await?;
                check_kind(&table, Object::Table).map_err(|error| original.blame(error))?;
                return self.copy(&table, &name).await;
            }
        }
        self.check_defaults(&schema).await?;
        schema.constraints.clone_from(&create.constraints);
        self.replace(&name, schema, create.cluster_by.clone().unwrap_or(cluster_by), dialect, rows).await?;
        self.record_quoted(&name, text).await
    }

    async fn record_quoted(&mut self, name: &RelationName, text: &str) -> Result<()> {
        let quoted = self.quoted_columns(text);
        self.write(name).await?.transaction.origin().quoted = quoted;
        Ok(())
    }

    async fn original(&mut self, name: &Name) -> Result<Snapshot> {
        let found = self.session.catalog.find(&self.session.scope, &name.parts).await;
        Ok(found.map_err(|error| name.blame(error))?.1)
    }

    /// Adds a column, after looking up a type that `create type` defined.
    async fn add_column(
        &mut self,
        schema: &mut TableSchema,
        column: &ColumnDefinition,
        sent: Option<&Field>,
    ) -> Result<()> {
        let Some(ColumnKind::Defined(written)) = &column.kind else { return column.add_to(schema, sent) };
        let typed = self.session.resolve(&format!("select null::{written}").as_str().into()).await;
        column.add_to(schema, Some(typed.map_err(|error| column.name.blame(error.at_sql(None)))?.schema().field(0)))
    }

    /// The query that defines an enum of another query's distinct values, in their order.
    async fn enum_query(&mut self, sql: &str) -> Result<String> {
        let (mut rows, mut labels) = (self.session.stream(&self.query(sql)).await?, IndexSet::new());
        while let Some(batch) = rows.try_next().await? {
            let texts = batch.columns().iter().exactly_one().ok().and_then(|column| column.as_string_view_opt());
            let texts = texts.ok_or_else(|| Error::query("an enum's labels need a query with one column of text"))?;
            labels.extend(texts.iter().flatten().map(|label| format!("'{}'", label.replace('\'', "''"))));
        }
        Ok(format!("select null::enum({}) as value", labels.iter().join(", ")))
    }

    /// The query's rows with the types that the statement declares, whose columns are added to `schema`.
    async fn typed_rows(&mut self, create: &Create, sql: &str, schema: &mut TableSchema) -> Result<LogicalPlan> {
        let plan = self.session.resolve(&self.query(sql)).await?;
        if create.columns.is_empty() {
            let plan = self.session.prepare(plan).await?.plan;
            *schema = TableSchema::for_rows(plan.schema().as_arrow())?;
            return Ok(plan);
        }
        check_width(create, &plan)?;
        for (column, field) in create.columns.iter().zip(plan.schema().fields()) {
            self.add_column(schema, column, Some(field)).await?;
        }
        let types = schema.columns.iter().map(Some).collect_vec();
        Ok(self.session.prepare(cast_columns(plan, &types, &self.session.scope)?).await?.plan)
    }

    /// A default that cannot be computed is refused now, and not at some later `insert`.
    pub async fn check_defaults(&mut self, schema: &TableSchema) -> Result<()> {
        for column in &schema.columns {
            let Some(default) = &column.default else { continue };
            let plan = self.session.resolve(&format!("select {default}").as_str().into()).await;
            let cast = plan.and_then(|plan| cast_columns(plan, &[Some(column)], &self.session.scope));
            cast.map_err(|error| error.at_sql(None).context(format!("the default of `{}`", column.name)))?;
        }
        Ok(())
    }

    /// Makes a table these columns, and the rows of a plan that has them in order.
    async fn replace(
        &mut self,
        name: &RelationName,
        schema: TableSchema,
        cluster_by: Vec<String>,
        dialect: Dialect,
        rows: Option<LogicalPlan>,
    ) -> Result<()> {
        self.write(name).await?.transaction.record(Origin { dialect, ..Origin::default() }, Inputs::default());
        let mut writer = self.writer(name, &schema, &cluster_by).await?;
        if let Some(plan) = rows {
            let (mut rows, all) = (self.session.execute(&plan).await?, (0..schema.columns.len()).collect_vec());
            let conform = Conform::placing(&all, 0, &schema);
            while let Some(batch) = rows.try_next().await? {
                writer.write(conform.apply(&batch)?).await?;
            }
        }
        let files = writer.finish().await?;
        let inserted = files.iter().map(|file| file.rows).sum();
        (self.executed.rows_affected, self.executed.rows_written) = (inserted, inserted);
        let write = self.write(name).await?;
        let deleted = write.clear();
        write.transaction.define(Definition::Table { schema, cluster_by });
        write.transaction.set_loaded(Vec::new());
        write.add(files);
        write.note_statement(Operation::Replace, RowCounts { inserted, deleted, ..RowCounts::default() });
        self.check_constraints(name).await
    }

    async fn create_view(&mut self, name: &RelationName, create: &Create, sql: &str) -> Result<()> {
        let plan = self.session.resolve(&self.query(sql)).await?;
        let mut sql = sql.trim().to_owned();
        if !create.columns.is_empty() {
            check_width(create, &plan)?;
            if create.columns.iter().any(|column| column.kind.is_some()) {
                return Err(Error::query("a view's columns take their types from its query"));
            }
            let names = create.columns.iter().map(|column| format!("\"{}\"", column.name.last().replace('"', "\"\"")));
            sql = format!("select * from (\n{sql}\n) as renamed ({})", names.format(", "));
        }
        if self.session.catalog.has_read_view(name) {
            return Err(Error::query(format!("the view `{name}` would read itself")));
        }
        let definition = view_definition(&self.session, Query { sql, ctes: self.ctes.to_vec() })?;
        self.define_view(name, definition).await
    }

    async fn define_view(&mut self, name: &RelationName, definition: Definition) -> Result<()> {
        let write = self.write(name).await?;
        let deleted = write.clear();
        write.transaction.define(definition);
        write.note_statement(Operation::View, RowCounts { deleted, ..RowCounts::default() });
        Ok(())
    }

    /// Makes `name` what another table or view is. Only committed files of the lake can be shared; others are copied.
    pub async fn copy(&mut self, original: &Snapshot, name: &RelationName) -> Result<()> {
        let Definition::Table { schema, cluster_by } = &original.state.definition else {
            return self.define_view(name, original.state.definition.clone()).await;
        };
        let source = original.folder.name();
        let is_base = |write: &TableWrite| write.base().is_some_and(|base| Arc::ptr_eq(&base.state, &original.state));
        let is_committed = self.staged.writes.get(source).is_none_or(|(_, write)| is_base(write));
        if !is_committed || self.home(source) == Home::Temporary || self.home(name) == Home::Temporary {
            let rows = self.session.catalog.table(source, original).into_plan("original")?;
            let dialect = original.state.origin.dialect;
            return self.replace(name, schema.clone(), cluster_by.clone(), dialect, Some(rows)).await;
        }
        self.write(name).await?.clone_table(original).await
    }
}

fn check_width(create: &Create, plan: &LogicalPlan) -> Result<()> {
    match (create.columns.len(), plan.schema().fields().len()) {
        (listed, given) if listed == given => Ok(()),
        (listed, given) => Err(Error::query(format!("{listed} columns are listed, and the query has {given}"))),
    }
}

/// The view of a query that the session has resolved.
pub fn view_definition(session: &Session, query: Query) -> Result<Definition> {
    let Scope { dialect, namespace, base_dir, .. } = session.scope.clone();
    let base_dir = std::path::absolute(base_dir.join(".")).map_err(|error| Error::storage(error.to_string()))?;
    let base_dir = session.catalog.used_base_dir.then(|| seen_from_lake(session, base_dir));
    Ok(Definition::View(View { query, dialect, namespace, base_dir }))
}

/// A folder that holds the lake is recorded as steps up from it, so that the two can be copied or moved together.
fn seen_from_lake(session: &Session, folder: PathBuf) -> PathBuf {
    let steps_up = || {
        let (lake, folder) = (session.engine.lake.root().local_path()?, folder.canonicalize().ok()?);
        Some(lake.strip_prefix(folder).ok()?.components().map(|_| Component::ParentDir).collect())
    };
    steps_up().unwrap_or(folder)
}
