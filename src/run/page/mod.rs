//! One HTML page that describes a project, its runs and its tables.
//!
//! Users' text enters the page only as JSON, and the script shows it only as text nodes. The page's policy allows
//! that one script and one style sheet, by their hashes, and no request.

mod partitions;

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use chrono::Utc;
use futures::{StreamExt, stream};
use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};

use super::{RunRecord, Runner};
use crate::Result;
use crate::dialect::statement::spell_type;
use incx_dbt::project::{Node, NodeId, Secrets, read_artifact};
use incx_storage::format::{TableSchema, find_name};
use incx_storage::table::REQUESTS_AT_ONCE;

const STYLE: &str = include_str!("page.css");
const SCRIPT: &str = concat!(
    include_str!("elements.js"),
    include_str!("charts.js"),
    include_str!("lineage.js"),
    include_str!("views.js"),
    include_str!("app.js"),
);

impl Runner {
    /// A self-contained HTML page about these nodes. It reads tables' logs, and none of their rows.
    ///
    /// A table that cannot be read is no error: its part of the page says why.
    pub async fn report_page(&self, nodes: &[NodeId]) -> Result<String> {
        let (project, records, errors) = (self.project(), self.records().await?, self.last_errors());
        let mut entries = Vec::new();
        for node in nodes.iter().map(|&id| project.node(id)) {
            let runs = records.get(&node.unique_id).map(Vec::as_slice).unwrap_or_default();
            entries.push(self.page_entry(node, runs, errors.get(&node.unique_id)));
        }
        let entries: Vec<_> = stream::iter(entries).buffered(REQUESTS_AT_ONCE).collect().await;
        let mut data = json!({
            "project": project.name(),
            "target": project.target().name,
            "time": Utc::now(),
            "version": env!("CARGO_PKG_VERSION"),
        });
        data["nodes"] = entries.into();
        project.secrets().hide_in(&mut data);
        Ok(page(&data))
    }

    /// Run records keep no messages, so these come from the last run's results, if it was on this target.
    fn last_errors(&self) -> HashMap<String, String> {
        let last: Json =
            read_artifact(self.project().target_path(), "run_results.json", "run-results").unwrap_or_default();
        let is_here = last["args"]["target"] == self.project().target().name.as_str();
        let results = last["results"].as_array().into_iter().flatten();
        let errors = results.filter(|result| is_here && result["status"] == "error");
        let text = |value: &Json| value.as_str().map(str::to_owned);
        errors.filter_map(|result| text(&result["unique_id"]).zip(text(&result["message"]))).collect()
    }

    /// What the page is told of one node.
    async fn page_entry(&self, node: &Node, runs: &[RunRecord], last_error: Option<&String>) -> Json {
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

fn page(data: &Json) -> String {
    // A browser hashes the text after it has normalised line ends.
    let [style, script] = [STYLE, SCRIPT].map(|text| text.replace("\r\n", "\n"));
    let hash = |text: &str| BASE64_STANDARD.encode(Sha256::digest(text));
    format!(
        include_str!("page.html"),
        style_hash = hash(&style),
        script_hash = hash(&script),
        style = style,
        script = script,
        // Only `<` can end the element or start a comment in it.
        data = data.to_string().replace('<', "\\u003c"),
    )
}
