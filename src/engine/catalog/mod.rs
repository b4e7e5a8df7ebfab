//! Resolves the tables that a query names. Each table and source is opened once, and stays as it was then.
//!
//! A view is bound when it is first named, and inlined, so that a plan scans only tables and files.

pub(crate) mod directory;
mod information_schema;
mod outside;
mod quoted_columns;
mod recorded;
mod trace;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{LogicalPlan, TableSource};
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;

use self::directory::Directory;
use self::information_schema::InformationSchema;
pub use self::outside::Pins;
pub use self::recorded::Recorded;
pub use self::trace::Trace;
use super::runtime::roomy;
use super::{Binding, Engine, Progress, Scope};

use crate::dialect::statement::Parsed;
use crate::dialect::{self, Bound, Macro, Macros, PivotValues, TableRef};
use crate::scan::{Dataset, Source};
use crate::{Error, Result};
use incx_storage::format::{Cte, Definition, Dialect, Moment, Query, RelationName, View};
use incx_storage::table::{ConsistentReads, Namespace, Snapshot};

const MAX_VIEW_DEPTH: usize = 100;

type Table = Arc<dyn TableSource>;

/// Tables that a query can read by a bare, lower-case name, whatever the lake has.
pub type Locals = HashMap<String, Table>;

pub struct Catalog {
    engine: Engine,
    pub progress: Progress,
    /// Whether a query, outside any view, has named files by a relative path.
    pub used_base_dir: bool,
    /// When set, tables that the SQL gives no moment of their own are read as they were at this one.
    pub moment: Option<Moment>,
    /// When set, inputs are read as a build found them.
    pub recorded: Option<Recorded>,
    /// Whether a name that no table has now means the one that was dropped.
    pub finds_dropped: bool,
    /// Each query that has been bound, if a cluster may need its functions.
    pub bindings: Vec<Arc<Binding>>,
    pub(crate) trace: Trace,
    /// The table that a version number in `moment` was taken to be of.
    versioned: Option<RelationName>,
    reads: ConsistentReads,
    snapshots: HashMap<RelationName, Option<Snapshot>>,
    tables: HashMap<RelationName, Dataset>,
    earlier: HashMap<(RelationName, Moment), Dataset>,
    views: HashMap<RelationName, (Table, Trace)>,
    sources: HashMap<(TableRef, PathBuf), Source>,
    open_views: Vec<RelationName>,
    pins: Arc<Pins>,
}

impl Catalog {
    pub fn new(engine: &Engine, progress: Progress) -> Self {
        let (snapshots, tables, earlier, views, sources) = Default::default();
        Self {
            engine: engine.clone(),
            progress,
            used_base_dir: false,
            moment: None,
            recorded: None,
            finds_dropped: false,
            bindings: Vec::new(),
            trace: Trace::default(),
            versioned: None,
            reads: ConsistentReads::default(),
            snapshots,
            tables,
            earlier,
            views,
            sources,
            open_views: Vec::new(),
            pins: engine.pins.clone().unwrap_or_default(),
        }
    }

    pub async fn snapshot(&mut self, name: &RelationName) -> Result<Option<Snapshot>> {
        Ok(self.head(name).await?.filter(|table| !table.state.is_dropped()))
    }

    /// The last version under a name, on which the next commit must build even if it is a drop.
    pub async fn head(&mut self, name: &RelationName) -> Result<Option<Snapshot>> {
        let name = name.folded();
        if let Some(pinned) = self.snapshots.get(&name) {
            return Ok(pinned.clone());
        }
        self.refuse_attached(&name)?;
        let snapshot = self.reads.open(self.engine.lake.folder(&name)?).await?;
        Ok(self.snapshots.entry(name).or_insert(snapshot).clone())
    }

    /// Makes a table's name mean this state of it from now on.
    pub fn pin(&mut self, snapshot: &Snapshot) {
        let name = snapshot.folder.name();
        self.reads.move_on(snapshot);
        self.tables.remove(name);
        self.views.clear();
        // A first build has no table until it has columns.
        let exists = snapshot.state.schema().is_none_or(|schema| !schema.columns.is_empty());
        self.snapshots.insert(name.clone(), exists.then(|| snapshot.clone()));
    }

    /// The table behind a dataset of this name.
    pub fn pinned(&self, dataset: &str) -> Option<&Snapshot> {
        self.snapshots.iter().find(|(name, _)| name.quoted() == dataset)?.1.as_ref()
    }

    /// The lake's contents, with the tables that are pinned so far.
    pub fn directory(&self) -> Directory {
        Directory { engine: self.engine.clone(), pinned: Arc::new(self.snapshots.clone()) }
    }

    /// Whether a query has read a view, itself or through other views.
    pub fn has_read_view(&self, name: &RelationName) -> bool {
        self.views.contains_key(name)
    }

