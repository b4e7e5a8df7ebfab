//! The flags that dbt takes before or after any verb. The doc comments here are the text of `--help`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args, ValueEnum};
use incx::run::{Choice, Deferral, RunOptions, WarningRules};
use incx::{Error, Result};

use crate::args::dbt_variable;
use crate::log::Level;

/// dbt's switches for its parser, caches, colours and telemetry. None of them changes a table.
const IDLE_SWITCHES: [&str; 31] = [
    "partial-parse",
    "partial-parse-file-diff",
    "no-partial-parse-file-diff",
    "static-parser",
    "no-static-parser",
    "use-experimental-parser",
    "no-use-experimental-parser",
    "use-colors",
    "no-use-colors",
    "use-colors-file",
    "no-use-colors-file",
    "version-check",
    "no-version-check",
    "send-anonymous-usage-stats",
    "no-send-anonymous-usage-stats",
    "cache-selected-only",
    "no-cache-selected-only",
    "populate-cache",
    "no-populate-cache",
    "log-cache-events",
    "no-log-cache-events",
    "macro-debugging",
    "no-macro-debugging",
    "use-fast-test-edges",
    "no-use-fast-test-edges",
    "show-all-deprecations",
    "no-show-all-deprecations",
    "single-threaded",
    "no-single-threaded",
    "introspect",
    "print",
];

/// The same, for those that take a value. incx writes no log file.
const IDLE_SETTINGS: [&str; 5] =
    ["log-format-file", "log-level-file", "log-file-max-bytes", "printer-width", "partial-parse-file-path"];

#[derive(Args, Clone)]
#[command(next_help_heading = "Runs of a project")]
pub struct RunFlags {
    /// How many nodes run at once; each can use every core [default: the profile's, else 4]
    #[arg(long, global = true, env = dbt_variable!("THREADS"), value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// Run full builds and large batches on the cluster whose scheduler is there
    #[arg(long, global = true, env = "INCX_CLUSTER", hide_env_values = true, value_name = "HOST:PORT")]
    pub cluster: Option<String>,
    /// Start nothing after the first failure
    #[arg(long, short = 'x', global = true, env = dbt_variable!("FAIL_FAST"), value_parser = BoolishValueParser::new())]
    fail_fast: bool,
    /// Treat warnings as errors
    #[arg(long, global = true, env = dbt_variable!("WARN_ERROR"), value_parser = BoolishValueParser::new())]
    pub warn_error: bool,
    /// The same, by name: '{error: all, warn: [NoNodesForSelectionCriteria]}'
    #[arg(long, global = true, env = dbt_variable!("WARN_ERROR_OPTIONS"), value_name = "YAML")]
    warn_error_options: Option<WarningRules>,
    /// Which tests come with a selected node [default: eager]
    #[arg(long, global = true, env = dbt_variable!("INDIRECT_SELECTION"), value_name = "MODE", ignore_case = true)]
    #[arg(value_parser = ["eager", "cautious", "buildable", "empty"])]
    indirect_selection: Option<String>,
    /// An earlier run's target folder, for state: and result: selectors, --defer and retry
    #[arg(long, global = true, env = dbt_variable!("STATE"), value_name = "DIR")]
    pub state: Option<PathBuf>,
    /// Read the nodes that are neither selected nor built here from the tables of --state
    #[arg(long, global = true, env = dbt_variable!("DEFER"), value_parser = BoolishValueParser::new())]
    defer: bool,
    /// The folder for --defer, if it is not that of --state
    #[arg(long, global = true, env = dbt_variable!("DEFER_STATE"), value_name = "DIR")]
    defer_state: Option<PathBuf>,
    /// The lake that --defer reads, which need not be writable [default: the one that the state's manifest names]
    #[arg(long, global = true, env = "INCX_DEFER_LAKE", hide_env_values = true, value_name = "PATH")]
    defer_lake: Option<String>,
    /// With --defer, read the state's tables even where this target has its own
    #[arg(long, global = true, env = dbt_variable!("FAVOR_STATE"), value_parser = BoolishValueParser::new())]
    favor_state: bool,
    /// Where SQL and artifacts are written [default: the project's target-path, else target/]
    #[arg(long, global = true, env = dbt_variable!("TARGET_PATH"), value_name = "DIR")]
    pub target_path: Option<PathBuf>,
    /// Write neither manifest.json nor run_results.json
    #[arg(long, global = true)]
    no_write_json: bool,
    #[arg(long, global = true, hide = true, env = dbt_variable!("WRITE_JSON"), value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    write_json: Option<bool>,
    #[arg(long, global = true, hide = true)]
    no_fail_fast: bool,
    #[arg(long, global = true, hide = true)]
    no_defer: bool,
    #[arg(long, global = true, hide = true)]
    no_favor_state: bool,
    #[arg(long = "no-partial-parse", aliases = IDLE_SWITCHES, global = true, hide = true, action = ArgAction::Count)]
    idle_switches: u8,
    #[arg(long = "log-path", aliases = IDLE_SETTINGS, global = true, hide = true)]
    idle_settings: Vec<String>,
}

