//! `source freshness`: a line for each source that has thresholds.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use incx::project::{Node, Project, Verdict};
use incx::run::{SourceAge, SourceResult};
use incx::{FileCounts, Result};
use indicatif::HumanDuration;
use serde_json::json;

use crate::args::Global;
use crate::inspect::Selectors;
use crate::log::{self, Kind, Level};
use crate::{Status, console};

#[derive(Subcommand)]
pub enum SourceVerb {
    /// Check how long ago each source was loaded, and write target/sources.json
    #[command(alias = "snapshot-freshness", after_help = "Example:\n  incx source freshness --select source:raw")]
    Freshness(FreshnessArgs),
}

#[derive(Args)]
pub struct FreshnessArgs {
    #[command(flatten)]
    selectors: Selectors,
    /// Write the results to this file instead
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub async fn run(SourceVerb::Freshness(args): &SourceVerb, global: &Global) -> Result<Status> {
    let project = Project::load(&global.options_for("freshness", false))?;
    let (runner, options) = (global.runner(project)?, global.run.options(args.selectors.choice())?);
    let results = runner.freshness(&options, &mut console::warning).await?;
    results.iter().for_each(|result| print(runner.project().node(result.node), result));
    if args.output.is_some() || global.run.writes_json() {
        let output = args.output.as_ref().and_then(|file| std::path::absolute(file).ok());
        runner.save_freshness(&results, output.as_deref())?;
    }
    Ok(if results.iter().any(SourceResult::is_failure) { Status::Failure } else { Status::Success })
}

fn print(node: &Node, result: &SourceResult) {
    let (source, table) = (node.source_name(), &node.name);
    let (label, level) = match result.age.as_ref().map(|age| age.verdict) {
        Ok(Verdict::Pass) => ("pass", Level::Info),
        Ok(Verdict::Warn) => ("WARN", Level::Warn),
        Ok(Verdict::Fail) => ("STALE", Level::Error),
        Err(_) => ("ERROR", Level::Error),
    };
    let detail = result.age.as_ref().map(|age| describe(age, result)).unwrap_or_default();
    let seconds = result.elapsed.as_secs_f64();
    let line = format!("{label:<5} {source}.{table}{detail} ({seconds:.2}s)");
    if log::is_json() {
        let data = json!({
            "status": result.status(),
            "source_name": source,
            "table_name": table,
            "execution_time": seconds,
            "node_info": { "unique_id": node.unique_id, "resource_type": "source", "node_name": table },
        });
        log::event(Kind("LogFreshnessResult", "Q018"), level, &line, data);
    } else if log::shows(level) {
        anstream::eprintln!("{line}");
    }
    result.age.as_ref().err().into_iter().for_each(console::error);
}

fn describe(age: &SourceAge, result: &SourceResult) -> String {
    let SourceAge { loaded_at, files: FileCounts { read, total }, .. } = age;
    let when = loaded_at.map_or("no rows".to_owned(), |time| {
        let age = HumanDuration((result.started - time).to_std().unwrap_or_default());
        format!("loaded {age} ago, at {}", time.format("%Y-%m-%d %H:%M:%S"))
    });
    if *total == 0 { format!(": {when}") } else { format!(": {when}; read {read} of {total} files") }
}
