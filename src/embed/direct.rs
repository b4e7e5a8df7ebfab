//! Writes that a program makes, with no model. Its rows take the path of an incremental model's batch.

use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;

use crate::build::{BoundStrategy, Increment};
use crate::commit::{Built, Columns, TableWrite, begin, finish, retry};
use crate::engine::{Engine, Progress, Scope, Session};
use crate::{Error, Result};
use incx_dbt::project::{Incremental, Layout, OnSchemaChange, Strategy};
use incx_storage::format::{Definition, Operation, RelationName, TableSchema};
use incx_storage::table::Snapshot;

/// One commit's worth of work.
pub(crate) enum Direct<'a> {
    Create(&'a TableSchema, &'a Layout),
    /// The plan is run again after a lost race. With no rule for a change of columns, it must have the table's.
    Write(&'a LogicalPlan, &'a Strategy, Option<OnSchemaChange>),
    /// Brings the key index up to date for a strategy's key.
    Index(&'a Strategy),
}

impl Direct<'_> {
    pub async fn commit(&self, engine: &Engine, name: &RelationName) -> Result<Built> {
        retry(|attempt| async move {
            let (mut session, mut write) = begin(engine, &Scope::default(), name, Progress::default(), attempt).await?;
            let staged = self.stage(&mut session, &mut write).await;
            finish(&mut session, write, staged).await
        })
        .await
    }

    async fn stage(&self, session: &mut Session, write: &mut TableWrite) -> Result<()> {
        match *self {
            Self::Create(..) if write.table().is_some() => {
                let error = Error::query(format!("`{}` exists already", write.name()));
                return Err(error.with_hint("open it with `Engine::table`"));
            }
            Self::Create(schema, layout) => {
                Columns::new(session, schema.clone(), &layout.cluster_by).await?.stage(session, write).await?;
                write.record(session, Operation::Replace, "");
            }
            Self::Write(plan, strategy, rule) => {
                let (stored, layout) = definition(session, write)?;
                if rule.is_none() {
                    check_names(&stored, &TableSchema::for_rows(plan.schema().as_arrow())?)?;
                }
                let (strategy, on_schema_change) = (strategy.clone(), rule.unwrap_or_default());
                let config = Incremental { layout, strategy, on_schema_change, full_refresh: None };
                let mut notices = Vec::new();
                let increment = Increment::decide(session, write, plan.clone(), &config, &mut notices).await?;
                write.notices.extend(notices);
                let operation = increment.stage(session, write).await?;
                write.record(session, operation, "");
            }
            Self::Index(strategy) => {
                let (stored, _) = definition(session, write)?;
                if let BoundStrategy::Upsert { key, .. } = BoundStrategy::new(session, &stored, strategy).await? {
                    write.index(session, &key).await?;
                }
            }
        }
        Ok(())
    }
}

/// The columns of what must be a table.
pub(crate) fn columns_of<'a>(table: Option<&'a Snapshot>, name: &RelationName) -> Result<&'a TableSchema> {
    match table.map(|table| &table.state.definition) {
        Some(Definition::Table { schema, .. }) => Ok(schema),
        Some(Definition::View(_)) => {
            Err(Error::query(format!("`{name}` is a view, not a table")).with_hint("read it with SQL"))
        }
        _ => Err(Error::query(format!("the lake has no table `{name}`"))),
    }
}

/// The table's columns and layout. The session goes on in the dialect of the table's clustering.
fn definition(session: &mut Session, write: &TableWrite) -> Result<(TableSchema, Layout)> {
    let (schema, state) = (columns_of(write.table().as_ref(), write.name())?.clone(), write.state());
    session.scope.dialect = state.origin.dialect;
    let cluster_by = match &state.definition {
        Definition::Table { cluster_by, .. } => cluster_by.clone(),
        _ => Vec::new(),
    };
    Ok((schema, Layout { cluster_by }))
}

fn check_names(stored: &TableSchema, sent: &TableSchema) -> Result<()> {
    for (one, other, fault) in
        [(sent, stored, "the table lacks the rows'"), (stored, sent, "the rows lack the table's")]
    {
        let names =
            one.names().filter(|name| other.position(name).is_none()).map(|name| format!("`{name}`")).join(", ");
        if !names.is_empty() {
            return Err(Error::query(format!("{fault} column(s) {names}"))
                .with_hint("to allow that, set `Write::on_schema_change`"));
        }
    }
    Ok(())
}
