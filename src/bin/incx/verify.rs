//! `verify`: a line for each model, and under it the drift by date, samples and notes.

use chrono::NaiveDate;
use clap::{Args, ValueEnum};
use incx::project::{Node, Project};
use incx::run::Verified;
use incx::{DriftCounts, Repaired, Result, Verification, VerifyOptions};
use indicatif::HumanCount;
use itertools::Itertools;
use serde_json::{Value as Json, json};

use crate::args::Global;
use crate::inspect::Selectors;
use crate::log::{self, SECRETS};
use crate::{Status, console};

/// `--format json` has them all.
const DATES_SHOWN: usize = 20;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Style {
    #[value(alias = "table")]
    Text,
    Json,
}

#[derive(Args)]
pub struct VerifyArgs {
    #[command(flatten)]
    selectors: Selectors,
    /// Compare only the rows of this date and later, such as 2025-03-01
    #[arg(long, value_name = "DATE")]
    since: Option<NaiveDate>,
    /// Add the missing rows and correct the different ones, in one commit
    #[arg(long)]
    repair: bool,
    /// With --repair, also delete the rows that a full refresh would not have
    #[arg(long, requires = "repair")]
    delete_extra: bool,
    /// How the result is written
    #[arg(long, default_value = "text")]
    format: Style,
}

pub async fn run(args: &VerifyArgs, global: &Global) -> Result<Status> {
    let project = Project::load(&global.project_options(false))?;
    let (runner, options) = (global.runner(project)?, global.run.options(args.selectors.choice())?);
    let wanted = VerifyOptions { since: args.since, repair: args.repair, delete_extra: args.delete_extra };
    let is_right = |result: &Verified| result.outcome.as_ref().is_ok_and(Verification::is_right);
    let mut print = |result: &Verified| {
        if args.format == Style::Text && !(log::is_quiet() && is_right(result)) {
            tell(runner.project().node(result.node), result, args);
        }
    };
    let results = runner.verify(&options, &wanted, &mut console::warning, &mut print).await?;
    if args.format == Style::Json {
        let entries = results.iter().map(|result| entry(runner.project().node(result.node), result));
        console::answer(&SECRETS.hide(format!("{:#}\n", entries.collect::<Json>())))?;
    }
    Ok(if results.iter().all(is_right) { Status::Success } else { Status::Failure })
}

fn status(report: &Verification) -> &'static str {
    match (report.is_right(), report.repaired) {
        (true, None) => "ok",
        (true, Some(_)) => "repaired",
        (false, _) => "drift",
    }
}

fn entry(node: &Node, result: &Verified) -> Json {
    let report = result.outcome.as_ref();
    let error = report.map_or_else(Some, |report| report.refusal.as_ref());
    let mut entry = json!({
        "model": node.listed_name(),
        "unique_id": node.unique_id,
        "status": report.map_or("error", status),
        "error": error.map(ToString::to_string),
        "seconds": result.elapsed.as_secs_f64(),
    });
    if let (Some(entry), Json::Object(found)) = (entry.as_object_mut(), json!(report.ok())) {
        entry.extend(found);
    }
    entry
}

fn tell(node: &Node, result: &Verified, args: &VerifyArgs) {
    let (name, seconds) = (node.listed_name(), result.elapsed.as_secs_f64());
    let report = match &result.outcome {
        Ok(report) => report,
        Err(error) => {
            console::say(format!("ERROR {name} ({seconds:.2}s)"));
            return console::error(error);
        }
    };
    let (rows, since) = (HumanCount(report.rows_expected), args.since.map(|date| format!(" since {date}")));
    let found = match report.drift == DriftCounts::default() {
        true => format!("{rows} row(s){} equal a full refresh", since.unwrap_or_default()),
        false => format!("{}, of {rows} row(s){}", counts(report.drift), since.unwrap_or_default()),
    };
    let label = if report.is_right() { status(report) } else { "DRIFT" };
    console::say(format!("{label:<5} {name} v{}: {found} ({seconds:.2}s)", report.version));
    for line in details(report).into_iter().chain(next_steps(node, report, args)) {
        // Values are the user's data, which must not drive the terminal.
        console::say(format!("      {}", line.replace(char::is_control, " ")));
    }
    report.refusal.iter().for_each(console::error);
}

fn counts(DriftCounts { missing, extra, different }: DriftCounts) -> String {
    let kinds = [(missing, "missing"), (extra, "extra"), (different, "different")];
    kinds.iter().filter(|(rows, _)| *rows > 0).map(|(rows, kind)| format!("{} {kind}", HumanCount(*rows))).join(", ")
}

fn details(report: &Verification) -> Vec<String> {
    let dates = report.dates.iter().take(DATES_SHOWN);
    let date = |date: Option<NaiveDate>| date.map_or("no date".to_owned(), |date| date.to_string());
    let mut lines = dates.map(|drift| format!("{}: {}", date(drift.date), counts(drift.rows))).collect_vec();
    if report.dates.len() > DATES_SHOWN {
        lines.push(format!("and {} more date(s), which `--format json` lists", report.dates.len() - DATES_SHOWN));
    }
    if !report.columns.is_empty() {
        let mut columns = report.columns.iter().map(|(column, rows)| format!("{column} ({})", HumanCount(*rows)));
        lines.push(format!("columns that differ: {}", columns.join(", ")));
    }
    for sample in &report.samples {
        let values =
            sample.values.iter().map(|it| format!("; {} is {}, and should be {}", it.column, it.stored, it.expected));
        let date = sample.date.map(|date| format!(" on {date}")).unwrap_or_default();
        lines.push(format!("{}: {}{date}{}", sample.kind, sample.key, values.format("")));
    }
    lines.extend(report.left_out.iter().map(|left| format!("left out `{}`: {}", left.column, left.reason)));
    lines.extend(report.notes.iter().map(|note| format!("note: {note}")));
    lines
}

fn next_steps(node: &Node, report: &Verification, args: &VerifyArgs) -> Vec<String> {
    let (mut lines, DriftCounts { missing, extra, different }) = (Vec::new(), report.drift);
    if let Some(Repaired { version, rows, .. }) = report.repaired {
        let [inserted, updated, deleted] = [rows.inserted, rows.updated, rows.deleted].map(HumanCount);
        lines.push(format!("repaired in v{version}: {inserted} inserted, {updated} updated, {deleted} deleted"));
        lines.push(format!("to undo it: incx restore {} --version {}", node.relation, report.version));
    }
    let since = args.since.map(|date| format!(" --since {date}")).unwrap_or_default();
    let command = format!("incx verify --select {}{since} --repair", node.name);
    if !args.repair && missing + different > 0 {
        lines.push(format!("to fix it: {command}"));
    }
    if !args.delete_extra && extra > 0 {
        lines.push(format!(
            "extra rows may be history that the source has dropped; to delete them: {command} --delete-extra"
        ));
    }
    lines
}
