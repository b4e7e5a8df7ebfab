//! `plan`, `advise` and `report`, which look at a project and its lake and change neither.

use std::fs;
use std::path::PathBuf;

use clap::Args;
use incx::project::{Node, Project};
use incx::run::{Advice, NodePlan, RunOptions, Runner};
use incx::{Amount, Error, Forecast, InputPlan, Result};
use indicatif::HumanBytes;
use itertools::Itertools;
use serde_json::{Value as Json, json};

use crate::args::Global;
use crate::inspect::{Selectors, select};
use crate::log::SECRETS;
use crate::verify::Style;
use crate::{Status, console};

#[derive(Args)]
pub struct AdviseArgs {
    #[command(flatten)]
    selectors: Selectors,
    /// How the answer is written
    #[arg(long, default_value = "text")]
    format: Style,
}

#[derive(Args)]
pub struct PlanArgs {
    #[command(flatten)]
    common: AdviseArgs,
    /// Plan a build that has this flag
    #[arg(long, short)]
    full_refresh: bool,
}

#[derive(Args)]
pub struct ReportArgs {
    #[command(flatten)]
    selectors: Selectors,
    /// The file to write [default: report.html in the target folder]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
}

fn open(args: &AdviseArgs, full_refresh: bool, global: &Global) -> Result<(Runner, RunOptions)> {
    let project = Project::load(&global.project_options(full_refresh))?;
    Ok((global.runner(project)?, RunOptions { full_refresh, ..global.run.options(args.selectors.choice())? }))
}

fn answer(text: String) -> Result<()> {
    console::answer(&format!("{}\n", SECRETS.hide(text)))
}

/// An object's fields, after those that name its node.
fn entry(node: &Node, fields: Json) -> Json {
    let mut entry = json!({ "name": node.listed_name(), "unique_id": node.unique_id });
    fields.as_object().into_iter().flatten().for_each(|(key, value)| entry[key] = value.clone());
    entry
}

pub async fn plan(args: &PlanArgs, global: &Global) -> Result<Status> {
    let (runner, options) = open(&args.common, args.full_refresh, global)?;
    let (plans, project) = (runner.plan(&options, &mut console::warning).await?, runner.project());
    let mut entries = Vec::new();
    for NodePlan { node, forecast, waits_for } in &plans {
        let (node, waits_for) = (project.node(*node), waits_for.iter().map(|&id| project.node(id).listed_name()));
        match (args.common.format, forecast) {
            (Style::Json, _) => {
                let fields =
                    forecast.as_ref().map_or_else(|error| json!({ "error": error.to_string() }), |found| json!(found));
                let mut entry = entry(node, fields);
                entry["waits_for"] = waits_for.collect();
                entries.push(entry);
            }
            (Style::Text, Ok(forecast)) => answer(describe(node, forecast, &waits_for.collect_vec()))?,
            (Style::Text, Err(error)) => {
                answer(format!("{}: would fail", node.listed_name()))?;
                console::error(error);
            }
        }
    }
    if args.common.format == Style::Json {
        answer(format!("{:#}", Json::from(entries)))?;
    } else if plans.is_empty() {
        console::aside("nothing to plan: no model, seed or snapshot is selected");
    }
    Ok(if plans.iter().all(|plan| plan.forecast.is_ok()) { Status::Success } else { Status::Failure })
}

fn describe(node: &Node, forecast: &Forecast, waits_for: &[String]) -> String {
    let mut lines = vec![format!("{}: {} ({})", node.listed_name(), forecast.action.name(), forecast.reason)];
    if !waits_for.is_empty() && !forecast.inputs.is_empty() {
        lines.push(format!("{} may change first; these figures are from before that", waits_for.join(", ")));
    }
    lines.extend(forecast.watermarks.iter().map(|value| format!("watermark: {value}")));
    lines.extend(forecast.windows.iter().map(|window| format!("window: {window}")));
    for InputPlan { name, total, read, pruned, skipped, obstacles } in &forecast.inputs {
        let size = |amount: &Amount| HumanBytes(amount.bytes);
        let mut line = format!("{name}: reads {} of {} files ({})", read.files, total.files, size(read));
        for (amount, fate) in [(pruned, "pruned"), (skipped, "skipped as already stored")] {
            if amount.files > 0 {
                line += &format!("; {} {fate} ({})", amount.files, size(amount));
            }
        }
        lines.push(line);
        lines.extend(obstacles.iter().map(|obstacle| format!("  cannot prune: {obstacle}")));
    }
    lines.extend(forecast.notices.iter().map(|notice| format!("note: {notice}")));
    lines.join("\n    ")
}

pub async fn advise(args: &AdviseArgs, global: &Global) -> Result<Status> {
    let (runner, options) = open(args, false, global)?;
    let (advice, project) = (runner.advise(&options, &mut console::warning).await?, runner.project());
    if args.format == Style::Json {
        let entries: Json = advice.iter().map(|advice| entry(project.node(advice.node), json!(advice))).collect();
        answer(format!("{entries:#}"))?;
    } else if advice.is_empty() {
        console::aside("nothing to suggest");
    } else {
        for Advice { node, suggestion, reason, .. } in &advice {
            answer(format!("{}: {suggestion}\n    {reason}", project.node(*node).listed_name()))?;
        }
    }
    Ok(Status::Success)
}

pub async fn report(args: ReportArgs, global: &Global) -> Result<Status> {
    let project = Project::load(&global.project_options(false))?;
    let nodes = select(&project, &args.selectors, global)?;
    let file = args.output.unwrap_or_else(|| project.target_path().join("report.html"));
    let page = global.runner(project)?.report_page(&nodes).await?;
    file.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&file, page)).map_err(|error| {
        Error::storage(format!("cannot write {}: {error}", file.display()))
            .with_hint("name another file with `--output`")
    })?;
    console::report(format_args!("wrote {}", file.display()));
    Ok(Status::Success)
}
