//! Tells of a run: a line for each node and hook as it ends, then a summary.

use std::fmt::Display;
use std::io::{self, IsTerminal};
use std::pin::pin;
use std::time::Instant;

use anstyle::AnsiColor;
use incx::project::{Node, Project, Verdict};
use incx::run::{Event, NodeResult, Operation, OperationResult, Outcome, Publication, Report, RunOptions, Runner};
use incx::{Error, ErrorKind, Result};
use itertools::Itertools;
use parking_lot::Mutex;

use crate::Status;
use crate::bars::{self, Bars};
use crate::console::{self, say};
use crate::events::{self, Events};
use crate::log::{self, Level};

/// Runs the nodes, or else the operation. `started` is when the command was.
pub async fn watch(
    runner: &Runner,
    options: &RunOptions,
    operation: Option<&Operation>,
    started: Instant,
) -> Result<Status> {
    let (bars, mut events) = (Mutex::new(Bars::default()), Events::new(runner.project()));
    let mut on_event = |event: Event<'_>| match event {
        Event::Warning(warning) => console::warning(warning),
        Event::Selected { nodes } => (bars.lock().selected, events.total) = (nodes, nodes),
        Event::Started { node, .. } if log::is_json() => events.started(node),
        Event::Started { node, progress } => {
            if log::shows(Level::Debug) {
                say(format_args!("start {}", node.listed_name()));
            }
            bars.lock().start(node, progress);
        }
        Event::Finished { node, result } => {
            let (mark, line) = (Mark::of(&result.outcome), result_line(runner.project(), node, result));
            if log::is_json() {
                events.finished(node, result, mark.level(), &line);
            } else if log::shows(if result.outcome.is_failure() { Level::Error } else { mark.level() }) {
                bars.lock().finish(node.id, || print_result(node, result, &line, runner.is_atomic(options)));
            }
        }
        Event::Operation(result) => print_operation(result, operation.is_some()),
        _ => {}
    };
    let report = match operation {
        Some(operation) => runner.run_operation(operation, options, &mut on_event).await?,
        None => with_bars(runner.run(options, &mut on_event), &bars).await?,
    };
    summarize(&report, started);
    match &report.publication {
        Some(Publication::Published) if !log::is_quiet() => console::aside("Published in one commit"),
        Some(Publication::HeldBack { relations }) => {
            let error = Error::new(
                ErrorKind::Data,
                format!("nothing was published, and {relations} table(s) and view(s) are held back"),
            );
            console::error(&error.with_hint("`incx query --staged` and `incx show --staged` read them"));
        }
        Some(Publication::Failed(error)) => console::error(&error.clone().context("the atomic run did not go through")),
        _ => {}
    }
    Ok(if report.succeeded() { Status::Success } else { Status::Failure })
}

async fn with_bars(run: impl Future<Output = Result<Report>>, bars: &Mutex<Bars>) -> Result<Report> {
    let mut run = pin!(run);
    if log::is_quiet() || log::shows(Level::Debug) || log::is_json() || !io::stderr().is_terminal() {
        return run.await;
    }
    loop {
        match tokio::time::timeout(bars::PERIOD, &mut run).await {
            Ok(report) => return report,
            Err(_still_running) => bars.lock().redraw(),
        }
    }
}

fn summarize(report: &Report, started: Instant) {
    if report.results.is_empty() || log::is_quiet() {
        return;
    }
    let counts = report.results.iter().counts_by(|result| Mark::of(&result.outcome));
    let counts = counts.into_iter().sorted().map(|(mark, count)| format!("{count} {}", mark.in_summary()));
    let failed_hooks = report.operations.iter().filter(|hook| matches!(hook.outcome, Some(Err(_))));
    let mut counts = counts.chain(failed_hooks.map(|hook| format!("{} failed", hook.name)));
    let line = format!("Done in {:.2}s: {}", started.elapsed().as_secs_f64(), counts.join(", "));
    if log::is_json() { events::ended(report, &line) } else { say(format_args!("\n{line}")) }
}

