//! A node's or a text's SQL and first rows, with nothing stored.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use futures::TryStreamExt;

use super::{RunOptions, Runner};
use crate::engine::runtime::blocking;
use crate::{Error, Result};
use incx_dbt::project::{NodeId, Rendered, TextOf};
use incx_storage::format::Query;

impl Runner {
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
