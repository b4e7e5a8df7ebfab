//! A scratch folder that holds a project, its source files and its lake.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use futures::TryStreamExt;
use incx::project::{Project, ProjectOptions};
use incx::run::Command::Run;
use incx::run::{Outcome, RunOptions, Runner};
use incx::{Access, Engine, Forecast, Tuning};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
use walkdir::WalkDir;

use crate::Checked;

/// What a run in the repository's own copy of the demo leaves there.
const LEFTOVERS: [&str; 3] = ["lake", "target", "load_2"];

/// Cargo's variables win at run time, so that a test binary that was built in one checkout tests another.
fn cargo_path(variable: &str, at_build: &str) -> PathBuf {
    std::env::var_os(variable).map_or_else(|| at_build.into(), PathBuf::from)
}

pub fn repository() -> PathBuf {
    cargo_path("CARGO_MANIFEST_DIR", env!("CARGO_MANIFEST_DIR"))
}

pub fn binary() -> PathBuf {
    cargo_path("CARGO_BIN_EXE_incx", env!("CARGO_BIN_EXE_incx"))
}

pub struct Sandbox {
    folder: TempDir,
    /// The scheduler that its sessions send every build to.
    pub cluster: Option<String>,
}

impl Sandbox {
    pub fn empty() -> Checked<Self> {
        Ok(Self { folder: TempDir::new()?, cluster: None })
    }

    /// A project with no models, whose source `raw.src` is `raw/*.parquet`.
    pub fn with_base_project() -> Checked<Self> {
        let sandbox = Self::empty()?;
        sandbox.copy("tests/base", ".")?;
        Ok(sandbox)
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(relative)
    }

    /// The path of a file whose folder now exists.
    pub fn place(&self, relative: impl AsRef<Path>) -> Checked<PathBuf> {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().ok_or("a file has no folder")?)?;
        Ok(path)
    }

    pub fn write(&self, relative: &str, text: &str) -> Checked {
        Ok(fs::write(self.place(relative)?, text)?)
    }

    pub fn write_parquet(&self, relative: &str, rows: &RecordBatch, row_group_rows: usize) -> Checked {
        let properties = WriterProperties::builder().set_max_row_group_row_count(Some(row_group_rows)).build();
        let mut writer = ArrowWriter::try_new(File::create(self.place(relative)?)?, rows.schema(), Some(properties))?;
        writer.write(rows)?;
        writer.close()?;
        Ok(())
    }

    /// Copies the content of one of the repository's folders.
    pub fn copy(&self, from: &str, to: &str) -> Checked {
        let from = repository().join(from);
        for entry in WalkDir::new(&from).into_iter().filter_entry(|at| LEFTOVERS.iter().all(|&l| at.file_name() != l)) {
            let entry = entry?;
            if entry.file_type().is_file() {
                fs::copy(entry.path(), self.place(Path::new(to).join(entry.path().strip_prefix(&from)?))?)?;
            }
        }
        Ok(())
    }

    /// The binary, with none of the developer's own variables or profiles.
    pub fn incx(&self) -> Command {
        self.command(&binary())
    }

    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path()).env_clear().env("HOME", self.folder.path());
        command
    }

    /// Loads the project and opens its lake afresh, as a new process would.
    pub fn open(&self, tuning: &Tuning) -> Checked<Session> {
        self.open_lake(None, tuning, Access { env: Some(HashMap::new()), store: None })
    }

    /// The same, for a lake that need not be the project's own.
    pub fn open_lake(&self, lake: Option<&str>, tuning: &Tuning, access: Access) -> Checked<Session> {
        let project_dir = Some(self.folder.path().to_owned());
        let options = ProjectOptions { project_dir, env: Some(HashMap::new()), ..Default::default() };
        let project = Project::load(&options)?;
        let tuning = Tuning { cluster_rows: 1, ..tuning.clone() };
        let engine = Engine::open_with(lake.unwrap_or(&project.target().lake), tuning, access)?;
        let runtime = Builder::new_multi_thread().worker_threads(2).thread_stack_size(64 << 20).enable_all().build()?;
        #[cfg(feature = "cluster")]
        let engine = match &self.cluster {
            Some(scheduler) => runtime.block_on(engine.with_cluster(scheduler))?,
            None => engine,
        };
        Ok(Session { runner: Runner::new(project, engine.clone()), engine, runtime })
    }
}

/// The project in use through the library.
pub struct Session {
    pub runner: Runner,
    pub engine: Engine,
    pub runtime: Runtime,
}

impl Session {
    /// Builds the project, and gives what came of one model.
    pub fn build(&self, model: &str, full_refresh: bool) -> Checked<Outcome> {
        Ok(self.build_all(full_refresh)?.remove(model).ok_or("the model did not run")?)
    }

    /// Builds the project, and gives what came of each node, by name.
    pub fn build_all(&self, full_refresh: bool) -> Checked<HashMap<String, Outcome>> {
        let options = RunOptions { full_refresh, ..RunOptions::default() };
        let report = self.runtime.block_on(self.runner.run(&options, &mut |_| {}))?;
        let name = |node| self.runner.project().node(node).name.clone();
        Ok(report.results.into_iter().map(|result| (name(result.node), result.outcome)).collect())
    }

    /// What `incx plan` says of one model, once its parents are built.
    pub fn plan(&self, model: &str, full_refresh: bool) -> Checked<incx::Result<Forecast>> {
        let mut options = RunOptions { full_refresh, ..RunOptions::default() };
        (options.nodes.select, options.nodes.exclude) = (vec![format!("+{model}")], vec![model.to_owned()]);
        self.runtime.block_on(self.runner.run(&RunOptions { command: Run, ..options.clone() }, &mut |_| {}))?;
        (options.nodes.select, options.nodes.exclude) = (vec![model.to_owned()], Vec::new());
        Ok(self.runtime.block_on(self.runner.plan(&options, &mut |_| {}))?.pop().ok_or("nothing was planned")?.forecast)
    }

    pub fn query(&self, sql: &str) -> Checked<RecordBatch> {
        self.runtime.block_on(async {
            let rows = self.engine.query(&self.runner.project().target().into(), &sql.into()).await?;
            let schema = rows.schema();
            Ok(concat_batches(&schema, &rows.try_collect::<Vec<_>>().await?)?)
        })
    }
}
