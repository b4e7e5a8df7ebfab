//! `compile` and `show`: the SQL that a build would run now, and its first rows. Nothing is stored in the lake.

use std::path::PathBuf;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use futures::TryStreamExt;

use super::{RunOptions, Runner};
use crate::build::Pass;
use crate::engine::runtime::blocking;
use crate::{Error, Result};
use incx_dbt::project::{Materialization, NodeId, NodeKind, Rendered, Rendering, TextOf};
use incx_storage::format::Query;

/// A node's SQL, with its Jinja rendered.
#[derive(Clone, Debug)]
pub struct Compiled {
    /// One statement, with the ephemeral models that it reads as CTEs.
    pub sql: String,
    /// The file under `target/compiled` that now holds it.
    pub file: PathBuf,
    /// What its Jinja printed.
    pub logs: Vec<String>,
}

impl Runner {
    /// Compiles a model, a snapshot, a data test or an analysis. Other nodes have no SQL.
    pub async fn compile(&self, id: NodeId, options: &RunOptions) -> Result<Option<Compiled>> {
        let Some(rendered) = self.render_now(id, options).await? else { return Ok(None) };
        let sql = rendered.compiled();
        let file = self.project().write_artifact(self.project().node(id).sql_file("compiled"), &sql)?;
        Ok(Some(Compiled { sql, file, logs: rendered.logs }))
    }

    /// Renders a node that has SQL, with `is_incremental()` as the lake makes it.
    pub(super) async fn render_now(&self, id: NodeId, options: &RunOptions) -> Result<Option<Rendered>> {
        let node = self.project().node(id);
        if !matches!(node.resource_type(), "model" | "snapshot" | "test" | "analysis") {
            return Ok(None);
        }
        if let Some(error) = node.kind.error() {
            return Err(error.clone());
        }
        let is_refreshed = self.is_refreshed(id, options)?;
        let is_incremental = matches!(node.kind, NodeKind::Model(Ok(Materialization::Incremental(_))))
            && !is_refreshed
            && self.real_table(node).await?;
        let mut rendering = Rendering { is_incremental, ..self.rendering(id, options) };
        self.align(id, Pass { is_incremental, window: None }, is_refreshed, &mut rendering)?;
        blocking(|| self.project().render(id, &rendering)).map(Some)
    }

    /// Renders SQL that may use `ref()`, `source()` and the project's macros.
    pub fn compile_inline(&self, sql: &str, options: &RunOptions) -> Result<Rendered> {
        let (project, rendering) = (self.project(), self.text_rendering(options, &self.connection()));
        blocking(|| project.render_text(TextOf::Package(project.name()), sql, &rendering))
    }

    /// The query whose rows `show` prints: a node's own, or one that reads a seed's table or a source.
    pub async fn rows_query(&self, id: NodeId, options: &RunOptions) -> Result<Rendered> {
        if let Some(rendered) = self.render_now(id, options).await? {
            return Ok(rendered);
        }
        let node = self.project().node(id);
        let quoted = |name: &String| serde_json::Value::from(name.as_str());
        let reference = match (node.resource_type(), &node.fqn[..]) {
            ("source", [.., source, table]) => format!("source({}, {})", quoted(source), quoted(table)),
            ("seed", _) => format!("ref({}, {})", quoted(&node.fqn[0]), quoted(&node.name)),
            (kind, _) => return Err(Error::project(format!("{kind} `{}` has no rows to show", node.name))),
        };
        self.compile_inline(&format!("select * from {{{{ {reference} }}}}"), options)
    }

    /// A query's first rows. It stops there, so that its own `order by` and `limit` hold.
    pub async fn preview(&self, query: &Query, limit: Option<usize>) -> Result<RecordBatch> {
        let mut rows = self.engine.query(&self.scope(), query).await?;
        let (mut batches, mut wanted) = (Vec::new(), limit.unwrap_or(usize::MAX));
        while wanted > 0
            && let Some(batch) = rows.try_next().await?
        {
            let taken = batch.num_rows().min(wanted);
            batches.push(batch.slice(0, taken));
            wanted -= taken;
        }
        concat_batches(&rows.schema(), &batches).map_err(|error| Error::internal(error.to_string()))
    }
}
