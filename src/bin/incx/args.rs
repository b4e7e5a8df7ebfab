//! The commands and the flags that all of them take. The doc comments here are the text of `--help`.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{NonEmptyStringValueParser, OsStr, Resettable};
use clap::{Args, Parser, Subcommand};
use incx::project::{Project, ProjectOptions, Target};
use incx::run::{Invocation, Runner};
use incx::{Engine, Result, Scope, Tuning};

use crate::build::{OperationArgs, RunArgs};
use crate::flags::{LogFlags, RunFlags};
use crate::inspect::ListArgs;
use crate::query::QueryArgs;
use crate::show::{CompileArgs, ShowArgs};
use crate::{setup, undo, upkeep};

/// dbt reads each of its variables under two prefixes, and takes an empty one as unset.
macro_rules! dbt_variable {
    ($name:literal) => {
        $crate::args::variable(concat!("DBT_ENGINE_", $name), concat!("DBT_", $name))
    };
}
pub(crate) use dbt_variable;

pub fn variable(new: &'static str, old: &'static str) -> Resettable<OsStr> {
    let is_empty = |name: &str| std::env::var_os(name).map(|value| value.is_empty());
    match (is_empty(new), is_empty(old)) {
        (Some(false), _) => Resettable::Value(new.into()),
        (_, Some(true)) => Resettable::Reset,
        _ => Resettable::Value(old.into()),
    }
}

const EXAMPLES: &str = "Examples:
  incx init shop                         Make a small project to start from
  incx build                             Build and test the project in this folder
  incx build --select orders+            Only `orders` and what is built from it
  incx query 'select * from orders'      Look at the result

Exit codes: 0 on success; 1 when a node or a query failed; 2 for a bad project or call.";

const BUILD_EXAMPLES: &str = "Examples:
  incx build --select +orders --target prod
  incx build --select config.materialized:incremental --full-refresh
  incx build --vars '{lookback_days: 7}' --exclude tag:slow";

const SHOW_EXAMPLES: &str = "Examples:
  incx show --select orders --limit 20
  incx show --inline \"select count(*) from {{ ref('orders') }}\" --output json";

/// Builds dbt projects on Parquet tables, with no warehouse. A run costs what changed.
#[derive(Parser)]
#[command(name = "incx", version, after_help = EXAMPLES, max_term_width = 110, args_override_self = true)]
pub struct Cli {
    #[command(subcommand)]
    pub verb: Verb,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Subcommand)]
