//! A scheduler and its executors, each with a log, which end with the test.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::Checked;
use crate::faults::processes::Running;
use crate::faults::server::Site;

/// Makes a few thousand rows enough for many files and tasks.
pub const SMALL_FILES: &str = "file_rows=640,row_group_rows=100,index_rows=200,compaction=off";

pub struct Logged {
    pub process: Running,
    log: PathBuf,
}

impl Logged {
    pub fn start(site: &Site, mut command: Command) -> Checked<Self> {
        let log = site.sandbox.place(format!("logs/{}", uuid::Uuid::new_v4()))?;
        let file = File::create(&log)?;
        // What a killed process leaves goes with the sandbox.
        command.env("TMPDIR", site.sandbox.path("logs")).stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        Ok(Self { process: Running(command.spawn()?), log })
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// Waits until a whole line has the text, and gives the rest of that line.
    pub fn says(&self, text: &str) -> Checked<String> {
        let after = || Some(self.log().split_once(text)?.1.split_once('\n')?.0.to_owned());
        wait_for(after).ok_or_else(|| format!("no line has `{text}` in:\n{}", self.log()).into())
    }

    /// Waits for the process, which must give this exit code, and gives its log.
    pub fn ends_with(mut self, code: i32) -> Checked<String> {
        let status = wait_for(|| self.process.0.try_wait().ok()?);
        crate::faults::ensure(status.and_then(|status| status.code()) == Some(code), (status, self.log()))?;
        Ok(self.log())
    }
}

/// The limit only ends a test that would hang.
fn wait_for<T>(mut look: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + Duration::from_secs(180);
    while Instant::now() < deadline {
        match look() {
            Some(found) => return Some(found),
            None => sleep(Duration::from_millis(5)),
        }
    }
    None
}

pub struct Cluster {
    pub address: String,
    pub executors: Vec<Logged>,
    pub scheduler: Logged,
}

impl Cluster {
    /// The executors have the site's credentials, and one task each at a time. The scheduler has none.
    pub fn start(site: &Site, executors: usize) -> Checked<Self> {
        let mut command = site.sandbox.incx();
        command.envs(site.env.get_key_value("INCX_CLUSTER_SECRET"));
        command.args(["cluster", "scheduler", "--port", "0", "--executor-timeout", "5s"]);
        let scheduler = Logged::start(site, command)?;
        let mut cluster = Self { address: scheduler.says("listening on ")?, executors: Vec::new(), scheduler };
        for _ in 0..executors {
            cluster.add_executor(site, &cluster.address.clone())?;
        }
        Ok(cluster)
    }

    pub fn add_executor(&mut self, site: &Site, scheduler: &str) -> Checked {
        let command = site.incx(&["cluster", "executor", "--scheduler", scheduler, "--tasks", "1"]);
        let executor = Logged::start(site, command)?;
        executor.says("joined the scheduler")?;
        self.executors.push(executor);
        Ok(())
    }

    /// Starts `incx build` on it.
    pub fn build(&self, site: &Site, arguments: &[&str]) -> Checked<Logged> {
        Logged::start(site, site.incx(&[&["build", "--cluster", &self.address], arguments].concat()))
    }
}

/// Gives a site the project in `tests/cluster`, with its models built here and `facts` loaded twice.
pub fn with_facts(mut site: Site, dialect: &str) -> Checked<Site> {
    site.sandbox.copy("tests/cluster", ".")?;
    site.env.extend([("INCX_TUNING".into(), SMALL_FILES.into()), ("DBT_TARGET".into(), dialect.into())]);
    site.run(&["build"])?;
    site.run(&["build", "--select", "facts", "--vars", "{load: 2}"])?;
    Ok(site)
}

/// A query's header and rows, in no order of its own.
pub fn rows(site: &Site, sql: &str) -> Checked<Vec<String>> {
    let mut rows: Vec<_> = site.run(&["query", "--format", "csv", sql])?.lines().map(str::to_owned).collect();
    rows.sort_unstable();
    Ok(rows)
}

pub fn has(log: &str, text: &str) -> Checked {
    if log.contains(text) { Ok(()) } else { Err(format!("expected `{text}` in:\n{log}").into()) }
}