impl RunFlags {
    /// The options of a command that takes these nodes.
    pub fn options(&self, nodes: Choice) -> Result<RunOptions> {
        let state = || {
            self.defer_state.clone().or_else(|| self.state.clone()).ok_or_else(|| {
                Error::project("`--defer` needs an earlier run to defer to")
                    .with_hint("name the folder of its manifest.json with `--state` or `--defer-state`")
            })
        };
        let state = (self.defer && !self.no_defer).then(state).transpose()?;
        let indirect_selection = self.indirect_selection.as_ref().map(|mode| mode.to_lowercase());
        Ok(RunOptions {
            nodes: Choice { indirect_selection, state: self.state.clone(), ..nodes },
            threads: self.threads,
            fail_fast: self.fails_fast(false),
            warn_error: self.warn_error,
            warning_rules: self.warn_error_options.clone(),
            defer: state.map(|state| Deferral { state, favor_state: self.favor_state && !self.no_favor_state }),
            defer_lake: self.defer_lake.clone().filter(|lake| !lake.is_empty()),
            ..RunOptions::default()
        })
    }

    pub fn fails_fast(&self, by_default: bool) -> bool {
        (self.fail_fast || by_default) && !self.no_fail_fast
    }

    pub fn writes_json(&self) -> bool {
        !self.no_write_json && self.write_json != Some(false)
    }
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Output")]
pub struct LogFlags {
    /// Print only failures and what was asked for
    #[arg(long, short, global = true, env = dbt_variable!("QUIET"))]
    #[arg(value_parser = BoolishValueParser::new())]
    quiet: bool,
    /// Also print each node's start and its SQL
    #[arg(long, short, global = true, env = dbt_variable!("DEBUG"), value_parser = BoolishValueParser::new())]
    debug: bool,
    /// The least that is worth printing
    #[arg(long, global = true, env = dbt_variable!("LOG_LEVEL"), value_name = "LEVEL", ignore_case = true)]
    #[arg(default_value = "info")]
    log_level: Level,
    /// With json, each line is an object shaped like one of dbt's events
    #[arg(long, global = true, env = dbt_variable!("LOG_FORMAT"), value_name = "FORMAT", ignore_case = true)]
    #[arg(default_value = "text")]
    log_format: LogFormat,
    #[arg(long, global = true, hide = true)]
    no_quiet: bool,
    #[arg(long, global = true, hide = true)]
    no_debug: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum LogFormat {
    #[value(aliases = ["default", "debug"])]
    Text,
    Json,
}

impl LogFlags {
    pub fn level(&self) -> Level {
        match (self.quiet && !self.no_quiet, self.debug && !self.no_debug) {
            (true, _) => self.log_level.max(Level::Error),
            (false, true) => Level::Debug,
            (false, false) => self.log_level,
        }
    }

    pub fn is_json(&self) -> bool {
        self.log_format == LogFormat::Json
    }
}