fn result_line(project: &Project, node: &Node, result: &NodeResult) -> String {
    let (name, summary, seconds) = (node.listed_name(), result.summary(project), result.elapsed.as_secs_f64());
    Mark::of(&result.outcome).line(match &result.outcome {
        Outcome::Skipped { .. } | Outcome::Cancelled => format!("{name}: {summary}"),
        _ if summary.is_empty() => format!("{name} ({seconds:.2}s)"),
        Outcome::Tested { .. } => format!("{name}: {summary} ({seconds:.2}s)"),
        _ => format!("{name} {summary} ({seconds:.2}s)"),
    })
}

fn print_result(node: &Node, result: &NodeResult, line: &str, is_staged: bool) {
    say(line);
    result.logs.iter().for_each(|log| indent(&format!("log: {log}")));
    result.compiled.iter().filter(|_| log::shows(Level::Debug)).for_each(|sql| indent(sql.trim()));
    if let Outcome::Built(built) | Outcome::PartlyBuilt { built, .. } = &result.outcome {
        built.notices.iter().for_each(|notice| indent(&format!("notice: {notice}")));
    }
    match &result.outcome {
        Outcome::Tested { verdict, detail, .. } => {
            detail.iter().for_each(|detail| indent(detail));
            let (path, name, staged) = (node.path.display(), &node.name, if is_staged { " --staged" } else { "" });
            match (verdict, node.resource_type()) {
                (Verdict::Pass, _) => {}
                (_, "test") => {
                    indent(&format!("defined in {path}; `incx show{staged} --select {name}` prints its rows"))
                }
                _ => indent(&format!("defined in {path}")),
            }
        }
        Outcome::Error(error) | Outcome::PartlyBuilt { error, .. } => console::error(error),
        _ => {}
    }
}

fn indent(text: &str) {
    text.lines().for_each(|line| say(format_args!("      {line}")));
}

/// What a macro prints is what it was called for, so that is printed bare, and even when quiet.
fn print_operation(result: &OperationResult, is_macro: bool) {
    let mark = match result.outcome {
        Some(Ok(())) => Mark::Built,
        Some(Err(_)) => Mark::Error,
        None => Mark::Skip,
    };
    let line = mark.line(format_args!("{} ({:.2}s)", result.name, result.elapsed.as_secs_f64()));
    if log::is_json() {
        return events::operation(result, mark.level(), &line);
    }
    if is_macro {
        result.logs.iter().for_each(say);
    } else if log::shows(mark.level()) {
        say(line);
        result.logs.iter().for_each(|log| indent(&format!("log: {log}")));
    }
    if let Some(Err(error)) = &result.outcome {
        console::error(error);
    }
}

/// An outcome in a word.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Mark {
    Built,
    Kept,
    Pass,
    Warn,
    Fail,
    Error,
    Skip,
}

impl Mark {
    fn of(outcome: &Outcome) -> Self {
        match outcome {
            Outcome::Built(_) => Self::Built,
            Outcome::Kept => Self::Kept,
            Outcome::Tested { verdict: Verdict::Pass, .. } => Self::Pass,
            Outcome::Tested { verdict: Verdict::Warn, .. } => Self::Warn,
            Outcome::Tested { verdict: Verdict::Fail, .. } => Self::Fail,
            Outcome::Error(_) | Outcome::PartlyBuilt { .. } => Self::Error,
            Outcome::Skipped { .. } | Outcome::Cancelled => Self::Skip,
        }
    }

    /// The mark's label, its word in the summary, its colour and its level.
    fn looks(self) -> (&'static str, &'static str, AnsiColor, Level) {
        match self {
            Self::Built => ("ok", "built", AnsiColor::Green, Level::Info),
            Self::Kept => ("ok", "checked", AnsiColor::Green, Level::Info),
            Self::Pass => ("pass", "passed", AnsiColor::Green, Level::Info),
            Self::Warn => ("WARN", "warned", AnsiColor::Yellow, Level::Warn),
            Self::Fail => ("FAIL", "failed", AnsiColor::Red, Level::Error),
            Self::Error => ("ERROR", "errored", AnsiColor::Red, Level::Error),
            Self::Skip => ("skip", "skipped", AnsiColor::Yellow, Level::Info),
        }
    }

    fn level(self) -> Level {
        self.looks().3
    }

    /// A result's line.
    fn line(self, text: impl Display) -> String {
        let (label, _, colour, _) = self.looks();
        let style = colour.on_default();
        format!("{style}{label:<5}{style:#} {text}")
    }

    fn in_summary(self) -> &'static str {
        self.looks().1
    }
}
