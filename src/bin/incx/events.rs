//! A run's steps as the events that orchestrators read from dbt.

use chrono::{DateTime, Utc};
use incx::project::{Node, Project};
use incx::run::{NodeResult, OperationResult, Outcome, Report};
use serde_json::{Value as Json, json};

use crate::log::{self, Kind, Level};

/// Counts nodes as they end.
pub struct Events<'a> {
    project: &'a Project,
    pub total: usize,
    started: usize,
    finished: usize,
}

impl<'a> Events<'a> {
    pub fn new(project: &'a Project) -> Self {
        Self { project, total: 0, started: 0, finished: 0 }
    }

    pub fn started(&mut self, node: &Node) {
        self.started += 1;
        let (info, line) = (self.node_info(node, "started", Utc::now(), None), format!("start {}", node.name));
        log::event(Kind("NodeStart", "Q024"), Level::Debug, &line, json!({ "node_info": info }));
        let data =
            json!({ "node_info": info, "description": description(node), "index": self.started, "total": self.total });
        log::event(Kind("LogStartLine", "Q011"), Level::Info, &line, data);
    }

    /// `line` is the result as the text log has it.
    pub fn finished(&mut self, node: &Node, result: &NodeResult, level: Level, line: &str) {
        self.finished += 1;
        let (status, entry, now) = (result.outcome.status(), result.entry(self.project), Utc::now());
        let info = self.node_info(node, status, now - result.elapsed, Some(now));
        printed(&result.logs, &info);
        if let Some(sql) = &result.compiled {
            log::event(Kind("SQLQuery", "E016"), Level::Debug, sql, json!({ "node_info": info, "sql": sql }));
        }
        let mut data = json!({ "node_info": info, "status": status, "index": self.finished, "total": self.total, "execution_time": entry["execution_time"], "description": description(node) });
        let kind = match (&result.outcome, node.resource_type()) {
            (Outcome::Skipped { .. } | Outcome::Cancelled, _) => Kind("SkippingDetails", "Q034"),
            (_, "seed") => Kind("LogSeedResult", "Q016"),
            (_, "snapshot") => Kind("LogSnapshotResult", "Q015"),
            (_, "model") => Kind("LogModelResult", "Q012"),
            _ => {
                (data["name"], data["num_models"]) = (json!(node.name), json!(self.total));
                data["num_failures"] = entry["failures"].as_u64().unwrap_or(0).into();
                Kind("LogTestResult", "Q007")
            }
        };
        log::event(kind, level, line, data);
        if let Outcome::Built(built) | Outcome::PartlyBuilt { built, .. } = &result.outcome {
            for notice in &built.notices {
                log::event(log::NOTE, Level::Info, notice, json!({ "node_info": info, "msg": notice }));
            }
        }
        if let Some(message) = entry["message"].as_str().filter(|_| level == Level::Error) {
            log::event(Kind("RunResultError", "Z024"), level, message, json!({ "node_info": info, "msg": message }));
        }
        let run_result = json!({
            "status": status,
            "message": entry["message"].as_str().unwrap_or_default(),
            "timing_info": entry["timing"],
            "thread": entry["thread_id"],
            "execution_time": entry["execution_time"],
            "adapter_response": entry["adapter_response"],
            "num_failures": entry["failures"].as_u64().unwrap_or(0),
        });
        let data = json!({ "node_info": info, "run_result": run_result });
        log::event(Kind("NodeFinished", "Q025"), Level::Debug, line, data);
    }

    fn node_info(&self, node: &Node, status: &str, started: DateTime<Utc>, finished: Option<DateTime<Utc>>) -> Json {
        let entry = self.project.manifest_entry(node.id);
        let time = |time: DateTime<Utc>| time.format("%Y-%m-%dT%H:%M:%S%.6f").to_string();
        let text = |value: &Json| value.as_str().unwrap_or_default().to_owned();
        json!({
            "unique_id": node.unique_id,
            "resource_type": node.resource_type(),
            "node_name": node.name,
            "node_path": entry["path"],
            "node_status": status,
            "node_started_at": time(started),
            "node_finished_at": finished.map(time).unwrap_or_default(),
            "node_checksum": text(&entry["checksum"]["checksum"]),
            "node_relation": {
                "database": node.relation.database,
                "schema": node.relation.schema,
                "alias": node.relation.name,
                "relation_name": text(&entry["relation_name"]),
            },
            "materialized": text(&entry["config"]["materialized"]),
            "meta": entry["config"]["meta"],
        })
    }
}

fn description(node: &Node) -> String {
    format!("{} {}", node.resource_type(), node.name)
}

/// What Jinja logged.
pub fn printed(logs: &[String], node_info: &Json) {
    for line in logs {
        log::event(Kind("JinjaLogInfo", "I062"), Level::Info, line, json!({ "node_info": node_info, "msg": line }));
    }
}

pub fn operation(result: &OperationResult, level: Level, line: &str) {
    let resource_type = result.unique_id.split('.').next();
    let info = json!({ "unique_id": result.unique_id, "resource_type": resource_type, "node_name": result.name, "node_status": result.status() });
    printed(&result.logs, &info);
    let data = json!({ "node_info": info, "statement": result.name, "status": result.status(), "execution_time": result.elapsed.as_secs_f64() });
    log::event(Kind("LogHookEndLine", "Q033"), level, line, data);
    if let Some(Err(error)) = &result.outcome {
        let message = error.to_string();
        log::event(Kind("RunResultError", "Z024"), level, &message, json!({ "node_info": info, "msg": message }));
    }
}

pub fn ended(report: &Report, line: &str) {
    let statuses = report.results.iter().map(|result| result.outcome.status());
    let statuses: Vec<_> = statuses.chain(report.operations.iter().map(OperationResult::status)).collect();
    let count = |wanted: &[&str]| statuses.iter().filter(|status| wanted.contains(status)).count();
    let stats = json!({
        "pass": count(&["success", "pass"]),
        "warn": count(&["warn"]),
        "error": count(&["error", "fail", "partial success"]),
        "skip": count(&["skipped"]),
        "noop": 0,
        "total": statuses.len(),
    });
    log::event(Kind("StatsLine", "Z023"), Level::Info, line, json!({ "stats": stats }));
}
