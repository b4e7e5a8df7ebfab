//! A build's side of a job: it plans, waits, and makes sure of the files that it is told about.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use itertools::Itertools;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::client::Client;
use super::cut::Cutter;
use super::fragment::FragmentCodec;
use super::task::Setting;
use super::write::Report;
use super::{index, planning, write};
use crate::engine::Session;
use crate::engine::runtime::{roomy, with_room};
use crate::scan::ScanExec;
use crate::wire::from_json;
use crate::write::{Destination, Key, Stored, Tally, unindexed};
use crate::{Error, ErrorKind, Result};
use incx_storage::format::{DataFile, IndexRun};
use incx_storage::table::Folder;

/// How long executors that are starting get to join.
const PATIENCE: Duration = Duration::from_secs(5);
/// How many times a job is tried, if lost executors keep spoiling it.
const ATTEMPTS: usize = 3;

pub struct Caller<'a> {
    session: &'a Session,
    scheduler: &'a str,
    /// The folder of the transaction that the files are for.
    folder: Folder,
}

impl<'a> Caller<'a> {
    /// `None` if the session's engine has no cluster.
    pub fn of(session: &'a Session, folder: Folder) -> Option<Self> {
        Some(Self { session, scheduler: session.engine.cluster.as_deref()?, folder })
    }

    /// Has the executors write a plan's rows. `None` if the plan reads under `least_rows`, or cannot be sent.
    pub async fn write(
        &self,
        plan: &LogicalPlan,
        destination: &Destination,
        least_rows: u64,
    ) -> Result<Option<(Vec<DataFile>, Tally)>> {
        let rows = planning::rows_to_read(&self.session.state, plan)?;
        if rows < least_rows {
            return Ok(None);
        }
        let client = Client::new(self.scheduler)?;
        self.folder.begin_writing().await?;
        for _ in 0..ATTEMPTS {
            let (cores, mark) = (cores(&client).await?, format!("{}-", Uuid::now_v7().simple()));
            let job = match roomy(self.plan_write(plan, destination, rows, cores, &mark)).await {
                Ok(job) => job,
                Err(error) => return self.stay(error),
            };
            let (mut tally, progress) = (Tally::default(), &self.session.catalog.progress);
            progress.add_to_read(rows);
            let mut read =
                |reports: Vec<String>| reports.iter().map(|report| Report::read(report, &mut tally)).collect();
            let reports: Result<Option<Vec<Report>>> =
                client.run(job, progress).await.and_then(|reports| reports.map(&mut read).transpose());
            let written: &[Report] = reports.as_ref().ok().and_then(Option::as_deref).unwrap_or_default();
            let adopted = self.adopt(&mark, written).await;
            let Some(reports) = reports? else { continue };
            adopted?;
            let writers = reports.iter().filter(|report| !report.files.is_empty()).map(|report| &report.executor);
            progress.note_executors(writers.unique().count() as u64);
            return Ok(Some((in_order(reports, destination), tally)));
        }
        Err(spoilt())
    }

    /// The runs that the table's index should have. `None` if too few rows are unindexed to be worth a job.
    pub async fn index(&self, table: &Stored, key: &Key) -> Result<Option<Vec<Arc<IndexRun>>>> {
        let (mut runs, files) = unindexed(table, key);
        if files.iter().map(|file| file.rows).sum::<u64>() < table.resources.tuning.cluster_rows.max(1) {
            return Ok(None);
        }
        let plan = || FragmentCodec::encode(index::plan(&self.cutter(false, ""), &table.dataset, &files, key)?);
        let job = match with_room(plan) {
            Ok(job) => job,
            Err(error) => return self.stay(error),
        };
        let client = Client::new(self.scheduler)?;
        for _ in 0..ATTEMPTS {
            cores(&client).await?;
            let Some(reports) = client.run(job.clone(), &Default::default()).await? else { continue };
            for report in reports {
                let run: IndexRun = from_json(report)?;
                self.folder.draft(&run.path);
                runs.push(Arc::new(run));
            }
            return Ok(Some(runs));
        }
        Err(spoilt())
    }

