//! What the page is told of one node.

use serde_json::{Value as Json, json};

use super::partitions;
use crate::Result;
use crate::dialect::statement::spell_type;
use crate::run::{RunRecord, Runner};
use incx_dbt::project::{Node, Secrets};
use incx_storage::format::{TableSchema, find_name};

impl Runner {
    pub(super) async fn page_entry(&self, node: &Node, runs: &[RunRecord], last_error: Option<&String>) -> Json {
        let project = self.project();
        let (stored, unreadable) = match self.stored(node, runs).await {
            Ok(stored) => (stored, None),
            // It may quote the lake's address, which a profile can take from a secret.
            Err(error) => (None, Some(Secrets::of_process().hide(error.to_string()))),
        };
        let (schema, table) = stored.unwrap_or_default();
        let still_fails = runs.last().is_none_or(|run| run.status == "error");
        let error = node.kind.error().map(ToString::to_string).or(last_error.filter(|_| still_fails).cloned());
        json!({
            "id": node.unique_id,
            "name": node.listed_name(),
            "type": node.resource_type(),
            "materialized": node.config.get("materialized"),
            "strategy": node.config.get("incremental_strategy"),
            "key": node.config.get("unique_key"),
            "path": node.path.to_string_lossy(),
            "relation": project.relation_name(node),
            "description": node.description,
            "tags": node.tags,
            "parents": node.parents.iter().map(|&parent| &project.node(parent).unique_id).collect::<Vec<_>>(),
            "columns": self.page_columns(node, &schema),
            "runs": runs.iter().map(run).collect::<Json>(),
            "table": table,
            "error": error,
            "unreadable": unreadable,
        })
    }

    /// The columns of the node's table or view, and the table's map.
    async fn stored(&self, node: &Node, runs: &[RunRecord]) -> Result<Option<(TableSchema, Json)>> {
        if self.project().relation_name(node).is_none() {
            return Ok(None);
        }
        let Some(table) = self.engine.lake.snapshot(&node.relation).await? else { return Ok(None) };
        if let Some(schema) = table.state.schema() {
            return Ok(Some((schema.clone(), partitions::map(&table, runs).await?)));
        }
        let session = self.session();
        let columns = session.catalog.directory().columns(&table, &session.scope).await?;
        Ok(Some((columns, Json::Null)))
    }

    /// The stored columns, and then those that are only described.
    fn page_columns(&self, node: &Node, schema: &TableSchema) -> Json {
        let described = node.columns.iter().map(|column| column.name.as_str());
        let stored = schema.columns.iter().map(|column| {
            let description = find_name(described.clone(), &column.name).map(|at| &node.columns[at].description);
            let kind = spell_type(&column.kind.arrow(), self.project().target().dialect);
            json!({ "name": column.name, "type": kind, "description": description })
        });
        let others = node.columns.iter().filter(|column| schema.position(&column.name).is_none()).map(|column| {
            let mut entries = node.properties["columns"].as_array().into_iter().flatten();
            let written = entries.find(|written| written["name"] == column.name.as_str());
            let kind = written.and_then(|written| written["data_type"].as_str());
            json!({ "name": column.name, "type": kind, "description": column.description, "absent": !schema.columns.is_empty() })
        });
        stored.chain(others).collect()
    }
}

fn run(record: &RunRecord) -> Json {
    let mut run = json!({ "time": record.time, "seconds": record.seconds, "status": record.status });
    if let Some(failures) = record.failures {
        run["failures"] = failures.into();
    }
    if let Some(action) = record.action {
        run["action"] = format!("{action:?}").to_lowercase().into();
        (run["rows"], run["changes"]) = (record.table_rows.into(), json!(record.rows));
        run["files"] = json!([record.files_read, record.files_total]);
    }
    run
}