    /// A pinned table that has been vacuumed since, so that files of it may be gone.
    pub async fn vacuumed_table(&self) -> Option<RelationName> {
        for snapshot in self.snapshots.values().flatten() {
            if snapshot.has_been_vacuumed().await {
                return Some(snapshot.folder.name().clone());
            }
        }
        None
    }

    /// The rows of a pinned table.
    pub fn table(&mut self, name: &RelationName, snapshot: &Snapshot) -> Dataset {
        let (pruning, progress) = (self.engine.resources.tuning.pruning, &self.progress);
        let open = |name: &RelationName| Dataset::of_table(name.quoted(), snapshot, pruning, progress.clone());
        self.tables.entry(name.folded()).or_insert_with_key(open).clone()
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.sources.values()
    }

    /// Every table and source that has been opened.
    pub fn datasets(&self) -> impl Iterator<Item = &Dataset> {
        self.tables.values().chain(self.earlier.values()).chain(self.sources().map(|source| &source.dataset))
    }

    pub fn plan<'a>(
        &'a mut self,
        state: &'a SessionState,
        scope: &'a Scope,
        query: &'a Query,
        locals: Locals,
    ) -> BoxFuture<'a, Result<LogicalPlan>> {
        roomy(async move {
            let locals = self.plan_ctes(state, scope, &query.ctes, locals).await?;
            self.plan_text(state, scope, &query.sql, &locals).await
        })
        .boxed()
    }

    /// Adds ephemeral models to the locals.
    pub async fn plan_ctes(
        &mut self,
        state: &SessionState,
        scope: &Scope,
        ctes: &[Cte],
        mut locals: Locals,
    ) -> Result<Locals> {
        for cte in ctes {
            let plan = self.plan_text(state, scope, &cte.sql, &locals);
            let plan = plan.await.map_err(|error| error.in_cte(&cte.name))?;
            locals.insert(cte.name.to_lowercase(), inlined(plan));
        }
        Ok(locals)
    }

    async fn plan_text(
        &mut self,
        state: &SessionState,
        scope: &Scope,
        sql: &str,
        locals: &Locals,
    ) -> Result<LogicalPlan> {
        let parse = || dialect::parse(sql, scope.dialect);
        // Macros are looked for only after a failure, so that other queries pay nothing for them.
        match self.plan_query(state, scope, sql, parse()?, locals).await {
            Err(error) => {
                let expanded = self.with_macros(state, scope, &parse()?).await?.ok_or(error)?;
                self.plan_query(state, scope, sql, expanded, locals).await
            }
            planned => planned,
        }
    }

    /// The query with its macros written out, if it calls any. Their views become part of its identity.
    async fn with_macros(&mut self, state: &SessionState, scope: &Scope, parsed: &Parsed) -> Result<Option<Parsed>> {
        let (mut macros, mut wanted) = (Macros::new(), parsed.calls());
        while let Some(view) = wanted.pop() {
            if macros.contains_key(&view) || !matches!(self.look_up(scope, &view).await, Ok(Some(_))) {
                continue;
            }
            let source = self.named(state, scope, &view).await?;
            let value =
                source.get_logical_plan().and_then(|plan| plan.expressions().pop()).map(|value| value.unalias());
            let text = value.as_ref().and_then(|value| value.as_literal()?.try_as_str()?);
            let found =
                Macro::parse(text.ok_or_else(|| Error::query(format!("`{}` holds no macro", view.join("."))))?)?;
            wanted.extend(found.calls());
            macros.insert(view, found);
        }
        if macros.is_empty() {
            return Ok(None);
        }
        if self.engine.cluster.is_some() {
            return Err(Error::query("incx does not support what `create macro` made on a cluster"));
        }
        parsed.expanded(&macros).map(Some)
    }

    async fn plan_query(
        &mut self,
        state: &SessionState,
        scope: &Scope,
        sql: &str,
        parsed: Parsed,
        locals: &Locals,
    ) -> Result<LogicalPlan> {
        let mut pivots = PivotValues::new();
        let tables = self.tables_of(state, scope, &parsed, locals).await?;
        let columns = parsed.tables().iter().map(|(table, _)| dialect::declared_columns(&tables[table])).collect();
        // Within a view, Snowflake's `current_schema()` is the view's own.
        let home = self.open_views.last().filter(|_| scope.dialect == Dialect::Snowflake);
        let namespace = home.map(|view| (view.database.clone(), view.schema.clone())).or(scope.namespace.clone());
        let scope = &Scope { namespace, ..scope.clone() };
        let Bound { plan, read_clock } = dialect::plan(state, parsed, &tables, scope, &mut pivots)?;
        self.trace.add_text(sql, scope, read_clock);
        if self.engine.cluster.is_some() {
            self.bindings.push(Arc::new(Binding {
                sql: sql.to_owned(),
                scope: scope.clone(),
                clock: state.execution_props().query_execution_start_time,
                tables: columns,
                pivots,
                functions: Default::default(),
            }));
        }
        Ok(plan)
    }

    pub async fn plan_parsed(
        &mut self,
        state: &SessionState,
        scope: &Scope,
        parsed: Parsed,
        locals: &Locals,
    ) -> Result<LogicalPlan> {
        let parsed = self.with_macros(state, scope, &parsed).await?.unwrap_or(parsed);
        let tables = self.tables_of(state, scope, &parsed, locals).await?;
        Ok(dialect::plan(state, parsed, &tables, scope, &mut PivotValues::new())?.plan)
    }

    async fn tables_of(
        &mut self,
        state: &SessionState,
        scope: &Scope,
        parsed: &Parsed,
        locals: &Locals,
    ) -> Result<HashMap<TableRef, Table>> {
        let mut tables = HashMap::new();
        for (table, position) in parsed.tables() {
            let source = match &table {
                TableRef::Named(parts) if InformationSchema::is_named(parts) => {
                    InformationSchema::new(parts, self.directory(), scope)
                        .map(|listing| provider_as_source(Arc::new(listing)))
                }
                TableRef::Named(parts) if dialect::defined_by(parts).is_some() => {
                    self.defined_type(state, scope, parts).await
                }
                TableRef::Named(parts) if self.is_attached(scope, parts).await? => {
                    self.attached(scope, &table, parts, None).await
                }
                TableRef::At(parts, moment) if self.is_attached(scope, parts).await? => {
                    self.attached(scope, &table, parts, Some(*moment)).await
                }
                TableRef::Named(parts) => match locals.get(&parts.join(".").to_lowercase()) {
                    Some(local) => Ok(local.clone()),
                    None => self.named(state, scope, parts).await,
                },
                TableRef::At(parts, _) if locals.contains_key(&parts.join(".").to_lowercase()) => {
                    Err(Error::query("an ephemeral model has no earlier versions"))
                }
                TableRef::At(parts, moment) => match self.find(scope, parts).await {
                    Ok((name, latest)) => self.earlier(name, &latest, *moment).await,
                    Err(error) => Err(error),
                },
                TableRef::Files { .. } | TableRef::External { .. } => self.at_path(scope, &table).await,
            };
            tables.insert(table, source.map_err(|error| error.at_sql(position))?);
        }
        Ok(tables)
    }

    /// The view that `create type` made. Without one, the name may be a slip for one of the dialect's own types.
    async fn defined_type(&mut self, state: &SessionState, scope: &Scope, view: &[String]) -> Result<Table> {
        if self.look_up(scope, view).await?.is_none() {
            dialect::parse_type(dialect::defined_by(view).unwrap_or_default(), scope.dialect)?;
        }
        self.named(state, scope, view).await
    }

    async fn named(&mut self, state: &SessionState, scope: &Scope, parts: &[String]) -> Result<Table> {
        let (name, latest) = self.find(scope, parts).await?;
        // A version number is a table's, so views over that table are read as they are now.
        let snapshot = match (self.moment, &mut self.recorded) {
            (Some(time @ Moment::Time(_)), _) => latest.at(time).await?,
            (_, Some(recorded)) => recorded.table(&latest).await?,
            _ => latest.clone(),
        };
        if snapshot.state.is_dropped() && !matches!(self.moment, Some(Moment::Version(_))) {
            return Err(Error::query(format!("`{name}` had been dropped by then")));
        }
        let Definition::View(view) = &snapshot.state.definition else {
            return match self.moment {
                Some(moment @ Moment::Version(_)) => self.only_earlier(name, &latest, moment).await,
                _ => Ok(self.table(&name, &snapshot).into_source()),
            };
        };
        if let Some((planned, trace)) = self.views.get(&name) {
            self.trace.add(trace);
            return Ok(planned.clone());
        }
        if self.open_views.contains(&name) || self.open_views.len() >= MAX_VIEW_DEPTH {
            return Err(Error::query(format!("views read themselves, or are nested over {MAX_VIEW_DEPTH} deep")));
        }
        let base_dir = self.base_dir_of(view, scope);
        let own =
            Scope { dialect: view.dialect, namespace: view.namespace.clone(), base_dir, time_zone: scope.time_zone };
        self.open_views.push(name.clone());
        let outer = std::mem::take(&mut self.trace);
        let plan = self.plan(state, &own, &view.query, Locals::new()).await;
        let trace = std::mem::replace(&mut self.trace, outer);
        self.trace.add(&trace);
        self.open_views.pop();
        let plan = plan.map_err(|error| error.outside_ctes().context(format!("in view `{}`", name.name)))?;
        Ok(self.views.entry(name).or_insert((inlined(plan), trace)).0.clone())
    }

    /// Where a view's relative paths start: in its reader's project, or else where the view was made.
    fn base_dir_of(&self, view: &View, reader: &Scope) -> PathBuf {
        let made_in = view.base_dir.as_ref().filter(|_| reader.base_dir.as_os_str().is_empty());
        match (made_in, self.engine.lake.root().local_path()) {
            (None, _) => reader.base_dir.clone(),
            (Some(up), Some(lake)) if up.is_relative() => {
                lake.ancestors().nth(up.components().count()).unwrap_or(&lake).to_owned()
            }
            (Some(folder), _) => folder.clone(),
        }
    }

    async fn earlier(&mut self, name: RelationName, latest: &Snapshot, moment: Moment) -> Result<Table> {
        let key = (name, moment);
        if !self.earlier.contains_key(&key) {
            let (snapshot, pruning) = (latest.at(moment).await?, self.engine.resources.tuning.pruning);
            if snapshot.state.is_dropped() {
                return Err(Error::query(format!("`{}` had been dropped at {moment}", key.0)));
            }
            if snapshot.state.schema().is_none() {
                return Err(Error::query(format!("`{}` is a view at {moment}, and holds no rows", key.0))
                    .with_hint("name the table that it reads, or use `incx query --as-of`"));
            }
            let name = format!("{} at {}", key.0.quoted(), snapshot.state.version);
            self.earlier.insert(key.clone(), Dataset::of_table(name, &snapshot, pruning, self.progress.clone()));
        }
        Ok(self.earlier[&key].clone().into_source())
    }

    /// Tables number their versions apart, so one number cannot serve two.
    async fn only_earlier(&mut self, name: RelationName, latest: &Snapshot, at: Moment) -> Result<Table> {
        match self.versioned.get_or_insert_with(|| name.clone()) {
            first if *first == name => self.earlier(name, latest, at).await,
            first => Err(Error::query(format!("{at} could be of `{first}` or of `{name}`"))
                .with_hint("write `at (version => N)` after a table's name, or use `--as-of`")),
        }
    }

    /// The full names that a name could mean.
    pub async fn candidates(&self, scope: &Scope, parts: &[String]) -> Result<Vec<RelationName>> {
        let parts = parts.iter().map(|part| part.to_lowercase()).collect_vec();
        Ok(match (&parts[..], &scope.namespace) {
            ([database, schema, name], _) => vec![RelationName::new(database, schema, name)],
            ([schema, name], Some((database, _))) => vec![RelationName::new(database, schema, name).folded()],
            ([name], Some((database, schema))) => vec![RelationName::new(database, schema, name).folded()],
            _ => {
                let ends_so = |name: &RelationName| [&name.schema, &name.name].ends_with(&parts.iter().collect_vec());
                self.directory().names(&Namespace::default()).await?.into_iter().filter(ends_so).collect()
            }
        })
    }

    /// The table or view that a name means, if there is one.
    pub async fn look_up(&mut self, scope: &Scope, parts: &[String]) -> Result<Option<(RelationName, Snapshot)>> {
        let mut found = Vec::new();
        for name in self.candidates(scope, parts).await? {
            // A view of another lake reads that lake's tables.
            let name = self.open_views.last().into_iter().fold(name, RelationName::beside);
            found.extend(self.head(&name).await?.map(|snapshot| (name, snapshot)));
        }
        if !(self.finds_dropped || self.moment.is_some()) || found.iter().any(|(_, table)| !table.state.is_dropped()) {
            found.retain(|(_, table)| !table.state.is_dropped());
        }
        if found.len() > 1 {
            let names = found.iter().map(|(name, _)| format!("`{name}`")).sorted().join(", ");
            let written = parts.join(".").to_lowercase();
            return Err(Error::query(format!("`{written}` could be any of {names}")).with_hint("write the full name"));
        }
        Ok(found.pop())
    }

    pub async fn find(&mut self, scope: &Scope, parts: &[String]) -> Result<(RelationName, Snapshot)> {
        if let Some(found) = self.look_up(scope, parts).await? {
            return Ok(found);
        }
        let (candidates, written) = (self.candidates(scope, parts).await?, parts.join(".").to_lowercase());
        let shown = candidates.first().map_or(written, RelationName::to_string);
        let (known, own) =
            (self.engine.lake.names().await?, parts.last().map_or(String::new(), |own| own.to_lowercase()));
        let others = known.iter().map(|known| known.name.as_str()).filter(|known| *known != own);
        Err(Error::query(format!("the lake has no table or view `{shown}`"))
            .with_hint("build it first, or check `--lake` and `--target`")
            .with_suggestion(&own, others))
    }
}

fn inlined(plan: LogicalPlan) -> Table {
    provider_as_source(Arc::new(ViewTable::new(plan, None)))
}
