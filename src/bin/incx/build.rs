//! `build`, `run`, `test`, `seed`, `snapshot`, `run-operation` and `retry`.

use std::time::Instant;

use chrono::{DateTime, Utc};
use clap::Args;
use clap::builder::BoolishValueParser;
use incx::project::{Project, ProjectOptions, Workspace};
use incx::run::{Artifacts, Choice, Command, Invocation, Operation, Retry, RunOptions, Runner};
use incx::{Error, Moment, Result};

use crate::args::{Global, dbt_variable};
use crate::inspect::Selectors;
use crate::watch::watch;
use crate::{Status, cluster, console};

/// The flags that decide which nodes are rendered, and how.
#[derive(Args)]
pub struct NodeArgs {
    #[command(flatten)]
    selectors: Selectors,
    /// Start incremental models afresh, with is_incremental() false
    #[arg(long, short, env = dbt_variable!("FULL_REFRESH"), value_parser = BoolishValueParser::new())]
    full_refresh: bool,
    /// Read no rows, to check the SQL. Tables are emptied, but incremental models and snapshots keep their rows
    #[arg(long, env = dbt_variable!("EMPTY"), value_parser = BoolishValueParser::new())]
    empty: bool,
    #[arg(long, hide = true)]
    no_empty: bool,
}

impl NodeArgs {
    pub fn options(&self, global: &Global) -> Result<RunOptions> {
        let options = global.run.options(self.selectors.choice())?;
        Ok(RunOptions { full_refresh: self.full_refresh, empty: self.empty && !self.no_empty, ..options })
    }
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    nodes: NodeArgs,
    /// Load microbatch models from this time, such as 2025-03-01; UTC unless it has an offset
    #[arg(long, env = dbt_variable!("EVENT_TIME_START"), value_name = "TIME", value_parser = time)]
    #[arg(requires = "event_time_end")]
    event_time_start: Option<DateTime<Utc>>,
    /// And up to this one
    #[arg(long, env = dbt_variable!("EVENT_TIME_END"), value_name = "TIME", value_parser = time)]
    #[arg(requires = "event_time_start")]
    event_time_end: Option<DateTime<Utc>>,
    /// Store each test's failing rows in a table, unless its config says otherwise
    #[arg(long, env = dbt_variable!("STORE_FAILURES"), value_parser = BoolishValueParser::new())]
    store_failures: bool,
    /// Publish every table and view at once, and none if a model, a test or a hook fails [default: the profile's]
    #[arg(long)]
    atomic: bool,
    /// Publish each table as it is built, whatever the profile says
    #[arg(long, conflicts_with = "atomic")]
    no_atomic: bool,
    #[arg(long, env = dbt_variable!("SAMPLE"), hide = true)]
    sample: Option<String>,
}

#[derive(Args)]
pub struct OperationArgs {
    /// The macro's name, or package.name
    #[arg(value_name = "MACRO")]
    name: String,
    /// Its keyword arguments, such as '{days: 7}'
    #[arg(long, value_name = "YAML")]
    args: Option<String>,
}

fn time(text: &str) -> Result<DateTime<Utc>> {
    match Moment::parse_time(text)? {
        Moment::Time(time) => Ok(time),
        Moment::Version(_) => Err(Error::project("it is not a time")),
    }
}

pub async fn run(command: Command, args: RunArgs, global: &Global) -> Result<Status> {
    if args.sample.is_some() {
        let error = Error::project("incx does not support `--sample`");
        return Err(error.with_hint("`--empty` checks the SQL without reading rows"));
    }
    let event_time = args.event_time_start.zip(args.event_time_end);
    if event_time.is_some_and(|(start, end)| start >= end) {
        return Err(Error::project("`--event-time-start` must be before `--event-time-end`"));
    }
    let atomic = (args.atomic || args.no_atomic).then_some(args.atomic);
    let options =
        RunOptions { command, event_time, atomic, store_failures: args.store_failures, ..args.nodes.options(global)? };
    start(options, None, global.invocation(), global).await
}

pub async fn operation(args: &OperationArgs, global: &Global) -> Result<Status> {
    let operation = Operation::new(&args.name, args.args.as_deref())?;
    start(global.run.options(Choice::default())?, Some(operation), global.invocation(), global).await
}

pub async fn retry(global: &Global) -> Result<Status> {
    let (workspace, now) = (Workspace::find(&global.project_options(false))?, global.invocation());
    let folder = global.run.state.as_ref().map_or(workspace.target_path.clone(), |state| workspace.root.join(state));
    let Some(Retry { invocation: earlier, options, operation }) =
        Retry::read(&folder, now.vars.as_deref(), global.run.warn_error)?
    else {
        console::warning(&Error::project("nothing to retry: no node of the last run failed or was skipped"));
        return Ok(Status::Success);
    };
    let invocation = Invocation {
        // The run may have been on another machine.
        profiles_dir: now.profiles_dir.or(earlier.profiles_dir.filter(|folder| folder.is_dir())),
        profile: same("profile", earlier.profile, now.profile)?,
        target: same("target", earlier.target, now.target)?,
        lake: same("lake", earlier.lake, now.lake)?,
        vars: earlier.vars,
    };
    let (threads, fail_fast) = (global.run.threads.or(options.threads), global.run.fails_fast(options.fail_fast));
    start(RunOptions { threads, fail_fast, ..options }, operation, invocation, global).await
}

/// What a retry leaves out is built only where the earlier run was.
fn same(flag: &str, earlier: Option<String>, now: Option<String>) -> Result<Option<String>> {
    match (earlier, now) {
        (Some(earlier), Some(now)) if earlier != now => {
            Err(Error::project(format!("the run to retry had the {flag} `{earlier}`, not `{now}`"))
                .with_hint(format!("give `--{flag} {earlier}`")))
        }
        (earlier, now) => Ok(earlier.or(now)),
    }
}

async fn start(
    mut options: RunOptions,
    operation: Option<Operation>,
    mut invocation: Invocation,
    global: &Global,
) -> Result<Status> {
    let started = Instant::now();
    let Invocation { profiles_dir, profile, target, vars, lake } = invocation.clone();
    let command =
        if operation.is_some() { "run-operation".to_owned() } else { format!("{:?}", options.command).to_lowercase() };
    let given = global.options_for(&command, options.full_refresh);
    let project = Project::load(&ProjectOptions { profiles_dir, profile, target, vars, ..given })?;
    let mut engine = global.open(lake.as_ref().unwrap_or(&project.target().lake))?;
    if let Some(scheduler) = global.run.cluster.as_ref().filter(|scheduler| !scheduler.is_empty()) {
        engine = cluster::attach(engine, scheduler).await?;
    }
    let by_project = project.flag("fail_fast") == true;
    options.fail_fast = global.run.fails_fast(options.fail_fast || by_project);
    options.cancel = crate::INTERRUPT.clone();
    invocation.target = Some(project.target().name.clone());
    options.artifacts = if global.run.writes_json() { Artifacts::All(invocation) } else { Artifacts::Sql };
    watch(&Runner::new(project, engine), &options, operation.as_ref(), started).await
}
