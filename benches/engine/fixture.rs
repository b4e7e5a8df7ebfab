//! A project with one model, its source files and its lake, in a temporary folder.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use futures::TryStreamExt;
use incx::generate::{EventKeys, Events};
use incx::project::{Project, ProjectOptions};
use incx::run::{Outcome, RunOptions, Runner};
use incx::{Built, Dialect, Engine, Scope, Tuning};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
use walkdir::WalkDir;

/// The days in a table's history.
pub const DAYS: u64 = 30;

/// The rows in a day.
pub static ROWS: LazyLock<u64> = LazyLock::new(|| {
    std::env::var("INCX_BENCH_ROWS").map_or(100_000, |rows| rows.parse().expect("INCX_BENCH_ROWS is a number"))
});

pub static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().thread_stack_size(64 << 20).enable_all().build().expect("a runtime"));

/// Selects the source's rows, with their dates.
pub const EVENTS: &str = "select *, event_timestamp::date as event_date from read_parquet('raw/*.parquet')";

pub struct Fixture {
    project: TempDir,
    pub lake: Lake,
    keys: EventKeys,
}

impl Fixture {
    /// The project has the model `events`, and no source files yet.
    pub fn new(config: &str, sql: &str, keys: EventKeys, tuning: Tuning) -> Self {
        let project = temporary_folder();
        let write = |name: &str, text: &str| fs::write(project.path().join(name), text).expect("a project file");
        fs::create_dir(project.path().join("models")).expect("a folder");
        write("dbt_project.yml", "name: bench\nprofile: bench\n");
        write("profiles.yml", "bench: {target: dev, outputs: {dev: {type: incx, dialect: duckdb}}}\n");
        write("models/events.sql", &format!("{{{{ config(materialized='incremental', {config}) }}}}\n{sql}"));
        Self { project, lake: Lake::new(tuning), keys }
    }

    /// Adds days to the source.
    pub fn land(self, first_day: u64, days: u64) -> Self {
        let events = Events::new(first_day, days, *ROWS, 1, self.keys).expect("valid sizes");
        events.write(&self.project.path().join("raw"), &|| {}).expect("source files");
        self
    }

    /// Builds the model on the fixture's own lake.
    pub fn built(self) -> Self {
        self.build_on(&self.lake);
        self
    }

    /// Builds the model on some lake, and says what that did.
    pub fn build_on(&self, lake: &Lake) -> Built {
        lake.build(self.project.path()).pop().expect("one model")
    }
}

pub struct Lake {
    folder: TempDir,
    tuning: Tuning,
}

impl Lake {
    pub fn new(tuning: Tuning) -> Self {
        Self { folder: temporary_folder(), tuning }
    }

    /// A lake to change without changing this one. Stored files are immutable, so links will do.
    pub fn fork(&self) -> Self {
        let fork = Self::new(self.tuning.clone());
        for entry in WalkDir::new(&self.folder).min_depth(1) {
            let entry = entry.expect("a readable lake");
            let twin = fork.folder.path().join(entry.path().strip_prefix(&self.folder).expect("a path in the lake"));
            let made =
                if entry.file_type().is_dir() { fs::create_dir(twin) } else { fs::hard_link(entry.path(), twin) };
            made.expect("a copy of the lake");
        }
        fork
    }

    /// Each piece of work opens the lake afresh, as a command does.
    pub fn open(&self) -> Engine {
        Engine::open(&self.folder.path().to_string_lossy(), self.tuning.clone()).expect("a lake")
    }

    /// Loads a project and builds all of it.
    pub fn build(&self, project: &Path) -> Vec<Built> {
        let (project_dir, profiles_dir) = (Some(project.into()), Some(project.into()));
        let project = Project::load(&ProjectOptions { project_dir, profiles_dir, ..Default::default() });
        let runner = Runner::new(project.expect("a valid project"), self.open());
        let report = RUNTIME.block_on(runner.run(&RunOptions::default(), &mut |_| {})).expect("a run");
        assert!(report.succeeded(), "{report:?}");
        let built = report.results.into_iter().filter_map(|result| match result.outcome {
            Outcome::Built(built) => Some(built),
            _ => None,
        });
        built.collect()
    }

    /// Runs a query to its end, and counts its rows.
    pub fn query(&self, sql: &str) -> u64 {
        let scope = Scope { dialect: Dialect::DuckDb, ..Scope::default() };
        RUNTIME.block_on(async {
            let rows = self.open().query(&scope, &sql.into()).await.expect("a valid query");
            rows.try_fold(0, async |count, batch| Ok(count + batch.num_rows() as u64)).await.expect("rows")
        })
    }
}

fn temporary_folder() -> TempDir {
    tempfile::Builder::new().prefix("incx-bench-").tempdir().expect("a temporary folder")
}
