//! Renders nodes to the SQL that a build would run now, and writes it where dbt does.

use std::path::PathBuf;

use super::{RunOptions, Runner};
use crate::Result;
use crate::build::Pass;
use crate::engine::runtime::blocking;
use incx_dbt::project::{Materialization, NodeId, NodeKind, Rendered, Rendering};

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
}