pub enum Verb {
    /// Make a small working project, with an incremental model
    #[command(after_help = "Example:\n  incx init shop && cd shop && incx build")]
    Init(setup::InitArgs),
    /// Load seeds, take snapshots, build models and run tests, in dependency order
    #[command(after_help = BUILD_EXAMPLES)]
    Build(RunArgs),
    /// Build models
    #[command(after_help = "Example:\n  incx run --select tag:incremental --full-refresh")]
    Run(RunArgs),
    /// Run data tests and unit tests on what is already built
    #[command(after_help = "Example:\n  incx test --select orders")]
    Test(RunArgs),
    /// Load the project's CSV seeds as tables
    #[command(after_help = "Example:\n  incx seed --select countries")]
    Seed(RunArgs),
    /// Record the changes in what snapshots select
    #[command(after_help = "Example:\n  incx snapshot --select customers_history")]
    Snapshot(RunArgs),
    /// Run again what failed or was skipped in the last run, with that run's flags
    #[command(after_help = "Example:\n  incx build || incx retry")]
    Retry,
    /// Say what a build would do and read, and why; it writes nothing
    #[command(after_help = "Example:\n  incx plan --select orders+ --format json")]
    Plan(crate::plan::PlanArgs),
    /// Suggest materializations, strategies, clustering and lookbacks, from recent runs
    #[command(after_help = "Example:\n  incx advise --select tag:incremental")]
    Advise(crate::plan::AdviseArgs),
    /// Check sources
    #[command(subcommand)]
    Source(crate::freshness::SourceVerb),
    /// Call a macro
    #[command(after_help = "Example:\n  incx run-operation drop_old_tables --args '{days: 30}'")]
    RunOperation(OperationArgs),
    /// Print the first rows of a node's query, or of SQL with Jinja, and store nothing
    #[command(after_help = SHOW_EXAMPLES)]
    Show(ShowArgs),
    /// Check the project's files, and write target/manifest.json
    #[command(after_help = "Example:\n  incx parse --target prod --target-path prod_state")]
    Parse,
    /// Print the project's settings, and check that it parses and that the lake can be read
    Debug(setup::DebugArgs),
    /// Install the packages that packages.yml lists
    Deps(setup::DepsArgs),
    /// Remove the project's clean-targets; lakes stay
    Clean,
    /// Print a script that completes incx's commands in a shell
    #[command(after_help = "Example:\n  source <(incx completions bash)")]
    Completions(setup::CompletionsArgs),
    #[command(hide = true)]
    Docs(setup::DocsArgs),
    /// Render models and tests to target/compiled, and print the SQL if one is selected
    #[command(after_help = "Example:\n  incx query \"$(incx compile --select unique_orders_order_id)\"")]
    Compile(CompileArgs),
    /// Write one HTML file with the lineage, columns, run times, tests and partitions
    #[command(after_help = "Example:\n  incx report --select +orders --output orders.html")]
    Report(crate::plan::ReportArgs),
    /// List the selected nodes
    #[command(visible_alias = "list", after_help = "Example:\n  incx ls --select +orders --resource-type model")]
    Ls(ListArgs),
    /// Run a SQL query on the lake; it needs no project
    Query(QueryArgs),
    /// Add the rows of files to a table, each file exactly once; it needs no project
    #[command(after_help = "Example:\n  incx load raw.events 'landing/**/*.csv.gz' --cluster-by occurred_at")]
    Load(crate::load::LoadArgs),
    /// Write a table's or a query's rows as Parquet, CSV or JSON Lines
    Export(crate::export::ExportArgs),
    /// Compare incremental models, row for row, with a full refresh, and repair them if asked
    #[command(after_help = "Examples:\n  incx verify\n  incx verify --select orders --since 2025-03-01 --repair")]
    Verify(crate::verify::VerifyArgs),
    /// Measure how late rows arrive, to size a lookback window
    #[command(after_help = "Example:\n  incx lateness raw.events --event-time occurred_at --loaded-at _loaded_at")]
    Lateness(crate::lateness::LatenessArgs),
    /// List a table's versions
    #[command(after_help = "Example:\n  incx history orders")]
    History(undo::HistoryArgs),
    /// Take a table back to an earlier version, as a new one
    #[command(after_help = "Example:\n  incx restore orders --version 12")]
    Restore(undo::RestoreArgs),
    /// Copy a table, or another target's tables, without copying data
    #[command(
        after_help = "Examples:\n  incx clone orders scratch.orders\n  incx clone --from-target prod --select +orders"
    )]
    Clone(undo::CloneArgs),
    /// Merge small files and rewrite heavily deleted ones; builds do some of this
    #[command(after_help = "Example:\n  incx optimize orders")]
    Optimize(upkeep::Tables),
    /// Expire old versions and remove the files that nothing needs; builds do some of this
    #[command(after_help = "Example:\n  incx vacuum --retention 1d --dry-run")]
    Vacuum(upkeep::VacuumArgs),
    /// Read every file of every retained version, and name those that are damaged
    #[command(after_help = "Example:\n  incx check --lake /data/lake")]
    Check(upkeep::Tables),
    /// Start a process of a cluster, for builds that outgrow one machine
    #[command(subcommand)]
    Cluster(crate::cluster::ClusterVerb),
    /// Write synthetic event loads for benchmarks, one Parquet file a day
    Generate(crate::generate::GenerateArgs),
}

#[derive(Args)]
#[command(next_help_heading = "Project and lake")]
pub struct Global {
    /// Where tables are stored: a folder, or an s3://, gs:// or az:// URL [default: the profile's `lake`, else lake/ in the project]
    #[arg(long, global = true, env = "INCX_LAKE", hide_env_values = true, value_name = "PATH")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    lake: Option<String>,
    /// The project's folder [default: the nearest one upward with dbt_project.yml]
    #[arg(long, global = true, env = dbt_variable!("PROJECT_DIR"), value_name = "DIR")]
    project_dir: Option<PathBuf>,
    /// The folder of profiles.yml [default: the project's, the current one, then ~/.dbt]
    #[arg(long, global = true, env = dbt_variable!("PROFILES_DIR"), value_name = "DIR")]
    profiles_dir: Option<PathBuf>,
    /// The profile to use instead of the project's
    #[arg(long, global = true, env = dbt_variable!("PROFILE"), value_name = "NAME")]
    profile: Option<String>,
    /// The profile's target to use instead of its default
    #[arg(long, short, global = true, env = dbt_variable!("TARGET"), value_name = "NAME")]
    target: Option<String>,
    /// Values for var(), such as '{days: 7}'
    #[arg(long, global = true, value_name = "YAML")]
    vars: Option<String>,
    /// Spill to disk past this much memory, such as 1GB
    #[arg(long, global = true, env = "INCX_MEMORY_LIMIT", value_name = "SIZE", value_parser = bytes)]
    memory_limit: Option<usize>,
    /// How long replaced versions stay readable, such as 30d or 12h [default: the table's, else 7d]
    #[arg(long, global = true, env = "INCX_RETENTION", value_name = "PERIOD", value_parser = Tuning::parse_period)]
    retention: Option<Duration>,
    #[arg(long, global = true, env = "INCX_TUNING", hide = true)]
    tuning: Option<Tuning>,
    #[command(flatten)]
    pub run: RunFlags,
    #[command(flatten)]
    pub log: LogFlags,
}

