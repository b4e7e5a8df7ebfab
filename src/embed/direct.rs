//! Writes that a program makes, with no model. Its rows take the path of an incremental model's batch.

use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;

use crate::build::Built;
use crate::build::materializations::increment::{adopt_columns, stage_batch};
use crate::build::materializations::strategy::{Plan, bind_strategy};
use crate::commit::write::Job;
use crate::engine::{Engine, Planned, Progress, Scope};
use crate::{Error, Result};
use incx_dbt::project::{Incremental, Layout, OnSchemaChange, Strategy};
use incx_storage::format::{Definition, Operation, RelationName, TableSchema};
use incx_storage::table::{MAX_ATTEMPTS, Snapshot, back_off, outraced};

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
        for attempt in 0..MAX_ATTEMPTS {
            let mut job = Job::start(engine, &Scope::default(), name, "", Progress::default()).await?;
            let staged = self.stage(&mut job).await;
            if let Some(built) = job.finish(staged).await? {
                return Ok(built);
            }
            back_off(attempt).await;
        }
        Err(outraced(name))
    }

    async fn stage(&self, job: &mut Job) -> Result<Operation> {
        match *self {
            Self::Create(..) if job.existing.is_some() => {
                Err(Error::query(format!("`{}` exists already", job.name())).with_hint("open it with `Engine::table`"))
            }
            Self::Create(schema, layout) => {
                adopt_columns(job, schema, &schema.arrow(), OnSchemaChange::Ignore, layout).await?;
                Ok(Operation::Replace)
            }
            Self::Write(plan, strategy, rule) => {
                let (stored, layout) = definition(job)?;
                if rule.is_none() {
                    check_names(&stored, &TableSchema::for_rows(plan.schema().as_arrow())?)?;
                }
                let (strategy, on_schema_change) = (strategy.clone(), rule.unwrap_or_default());
                let config = Incremental { layout, strategy, on_schema_change, full_refresh: None };
                stage_batch(job, &Planned { plan: plan.clone(), watermarks: Vec::new() }, &stored, &config).await
            }
            Self::Index(strategy) => {
                let (stored, _) = definition(job)?;
                if let Plan::Upsert { key, .. } = bind_strategy(&mut job.session, &stored, strategy).await? {
                    job.index(&key).await?;
                }
                Ok(job.keep())
            }
        }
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

/// The job goes on in the dialect of the table's clustering.
fn definition(job: &mut Job) -> Result<(TableSchema, Layout)> {
    let (schema, state) = (columns_of(job.existing.as_ref(), job.name())?.clone(), job.transaction.snapshot().state);
    job.session.scope.dialect = state.origin.dialect;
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
