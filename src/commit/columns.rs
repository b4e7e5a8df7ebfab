//! The columns that a table is to have once a write is done, and the order of its rows.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::LogicalPlanBuilder;

use super::schema_change::{evolve, refuse_zone_casts};
use super::{Batch, TableWrite};
use crate::Result;
use crate::engine::{FormulaBinder, Session};
use crate::write::Clustering;
use incx_dbt::project::OnSchemaChange;
use incx_storage::format::{DataFile, Definition, FieldId, TableSchema};

pub struct Columns {
    pub schema: TableSchema,
    cluster_by: Vec<String>,
    /// `cluster_by`, bound to the schema.
    pub clustering: Clustering,
    /// The stored columns whose files must be rewritten.
    stale: Vec<FieldId>,
}

impl Columns {
    pub async fn new(session: &mut Session, schema: TableSchema, cluster_by: &[String]) -> Result<Self> {
        let clustering = FormulaBinder::new(session, &schema)?.clustering(cluster_by).await?;
        Ok(Self { schema, cluster_by: cluster_by.to_vec(), clustering, stale: Vec::new() })
    }

    /// The stored columns, once `on_schema_change` has been applied for the columns that are sent.
    pub async fn evolved(
        session: &mut Session,
        (stored, sent): (&TableSchema, &Schema),
        rule: OnSchemaChange,
        cluster_by: &[String],
        notices: &mut Vec<String>,
    ) -> Result<Self> {
        let evolution = evolve(stored, sent, rule)?;
        refuse_zone_casts(stored, &evolution.schema, sent, session.scope.time_zone)?;
        notices.extend(evolution.notices);
        Ok(Self { stale: evolution.stale, ..Self::new(session, evolution.schema, cluster_by).await? })
    }

    pub fn definition(&self) -> Definition {
        Definition::Table { schema: self.schema.clone(), cluster_by: self.cluster_by.clone() }
    }

    /// Gives the table these columns, and rewrites the files that would contradict them.
    pub async fn stage(&self, session: &mut Session, write: &mut TableWrite) -> Result<()> {
        let is_stale = |file: &DataFile| self.stale.iter().any(|id| file.stats.contains_key(id));
        if write.state().files.iter().any(|file| is_stale(file)) {
            let old = write.stored(session).dataset.keeping(|file| file.stored().is_some_and(is_stale));
            let plan = LogicalPlanBuilder::scan("stale", provider_as_source(Arc::new(old)), None)?.build()?;
            let (batch, least_rows) = (Batch::new(&plan, self), session.engine.resources.tuning.cluster_rows);
            let rewritten = batch.write(session, write, &batch.destination(write), least_rows).await;
            write.transaction.remove(is_stale);
            write.add(rewritten.map_err(|error| error.context("cannot retype the stored rows"))?.0);
        }
        write.transaction.define(self.definition());
        Ok(())
    }

    /// Makes files with these columns the table's only ones.
    pub fn replace(&self, write: &mut TableWrite, files: Vec<DataFile>) {
        write.rows.deleted += write.clear();
        write.transaction.define(self.definition());
        write.rows.inserted = write.add(files);
    }
}