    fn cutter(&self, is_deep: bool, mark: &str) -> Cutter<'a> {
        let (engine, table) = (&self.session.engine, self.folder.name().clone());
        let (lake, tuning) = (engine.lake.root().address(), engine.resources.tuning.clone());
        Cutter { session: self.session, setting: Setting { lake, table, tuning, is_deep, mark: mark.to_owned() } }
    }

    async fn plan_write(
        &self,
        plan: &LogicalPlan,
        destination: &Destination,
        rows: u64,
        cores: usize,
        mark: &str,
    ) -> Result<Vec<u8>> {
        let tuning = &self.session.engine.resources.tuning;
        let (mut plan, is_deep) =
            planning::plan(&self.session.state, plan, planning::task_count(rows, cores, tuning), tuning).await?;
        // A table has no order, so a large one is sorted only within each task.
        if plan.is::<SortPreservingMergeExec>() && plan.fetch().is_none() && rows > planning::usual_task_rows(tuning) {
            plan = plan.children()[0].clone();
        }
        let cutter = self.cutter(is_deep, mark);
        let job = FragmentCodec::encode(write::plan(&cutter, cutter.cut(&plan).await?, destination)?)?;
        plan.apply(|node| {
            node.downcast_ref::<ScanExec>().inspect(|scan| scan.dataset().mark_read());
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(job)
    }

    /// Leaves the work to this process, which will meet any fault in the query itself.
    fn stay<T>(&self, reason: Error) -> Result<Option<T>> {
        if reason.kind() != ErrorKind::Data {
            let reason: String = reason.message().chars().take(300).collect();
            tracing::warn!("`{}` is built here, and not on the cluster: {reason}", self.folder.name().name);
        }
        Ok(None)
    }

    /// Makes the reported files drafts of the transaction, and removes the job's others, which lost tasks left.
    async fn adopt(&self, mark: &str, reports: &[Report]) -> Result<()> {
        let names = self.folder.join("data").names_after(mark).await?;
        let is_own = |name: &&String| name.starts_with(mark) && name.ends_with(".parquet");
        let mut left: HashSet<_> = names.iter().filter(is_own).map(|name| format!("data/{name}")).collect();
        let mut unseen = None;
        for (report, file) in reports.iter().flat_map(|report| report.files.iter().map(move |file| (report, file))) {
            let place = self.folder.draft(&file.path);
            if !left.remove(&file.path) {
                unseen =
                    Some(Error::storage(format!("executor {} wrote `{place}`, and it is not there", report.executor)));
            }
        }
        self.folder.discard(left).await;
        unseen.map_or(Ok(()), |error| {
            Err(error.with_hint("the lake must be on S3, or in a folder that every executor shares"))
        })
    }
}

async fn cores(scheduler: &Client) -> Result<usize> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match scheduler.status().await?.cores {
            0 if Instant::now() < deadline => sleep(Duration::from_millis(100)).await,
            0 => {
                return Err(Error::storage(format!("the scheduler at {} has no executors", scheduler.address))
                    .with_hint(format!("start some with `incx cluster executor --scheduler {}`", scheduler.address)));
            }
            cores => return Ok(cores),
        }
    }
}

/// Tasks end in any order, but scans and compaction expect a table's files to follow its clustering.
fn in_order(reports: Vec<Report>, destination: &Destination) -> Vec<DataFile> {
    let mut files = reports.into_iter().flat_map(|report| report.files).collect_vec();
    if let Some(column) = destination.clustering.parts.first().and_then(|part| part.rises_with) {
        let id = destination.table.columns[column].id;
        let lowest = |file: &DataFile| file.stats.get(&id).and_then(|stats| stats.min.clone());
        files.sort_by(|a, b| lowest(a).partial_cmp(&lowest(b)).unwrap_or(std::cmp::Ordering::Equal));
    }
    files
}

fn spoilt() -> Error {
    Error::storage(format!("the cluster lost part of the work in each of {ATTEMPTS} tries"))
        .with_hint("read the scheduler's log")
}
