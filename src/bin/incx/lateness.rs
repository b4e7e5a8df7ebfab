//! `lateness`: percentiles, a histogram, a recommended window, and how the current one does.

use clap::Args;
use incx::project::{NodeId, Project};
use incx::run::{Choice, Lateness, LatenessBand, LatenessOptions, Lookback, RunOptions};
use incx::{Error, Result};
use indicatif::HumanCount;
use itertools::Itertools;
use serde_json::json;

use crate::args::Global;
use crate::log::SECRETS;
use crate::verify::Style;
use crate::{Status, console};

const BAR_WIDTH: u64 = 40;

#[derive(Args)]
pub struct LatenessArgs {
    /// A model, or a source as raw.events
    #[arg(required_unless_present = "select", conflicts_with = "select")]
    node: Option<String>,
    /// The same, as a selector that matches one node
    #[arg(long, short, value_name = "SELECTOR")]
    select: Option<String>,
    /// When the event happened [default: the nearest `event_time`]
    #[arg(long, value_name = "COLUMN")]
    event_time: Option<String>,
    /// When its row was loaded [default: the nearest source's `loaded_at_field`]
    #[arg(long, alias = "load-time", value_name = "COLUMN")]
    loaded_at: Option<String>,
    /// Count the rows loaded within this many days of the newest load; 0 for all
    #[arg(long, default_value_t = LatenessOptions::default().days, value_name = "N")]
    days: u32,
    /// How the result is written
    #[arg(long, default_value = "text")]
    format: Style,
}

pub async fn run(args: &LatenessArgs, global: &Global) -> Result<Status> {
    let project = Project::load(&global.project_options(false))?;
    let name = args.node.iter().chain(&args.select).join("");
    let options = global.run.options(Choice { select: vec![name.clone()], ..Choice::default() })?;
    let id = find(&project, &name, &options)?;
    let runner = global.runner(project)?.for_reading(None, &options, "lateness").await?;
    let wanted =
        LatenessOptions { event_time: args.event_time.clone(), loaded_at: args.loaded_at.clone(), days: args.days };
    let found = runner.lateness(id, &wanted, &options).await?;
    console::answer(&SECRETS.hide(match args.format {
        Style::Json => format!("{:#}\n", json!(found)),
        Style::Text => describe(&found).into_iter().map(|line| line + "\n").collect(),
    }))?;
    Ok(Status::Success)
}

fn find(project: &Project, name: &str, options: &RunOptions) -> Result<NodeId> {
    let has_rows = |id: &NodeId| matches!(project.node(*id).resource_type(), "model" | "source" | "seed" | "snapshot");
    let named = project.nodes().iter().filter(|node| node.listed_name() == name).map(|node| node.id);
    let mut found = named.filter(has_rows).collect_vec();
    if found.is_empty() {
        found = options.select(project, &mut |_| {})?.into_iter().filter(has_rows).collect();
    }
    found.iter().copied().exactly_one().map_err(|_| {
        Error::project(format!("`{name}` matches {} models and sources", found.len()))
            .with_hint("name one model, or one source as SOURCE.TABLE; `incx ls` lists them")
    })
}

fn describe(found: &Lateness) -> Vec<String> {
    let (spread, Lateness { measured, event_time, loaded_at, .. }) = (&found.spread, found);
    let from = found.loaded_from.map(|from| format!(" loaded since {}", from.format("%F %T"))).unwrap_or_default();
    let mut lines =
        vec![format!("{measured}: from {event_time} to {loaded_at}, in {} row(s){from}", HumanCount(spread.rows))];
    if found.rows_without_time > 0 {
        lines.push(format!("left out {} row(s) with a NULL time", HumanCount(found.rows_without_time)));
    }
    lines.push(String::new());
    let figures = [spread.p50_minutes, spread.p95_minutes, spread.p99_minutes, spread.max_minutes as f64];
    for (name, minutes) in ["median", "95th percentile", "99th percentile", "maximum"].into_iter().zip(figures) {
        let long = if minutes.abs() >= 60.0 { format!(" ({})", period(minutes)) } else { String::new() };
        lines.push(format!("  {name:<16}{minutes} minutes{long}"));
    }
    lines.push(String::new());
    let tallest = spread.histogram.iter().map(|band| band.rows).max().unwrap_or(1);
    for band in &spread.histogram {
        let (bar, rows) =
            ("█".repeat((band.rows * BAR_WIDTH).div_ceil(tallest) as usize), HumanCount(band.rows).to_string());
        let line = format!("  {:<20}{rows:>13} {:>7}  {bar}", range(band), share(band.rows, spread.rows));
        lines.push(line.trim_end().to_owned());
    }
    lines.push(format!(
        "\nrecommended window: {}, about twice the 99th percentile; {} row(s) came later than that",
        period(spread.recommended_minutes as f64),
        HumanCount(spread.rows_past_recommended)
    ));
    lines.extend(found.windows.iter().map(|window| judge(window, spread.rows)));
    lines
}

fn judge(window: &Lookback, rows: u64) -> String {
    let Lookback { model, column, minutes, rows_read_again, rows_stored, .. } = window;
    let misses = match window.rows_missed {
        _ if window.is_on_load_time => "is on the load time, so it misses no late event".to_owned(),
        Some(missed) => format!("would miss {} row(s) ({})", HumanCount(missed), share(missed, rows)),
        None => "is on neither of these times, so what it misses is unknown".to_owned(),
    };
    format!(
        "{model}: its window of {} on {column} {misses}, and reads again {} of {} stored row(s) ({})",
        period(*minutes),
        HumanCount(*rows_read_again),
        HumanCount(*rows_stored),
        share(*rows_read_again, *rows_stored)
    )
}

fn range(band: &LatenessBand) -> String {
    match [band.from_minutes, band.below_minutes].map(|edge| edge.map(|minutes| period(minutes as f64))) {
        [None, _] => "before the event".to_owned(),
        [Some(from), None] => format!("{from} or more"),
        [_, Some(below)] => format!("under {below}"),
    }
}

fn period(minutes: f64) -> String {
    let (size, unit) = match minutes.abs() {
        length if length >= 2880.0 || minutes == 1440.0 => (1440.0, "day"),
        60.0.. => (60.0, "hour"),
        _ => (1.0, "minute"),
    };
    let count = (minutes / size * 10.0).round() / 10.0;
    format!("{count} {unit}{}", if count == 1.0 { "" } else { "s" })
}

fn share(part: u64, whole: u64) -> String {
    format!("{:.2}%", 100.0 * part as f64 / whole.max(1) as f64)
}
