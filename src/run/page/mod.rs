//! One HTML page that describes a project, its runs and its tables.
//!
//! Users' text enters the page only as JSON, and the script shows it only as text nodes. The page's policy allows
//! that one script and one style sheet, by their hashes, and no request.

mod node;
mod partitions;

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use chrono::Utc;
use futures::{StreamExt, stream};
use serde_json::{Value as Json, json};
use sha2::{Digest, Sha256};

use super::Runner;
use crate::Result;
use incx_dbt::project::{NodeId, read_artifact};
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
