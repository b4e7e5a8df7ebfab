//! SQL text to rows.
//!
//! An [`Engine`] is a lake and a memory limit. A `Session` is one piece of work on it. The session's `catalog` pins each
//! table that a query names, and has the dialect bind the query to a logical plan. The `optimizer` evaluates the plan's
//! watermarks and rewrites it. `execute` then chooses among DataFusion's operators and our own `operators`, and runs them.

mod bound_query;
pub(crate) mod catalog;
pub(crate) mod execute;
mod formula_binder;
pub(crate) mod operators;
pub(crate) mod optimizer;
pub(crate) mod plans;
mod recent;
pub(crate) mod runtime;
mod session;
mod spill_files;

use std::path::PathBuf;
use std::sync::Arc;

use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;
use tokio::sync::Semaphore;

pub(crate) use self::bound_query::{Binding, Function};
pub(crate) use self::catalog::Recorded;
pub(crate) use self::formula_binder::FormulaBinder;
use self::optimizer::{logical_rules, physical_rules};
pub(crate) use self::recent::ChangedRows;
use self::recent::RecentChanges;
pub(crate) use self::session::{Planned, Session};
pub use crate::scan::Progress;
use crate::write::Resources;
use crate::{Result, TimeZone, Tuning};
use incx_dbt::project::Attachment;
use incx_storage::format::{Dialect, Moment, Query, RelationName};
use incx_storage::store::{Access, Place, Requests};
use incx_storage::table::{Lake, Snapshot};

/// Runs SQL on a lake. Clones are cheap, and share one memory limit.
#[derive(Clone)]
pub struct Engine {
    pub(crate) lake: Lake,
    pub(crate) resources: Arc<Resources>,
    pub(crate) state: Arc<SessionState>,
    pub(crate) recent: Arc<RecentChanges>,
    /// The `host:port` of the scheduler that heavy builds go to.
    pub(crate) cluster: Option<Arc<str>>,
    /// The engine that this one is a stage over.
    pub(crate) below: Option<Arc<Self>>,
    /// Each build with hooks holds one of these, and one that has lost a race holds all.
    pub(crate) turns: Arc<Semaphore>,
    pub(crate) attachments: Arc<[Attachment]>,
    /// Set for a run, all of whose queries read one version of each table outside the lake.
    pub(crate) pins: Option<Arc<catalog::Pins>>,
}

/// What the names in a query mean.
#[derive(Clone, Debug, Default, Hash)]
pub struct Scope {
    /// Whose SQL it is.
    pub dialect: Dialect,
    /// The database and schema of a bare table name. Without them, it means the lake's only table of that name.
    pub namespace: Option<(String, String)>,
    /// Where relative file paths start, also in views. By default that is the current folder, and for a view the folder
    /// in which it was made.
    pub base_dir: PathBuf,
    /// Where an instant has a date and a time of day. The default is UTC.
    pub time_zone: TimeZone,
}

/// What a name in the lake stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RelationKind {
    /// Stored rows.
    Table,
    /// A stored query.
    View,
}

impl RelationKind {
    pub(crate) fn of(snapshot: &Snapshot) -> Self {
        if snapshot.state.schema().is_some() { Self::Table } else { Self::View }
    }
}

impl Engine {
    pub(crate) const TURNS: u32 = 1 << 16;

    /// Opens the lake in a folder, or at an `s3://`, `gs://` or `az://` URL. Nothing is created until something is written.
    pub fn open(lake: &str, tuning: Tuning) -> Result<Self> {
        Self::open_with(lake, tuning, Access::default())
    }

    /// Opens a lake with other settings for its cloud, or with another store in its place.
    pub fn open_with(lake: &str, tuning: Tuning, access: Access) -> Result<Self> {
        Self::at(Place::lake(lake, access)?, Resources::new(tuning))
    }

    pub(crate) fn at(root: Place, resources: Resources) -> Result<Self> {
        let lake = Lake::new(root).with_delta_logs(resources.tuning.delta_log).with_reserve();
        let resources = Arc::new(resources);
        let config = SessionConfig::new()
            .with_extension(resources.clone())
            .with_target_partitions(resources.cores)
            // Scans are split across cores already, and dealing out their batches would lose the date order.
            .with_round_robin_repartition(false)
            // A logical plan can prove that a `case` is never NULL where the physical one cannot, which is no fault.
            .set_bool("datafusion.execution.skip_physical_aggregate_schema_check", true)
            // No rule of ours hands these filters to a scan.
            .set_bool("datafusion.optimizer.enable_dynamic_filter_pushdown", false)
            .with_create_default_catalog_and_schema(false);
        let pool = Arc::new(FairSpillPool::new(resources.query_memory()));
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(pool)
            .with_disk_manager_builder(spill_files::unnamed())
            .build_arc()?;
        let builder = SessionStateBuilder::new().with_config(config).with_runtime_env(runtime).with_default_features();
        let builder = builder.with_optimizer_rules(logical_rules()).with_physical_optimizer_rules(physical_rules());
        let state = Arc::new(crate::generate::register(builder.build()));
        let turns = Arc::new(Semaphore::new(Self::TURNS as usize));
        let (recent, cluster, below, attachments, pins) = Default::default();
        Ok(Self { lake, resources, state, recent, cluster, below, turns, attachments, pins })
    }

    /// An engine whose queries can also read these databases. One replaces any earlier one of its name.
    pub fn attach(self, databases: &[Attachment]) -> Self {
        Self { attachments: self.attachments.iter().chain(databases).cloned().collect(), ..self }
    }

    /// An engine whose commits only it and its clones see, until they are published all at once.
    pub(crate) fn staged(&self) -> Self {
        let (lake, recent) = (self.lake.staged(), Arc::new(RecentChanges::over(&self.recent)));
        Self { lake, recent, below: Some(Arc::new(self.clone())), ..self.clone() }
    }

    /// An engine that reads the lake as the last atomic build would have left it, had it not failed. It cannot write.
    pub async fn with_held_back(self) -> Result<Self> {
        Ok(Self { lake: self.lake.with_held_back().await?, recent: Arc::default(), ..self })
    }

    /// The requests that this engine and its clones have made to buckets.
    pub fn requests(&self) -> Requests {
        self.lake.root().requests()
    }

    /// Runs a query on the tables as they are now. The stream's errors convert to [`crate::Error`].
    pub async fn query(&self, scope: &Scope, query: &Query) -> Result<SendableRecordBatchStream> {
        self.query_at(scope, query, None).await
    }

    /// Runs a query on the tables and views as they were at a time, or on its one table as it was at a version.
    /// Source files are always read as they are now.
    pub async fn query_at(
        &self,
        scope: &Scope,
        query: &Query,
        moment: Option<Moment>,
    ) -> Result<SendableRecordBatchStream> {
        let mut session = Session::new(self, scope, Progress::default());
        session.catalog.moment = moment;
        session.stream(query).await
    }

    /// Whether the lake has a table or a view of this name.
    pub async fn relation_kind(&self, name: &RelationName) -> Result<Option<RelationKind>> {
        Ok(self.lake.snapshot(name).await?.as_ref().map(RelationKind::of))
    }
}
