//! Results in words, and as version 6 of dbt's `run_results.json` has them.

use std::time::Duration;

use chrono::{DateTime, Utc};
use itertools::Itertools;
use serde_json::{Value as Json, json};

use super::{NodeResult, OperationResult, Outcome};
use crate::commit::{Action, Built};
use crate::{FileCounts, RowCounts};
use incx_dbt::project::{Project, Verdict, timestamp};

const CURRENT: &str = "current: skipped, since nothing changed";

impl Outcome {
    /// dbt's word for it, such as `success`, `warn` or `skipped`.
    pub fn status(&self) -> &'static str {
        match self {
            Self::Built(_) | Self::Kept => "success",
            Self::PartlyBuilt { .. } => "partial success",
            Self::Tested { verdict: Verdict::Pass, .. } => "pass",
            Self::Tested { verdict: Verdict::Warn, .. } => "warn",
            Self::Tested { verdict: Verdict::Fail, .. } => "fail",
            Self::Error(_) => "error",
            Self::Skipped { .. } | Self::Cancelled => "skipped",
        }
    }
}

impl NodeResult {
    /// What came of the node, in a line. It is empty for an error, and for a test with nothing to tell.
    pub fn summary(&self, project: &Project) -> String {
        match &self.outcome {
            Outcome::Built(built) | Outcome::PartlyBuilt { built, .. } => {
                let batches =
                    self.batches.as_ref().map(|batches| match (batches.successful.len(), batches.failed.len()) {
                        (1, 0) => "; 1 batch".to_owned(),
                        (stored, 0) => format!("; {stored} batches"),
                        (stored, failed) => format!("; {stored} of {} batches", stored + failed),
                    });
                describe(built) + &batches.unwrap_or_default()
            }
            Outcome::Kept => "checked; --empty leaves its stored rows alone".to_owned(),
            Outcome::Tested { verdict, failures, files, .. } => {
                let rows = if *failures == 1 { "row" } else { "rows" };
                let failing = (*verdict != Verdict::Pass).then(|| format!("{failures} failing {rows}"));
                let read = match files {
                    Some(files) => (files.total > 0).then(|| format!("read {} of {} files", files.read, files.total)),
                    None => Some(CURRENT.to_owned()),
                };
                failing.into_iter().chain(read).join("; ")
            }
            Outcome::Error(_) => String::new(),
            Outcome::Cancelled => "cancelled".to_owned(),
            Outcome::Skipped { because_of: Some(failed) } => format!("{} failed", project.node(*failed).listed_name()),
            Outcome::Skipped { because_of: None } => "an on-run-start hook failed".to_owned(),
        }
    }

    /// Its entry in `run_results.json`.
    pub fn entry(&self, project: &Project) -> Json {
        let (node, summary) = (project.node(self.node), self.summary(project));
        let (message, failures) = match &self.outcome {
            Outcome::Error(error) | Outcome::PartlyBuilt { error, .. } => (Some(error.to_string()), None),
            Outcome::Tested { verdict: Verdict::Pass, .. } => (None, Some(0)),
            Outcome::Tested { failures, detail, .. } => {
                (Some([&summary].into_iter().chain(detail).join("\n")), Some(*failures))
            }
            _ => (Some(summary.clone()), None),
        };
        let mut entry = entry(&node.unique_id, self.outcome.status(), self.elapsed, self.compiled.as_deref());
        (entry["message"], entry["failures"]) = (json!(message), json!(failures));
        entry["relation_name"] = json!(project.relation_name(node));
        if let Outcome::Built(built) | Outcome::PartlyBuilt { built, .. } = &self.outcome {
            let rows_affected = built.rows.inserted + built.rows.updated + built.rows.deleted;
            entry["adapter_response"] = json!({ "_message": summary, "code": "SUCCESS", "rows_affected": rows_affected, "table_version": built.version });
        }
        if let Some(batches) = &self.batches {
            let spelt = |windows: &[super::Window]| {
                windows.iter().map(|(start, end)| [start.to_rfc3339(), end.to_rfc3339()]).collect_vec()
            };
            entry["batch_results"] =
                json!({ "successful": spelt(&batches.successful), "failed": spelt(&batches.failed) });
        }
        entry
    }
}

impl OperationResult {
    /// dbt's word for what came of it.
    pub fn status(&self) -> &'static str {
        match self.outcome {
            Some(Ok(())) => "success",
            Some(Err(_)) => "error",
            None => "skipped",
        }
    }

    pub(super) fn entry(&self) -> Json {
        let mut entry = entry(&self.unique_id, self.status(), self.elapsed, self.compiled.as_deref());
        let error = self.outcome.as_ref().and_then(|outcome| outcome.as_ref().err());
        (entry["message"], entry["failures"]) =
            (json!(error.map(ToString::to_string)), json!(u8::from(error.is_some())));
        entry
    }
}

/// Makes the entry of work that succeeded say that it was not published.
pub(super) fn hold_back(entry: &mut Json) {
    if entry["status"] == "success" {
        (entry["status"], entry["adapter_response"]) = ("skipped".into(), json!({}));
        entry["message"] = "held back, since the atomic run did not go through".into();
    }
}

/// The entry of work that has just ended. Readers look for both of dbt's phases, though here they are one.
fn entry(unique_id: &str, status: &str, elapsed: Duration, compiled: Option<&str>) -> Json {
    let phase = |name, from: DateTime<Utc>, to| json!({ "name": name, "started_at": timestamp(from), "completed_at": timestamp(to) });
    let now = Utc::now();
    let timing = (status != "skipped")
        .then(|| vec![phase("compile", now - elapsed, now - elapsed), phase("execute", now - elapsed, now)]);
    json!({
        "status": status,
        "timing": timing.unwrap_or_default(),
        "thread_id": "main",
        "execution_time": elapsed.as_secs_f64(),
        "adapter_response": {},
        "message": null,
        "failures": null,
        "unique_id": unique_id,
        "compiled": compiled.is_some(),
        "compiled_code": compiled,
        "relation_name": null,
        "batch_results": null,
    })
}

fn describe(built: &Built) -> String {
    let kind = match built.action {
        Action::View => return "view".to_owned(),
        Action::Current => return format!("v{} {CURRENT}", built.version),
        other => other.name(),
    };
    let RowCounts { inserted, updated, deleted, unchanged } = built.rows;
    let rows = format!("{inserted} inserted, {updated} updated, {deleted} deleted, {unchanged} unchanged");
    let files = [(&built.input_files, "input"), (&built.table_files, "table")].into_iter();
    let files = files.filter(|(files, _)| files.total > 0);
    let files = files.map(|(FileCounts { read, total }, of)| format!("{read} of {total} {of} files")).join(", ");
    let clauses = [
        (!files.is_empty()).then(|| format!("read {files}")),
        (built.executors > 0).then(|| format!("written by {} executor(s)", built.executors)),
        (built.files_compacted > 0).then(|| format!("compacted {} file(s)", built.files_compacted)),
        built.reason.clone().filter(|_| built.action != Action::Rebuilt),
    ];
    let reason = built.reason.as_ref().filter(|_| built.action == Action::Rebuilt);
    let reason = reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
    format!("v{} {kind}{reason}: {}", built.version, [rows].into_iter().chain(clauses.into_iter().flatten()).join("; "))
}
