//! The `args` of `run_results.json`, and the way back from them to a run.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use chrono::NaiveDateTime;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};

use super::{Choice, Deferral, Operation, RunOptions, WarningRules, Window};
use crate::{Error, Result};
use incx_dbt::project::{Secrets, read_artifact};

const OPERATION: &str = "run-operation";
const UNFINISHED: [&str; 5] = ["error", "fail", "skipped", "runtime error", "partial success"];

/// How the caller loaded the project and chose the lake, where that was not by default.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Invocation {
    /// The folder of `profiles.yml`, as an absolute path.
    pub profiles_dir: Option<PathBuf>,
    /// The profile.
    pub profile: Option<String>,
    /// The target.
    pub target: Option<String>,
    /// The YAML map of vars, as it was written.
    #[serde(rename = "vars_text")]
    pub vars: Option<String>,
    /// The lake, as an absolute path or a URL.
    pub lake: Option<String>,
}

/// A call's arguments, under dbt's names.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Arguments {
    which: Json,
    #[serde(flatten)]
    invocation: Invocation,
    #[serde(flatten)]
    nodes: Choice,
    vars: Json,
    full_refresh: bool,
    threads: Option<NonZeroUsize>,
    fail_fast: bool,
    warn_error: bool,
    warn_error_options: Option<WarningRules>,
    event_time_start: Option<NaiveDateTime>,
    event_time_end: Option<NaiveDateTime>,
    empty: bool,
    store_failures: bool,
    defer: bool,
    defer_state: Option<PathBuf>,
    favor_state: bool,
    defer_lake: Option<String>,
    atomic: Option<bool>,
    r#macro: Option<String>,
    args: Option<Map<String, Json>>,
}

/// The arguments of a run, or of an operation, as `run_results.json` and Jinja have them.
pub(super) fn arguments(options: &RunOptions, operation: Option<&Operation>) -> Json {
    let invocation = match &options.artifacts {
        super::Artifacts::All(invocation) => invocation.clone(),
        _ => Invocation::default(),
    };
    let vars = invocation.vars.as_ref().and_then(|text| serde_saphyr::from_str(text).ok());
    let arguments = Arguments {
        which: if operation.is_some() { OPERATION.into() } else { serde_json::json!(options.command) },
        invocation,
        nodes: options.nodes.clone(),
        vars: Json::Object(vars.unwrap_or_default()),
        full_refresh: options.full_refresh,
        threads: options.threads,
        fail_fast: options.fail_fast,
        warn_error: options.warn_error,
        warn_error_options: options.warning_rules.clone(),
        event_time_start: options.event_time.map(|(start, _)| start.naive_utc()),
        event_time_end: options.event_time.map(|(_, end)| end.naive_utc()),
        empty: options.empty,
        store_failures: options.store_failures,
        defer: options.defer.is_some(),
        defer_state: options.defer.as_ref().map(|defer| defer.state.clone()),
        favor_state: options.defer.as_ref().is_some_and(|defer| defer.favor_state),
        defer_lake: options.defer_lake.clone(),
        atomic: options.atomic,
        r#macro: operation.map(|operation| operation.name.clone()),
        args: operation.map(|operation| operation.arguments.clone()),
    };
    let Ok(Json::Object(mut entries)) = serde_json::to_value(arguments) else { return Json::Object(Map::new()) };
    entries.retain(|_, value| !value.is_null());
    Json::Object(entries)
}

/// What is left to do of an earlier run.
#[derive(Clone, Debug)]
pub struct Retry {
    /// How it loaded the project.
    pub invocation: Invocation,
    /// Its options, narrowed to the nodes and batches that failed or were skipped.
    pub options: RunOptions,
    /// The macro to call again, if the run was an operation.
    pub operation: Option<Operation>,
}

#[derive(Deserialize)]
struct Earlier {
    results: Vec<EarlierResult>,
    args: Arguments,
}

#[derive(Deserialize)]
struct EarlierResult {
    unique_id: String,
    status: String,
    batch_results: Option<EarlierBatches>,
}

#[derive(Deserialize)]
struct EarlierBatches {
    successful: Vec<Window>,
    failed: Vec<Window>,
}

impl Retry {
    /// Reads `run_results.json` in a folder. Gives `None` if no node of that run is left to do.
    ///
    /// `vars` replace that run's, as they must if those held a secret. With `warn_error`, tests that warned are left.
    pub fn read(folder: &Path, vars: Option<&str>, warn_error: bool) -> Result<Option<Self>> {
        let hint = "`retry` needs the results of a run that ended; after an interrupted run, repeat its command";
        let Earlier { results, args } =
            read_artifact(folder, "run_results.json", "run-results").map_err(|error| error.with_hint(hint))?;
        let is_operation = args.which == OPERATION;
        let (mut only, mut batches) = (HashSet::new(), HashMap::new());
        let is_unfinished = |status: &str| UNFINISHED.contains(&status) || (warn_error && status == "warn");
        // An atomic run that failed has published nothing, and its tests must judge what is built this time.
        let is_undone = args.atomic == Some(true) && results.iter().any(|result| is_unfinished(&result.status));
        for EarlierResult { unique_id, status, batch_results } in results {
            let is_left = is_undone || is_unfinished(&status);
            if !is_left || (!is_operation && unique_id.starts_with("operation.")) {
                continue;
            }
            // With no batch stored, a full refresh has not begun, and is asked for again.
            if let Some(earlier) = batch_results.filter(|earlier| !earlier.successful.is_empty() && !is_undone) {
                batches.insert(unique_id.clone(), earlier.failed);
            }
            only.insert(unique_id);
        }
        if only.is_empty() {
            return Ok(None);
        }
        let command = match serde_json::from_value(args.which.clone()) {
            Ok(command) => command,
            Err(_) if is_operation => super::Command::default(),
            Err(_) => return Err(Error::project(format!("incx cannot retry the command {}", args.which))),
        };
        let state = args.defer_state.or(args.nodes.state.clone()).filter(|_| args.defer);
        let event_time = args.event_time_start.zip(args.event_time_end);
        let options = RunOptions {
            command,
            nodes: args.nodes,
            only: Some(only),
            full_refresh: args.full_refresh,
            threads: args.threads,
            fail_fast: args.fail_fast,
            warn_error: args.warn_error || warn_error,
            warning_rules: args.warn_error_options,
            event_time: event_time.map(|(start, end)| (start.and_utc(), end.and_utc())),
            batches,
            empty: args.empty,
            store_failures: args.store_failures,
            defer: state.map(|state| Deferral { state, favor_state: args.favor_state }),
            defer_lake: args.defer_lake,
            atomic: args.atomic,
            ..RunOptions::default()
        };
        let operation = args.r#macro.map(|name| Operation { name, arguments: args.args.unwrap_or_default() });
        let earlier_vars =
            args.invocation.vars.clone().or_else(|| args.vars.is_object().then(|| args.vars.to_string()));
        let is_masked = |text: &str| text.contains(Secrets::MASK);
        if vars.is_none() && earlier_vars.as_deref().is_some_and(is_masked) {
            return Err(Error::project("the earlier run's vars held a secret, which was not saved")
                .with_hint("give `--vars` again"));
        }
        if operation.as_ref().is_some_and(|operation| is_masked(&Json::from(operation.arguments.clone()).to_string())) {
            return Err(Error::project("the operation's arguments held a secret, which was not saved")
                .with_hint("repeat `incx run-operation`"));
        }
        let invocation = Invocation { vars: vars.map(str::to_owned).or(earlier_vars), ..args.invocation };
        Ok(Some(Self { invocation, options, operation }))
    }
}