impl Global {
    pub fn project_options(&self, full_refresh: bool) -> ProjectOptions {
        ProjectOptions {
            project_dir: self.project_dir.clone(),
            profiles_dir: self.profiles_dir.clone(),
            profile: self.profile.clone(),
            target: self.target.clone(),
            vars: self.vars.clone(),
            target_path: self.run.target_path.clone(),
            full_refresh,
            ..ProjectOptions::default()
        }
    }

    /// The same for one of dbt's commands, which Jinja can tell apart.
    pub fn options_for(&self, command: &str, full_refresh: bool) -> ProjectOptions {
        ProjectOptions { command: Some(command.to_owned()), ..self.project_options(full_refresh) }
    }

    /// What a retry must repeat, wherever it is called from.
    pub fn invocation(&self) -> Invocation {
        let absolute = |path: &Path| std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let whole = |lake: &String| {
            if lake.contains("://") { lake.clone() } else { absolute(lake.as_ref()).display().to_string() }
        };
        Invocation {
            profiles_dir: self.profiles_dir.as_deref().map(absolute),
            profile: self.profile.clone(),
            target: self.target.clone(),
            vars: self.vars.clone(),
            lake: self.lake.as_ref().map(whole),
        }
    }

    pub fn open_lake(&self, target: Option<&Target>) -> Result<Engine> {
        Ok(self.open(self.lake(target))?.attach(target.map_or(&[], Target::attachments)))
    }

    /// A runner of the project, on its lake.
    pub fn runner(&self, project: Project) -> Result<Runner> {
        self.open_lake(Some(project.target())).map(|engine| Runner::new(project, engine))
    }

    pub fn open(&self, lake: &str) -> Result<Engine> {
        Engine::open(lake, self.tuning())
    }

    pub fn tuning(&self) -> Tuning {
        let mut tuning = self.tuning.clone().unwrap_or_default();
        tuning.memory_limit = self.memory_limit.or(tuning.memory_limit);
        tuning.retention = self.retention.or(tuning.retention);
        tuning
    }

    pub fn lake<'a>(&'a self, target: Option<&'a Target>) -> &'a str {
        self.lake.as_deref().or(target.map(|target| target.lake.as_str())).unwrap_or("lake")
    }

    /// The lake, and what names in it mean, for a command that needs no project.
    pub fn open_scope(&self) -> Result<(Engine, Scope)> {
        let target = Target::load(&self.project_options(false))?;
        let scope = target.as_ref().map(Scope::from).unwrap_or_default();
        Ok((self.open_lake(target.as_ref())?, scope))
    }
}

fn bytes(text: &str) -> Result<usize, &'static str> {
    const ADVICE: &str = "give a size with its unit, such as 512MB or 1.5GB";
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).ok_or(ADVICE)?);
    let units = [("kb", "kib"), ("mb", "mib"), ("gb", "gib"), ("tb", "tib")];
    let unit_bytes = (1..).zip(units).find_map(|(power, (decimal, binary))| match unit.to_lowercase() {
        unit if unit == decimal => Some(1000_f64.powi(power)),
        unit if unit == binary => Some(1024_f64.powi(power)),
        _ => None,
    });
    let size = number.trim().parse::<f64>().ok().zip(unit_bytes).map(|(number, unit)| (number * unit) as usize);
    size.filter(|&size| size > 0).ok_or(ADVICE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_flags_clash() {
        <Cli as clap::CommandFactory>::command().debug_assert();
    }

    #[test]
    fn sizes_need_a_unit() {
        assert_eq!([bytes("1.5GB"), bytes("64 kB"), bytes("2MiB")], [Ok(1_500_000_000), Ok(64_000), Ok(2 << 20)]);
        assert!(["1000", "GB", "0GB", "-1GB", "1 lot"].iter().all(|text| bytes(text).is_err()));
    }
}
