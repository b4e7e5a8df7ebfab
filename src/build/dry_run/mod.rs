//! A build that stops before its first write. It runs the build's own decisions, so the two cannot disagree.
//!
//! Watermarks are evaluated, and so are the changed keys of a maintained model. Hooks do not run.

mod inputs;

use datafusion::logical_expr::LogicalPlan;
use serde::Serialize;

pub use self::inputs::{Amount, InputPlan, Obstacle};
use super::batches::{self, Request};
use super::materializations::strategy::{Plan, bind_strategy, describe};
use super::materializations::{maintained, replace};
use super::{Action, Content, Model, Pass, notices};
use crate::analysis::RowWise;
use crate::analysis::window::{Window, shown};
use crate::commit::schema_change::evolve;
use crate::commit::write::Job;
use crate::engine::Planned;
use crate::{Error, Result};
use incx_dbt::project::{Incremental, Materialization, Strategy};
use incx_storage::format::{Definition, Query};

/// What building a model would do.
#[derive(Clone, Debug, Serialize)]
pub struct Forecast {
    /// How it would be built.
    pub action: Action,
    /// Why.
    pub reason: String,
    /// The values of the subqueries over its own table.
    pub watermarks: Vec<String>,
    /// The lower bounds that only an incremental run puts on its inputs.
    pub windows: Vec<String>,
    /// What it would read.
    pub inputs: Vec<InputPlan>,
    /// What the build would say.
    pub notices: Vec<String>,
    /// Whether what reads it must expect other rows afterwards.
    #[serde(skip)]
    pub(crate) may_change: bool,
    /// Whether the window takes rows that the last run took, and nothing else looks at the stored rows.
    #[serde(skip)]
    pub(crate) overlaps: bool,
}

/// What a job notes, in place of doing it.
#[derive(Default)]
pub struct Rehearsal {
    /// The plans that would run.
    pub plans: Vec<LogicalPlan>,
    /// The part of the query that is over input files whose rows are stored.
    skipped: Option<LogicalPlan>,
}

impl Forecast {
    pub(crate) fn new(action: Action, reason: String) -> Self {
        let (watermarks, windows, inputs, notices) = Default::default();
        Self { action, reason, watermarks, windows, inputs, notices, may_change: true, overlaps: false }
    }
}

/// `request` is for a microbatch model.
pub(crate) async fn rehearse(model: &Model<'_>, content: Content<'_>, request: &Request<'_>) -> Result<Forecast> {
    let mut job = super::Attempts::default().start(model).await?;
    job.rehearsal = Some(Rehearsal::default());
    let (job, may_skip) = (&mut job, model.may_skip());
    let mut forecast = match content {
        Content::Rows(rows) => {
            replace::stage_rows(job, rows, may_skip).await?;
            whole(job, model, None)
        }
        Content::History(_) => {
            let query = query_of(job, model, Pass::default()).await?;
            read_all(job, &query).await?;
            match model.has_table(job) {
                true => Forecast::new(Action::Incremental, "its rows are compared with its history".into()),
                false => Forecast::new(Action::Full, "this is its first build".into()),
            }
        }
        Content::Query(Materialization::Table(layout)) => {
            let query = query_of(job, model, Pass::default()).await?;
            replace::stage_unless_current(job, &query, layout, may_skip).await?;
            let varies = job.session.identify(&query).await?.varies;
            whole(job, model, varies.or(job.reads_itself().then_some("the query reads its own table")))
        }
        Content::Query(Materialization::Maintained(layout)) => {
            let query = query_of(job, model, Pass::default()).await?;
            maintained::stage(job, &query, layout, model.full_refresh).await?;
            match job.reason.take() {
                Some(reason) => Forecast::new(Action::Rebuilt, reason),
                None if job.action == Some(Action::Current) => current(),
                None => Forecast::new(Action::Maintained, changed_inputs(job).unwrap_or("no input changed".into())),
            }
        }
        Content::Query(Materialization::Incremental(config)) => incremental(job, model, config, request).await?,
        Content::Query(Materialization::View) => {
            let query = model.render(job, None, Pass::default())?;
            let is_stored = |stored: &Definition| matches!(stored, Definition::View(view) if view.query == query);
            let may_change = !job.existing.as_ref().is_some_and(|view| is_stored(&view.state.definition));
            let reason = if may_change { "its query is stored" } else { "its query is as stored" };
            return Ok(Forecast { may_change, ..Forecast::new(Action::View, reason.into()) });
        }
        Content::Query(Materialization::Ephemeral) => return Err(Error::internal("an ephemeral model is never built")),
    };
    if forecast.action != Action::Current {
        let rehearsal = job.rehearsal.take().unwrap_or_default();
        forecast.inputs = inputs::survey(job, &rehearsal, forecast.action == Action::Incremental)?;
    }
    forecast.notices = std::mem::take(&mut job.notices);
    Ok(forecast)
}

async fn query_of(job: &mut Job, model: &Model<'_>, pass: Pass) -> Result<Query> {
    let query = model.render(job, None, pass)?;
    model.contracted(job, query).await
}

async fn read_all(job: &mut Job, query: &Query) -> Result<()> {
    let planned = job.session.plan(query).await?;
    job.rehearses([&planned.plan]);
    Ok(())
}

fn current() -> Forecast {
    Forecast { may_change: false, ..Forecast::new(Action::Current, "nothing that it depends on has changed".into()) }
}

/// A table or a seed, once the job has found whether it is current.
fn whole(job: &Job, model: &Model<'_>, obstacle: Option<&str>) -> Forecast {
    let origin = job.existing.as_ref().filter(|_| model.has_table(job)).map(|table| &table.state.origin);
    let reason = match (origin, obstacle) {
        _ if job.action == Some(Action::Current) => return current(),
        (None, _) => "this is its first build".into(),
        _ if model.full_refresh => "a full refresh was asked for".into(),
        _ if !model.may_skip() => "it has hooks".into(),
        (_, Some(obstacle)) => obstacle.into(),
        _ if !model.engine.resources.tuning.skip_current => "`skip_current` is off".into(),
        (Some(origin), _) if origin.computed.is_none() => "its table was last written some other way".into(),
        (Some(origin), _) if origin.fingerprint != job.fingerprint() => "its SQL or config changed".into(),
        _ if job.session.catalog.datasets().next().is_none() => "its content changed".into(),
        _ => changed_inputs(job).unwrap_or("a view that it reads changed, or incx did".into()),
    };
    Forecast::new(Action::Full, reason)
}

/// Names the inputs that are not as the last build read them.
fn changed_inputs(job: &Job) -> Option<String> {
    let (recorded, this) = (&job.existing.as_ref()?.state.inputs.0, job.this());
    let inputs = job.session.catalog.datasets().filter(|input| input.name != this);
    let changed = inputs.filter(|input| recorded.get(&input.name) != Some(&*input.state));
    let mut names: Vec<_> = changed.map(|input| format!("`{}`", input.label())).collect();
    names.sort();
    (!names.is_empty()).then(|| format!("{} changed", names.join(", ")))
}

async fn incremental(
    job: &mut Job,
    model: &Model<'_>,
    config: &Incremental,
    request: &Request<'_>,
) -> Result<Forecast> {
    super::materializations::increment::check_config(model, config)?;
    let mut pass = Pass { is_incremental: model.is_incremental(job), window: None };
    let mut forecast = match (pass.is_incremental, model.has_table(job)) {
        (true, _) => Forecast::new(Action::Incremental, format!("its table exists; by {}", config.strategy.name())),
        (false, true) => Forecast::new(Action::Full, "a full refresh was asked for".into()),
        (false, false) => Forecast::new(Action::Full, "this is its first build".into()),
    };
    if let Strategy::Microbatch(batching) = &config.strategy {
        let loaded = pass.is_incremental.then(|| batches::loaded(job, batching));
        let windows = batches::choose_windows(batching, request, loaded.as_ref())?;
        forecast.reason += &format!("; {} batch(es) are due", windows.len());
        let spans = windows.chunk_by(|one, next| one.1 == next.0);
        for (start, end) in spans.filter_map(|span| Some((span.first()?.0, span.last()?.1))) {
            forecast.windows.push(format!("{} from {} to {}", batching.event_time, start.naive_utc(), end.naive_utc()));
            pass.window = Some((start, end));
            let query = query_of(job, model, pass).await?;
            read_all(job, &query).await?;
        }
    } else {
        let query = query_of(job, model, pass).await?;
        let resolved = job.session.identify(&query).await?;
        let is_steady = resolved.varies.is_none() && config.strategy != Strategy::Append;
        let planned = job.session.prepare(resolved.plan).await?;
        let stored = job.existing.as_ref().filter(|_| pass.is_incremental).map(|table| table.state.clone());
        let is_stuck = planned.has_null_watermark(&job.this()) && config.full_refresh != Some(false);
        match stored {
            Some(stored) if is_stuck && stored.live_rows() == 0 => {
                let query = query_of(job, model, Pass::default()).await?;
                read_all(job, &query).await?;
                return Ok(Forecast::new(Action::Full, "its table is empty, so its watermark is NULL".into()));
            }
            Some(stored) => {
                let is_edited = stored.origin.fingerprint != job.fingerprint();
                forecast.may_change = !is_steady || is_edited || changed_inputs(job).is_some();
                batch(job, &planned, config, &mut forecast).await?;
                notices::check_window(job, &planned, config, model.label).await;
            }
            None => drop(job.rehearses([&planned.plan])),
        }
    }
    notices::judge_sql(job, model, pass).await;
    Ok(forecast)
}

/// A batch reads its whole window, unless the old input files are known to be stored.
async fn batch(job: &mut Job, planned: &Planned, config: &Incremental, forecast: &mut Forecast) -> Result<()> {
    let (fixed_floors, this) = (job.basis.as_ref().and_then(|basis| basis.floors.as_ref()), job.this());
    let windows = fixed_floors.map(|fixed| Window::all(&planned.plan, fixed, &this)).unwrap_or_default();
    let watermarks: Vec<_> = planned.watermarks_over(&this).map(|watermark| &watermark.value).collect();
    forecast.watermarks = watermarks.iter().map(|value| shown(value)).collect();
    forecast.windows = windows.iter().map(ToString::to_string).collect();
    let reaches = |Window { floor, .. }: &Window| {
        let marks = watermarks.iter().filter_map(|mark| mark.cast_to(&floor.limit.data_type()).ok());
        marks.into_iter().any(|mark| floor.limit < mark || (floor.is_inclusive && floor.limit == mark))
    };
    forecast.overlaps = windows.iter().any(reaches) && !planned.reads(&this);

    let table = job.transaction.snapshot().state;
    let stored = table.schema().ok_or_else(|| Error::internal("a batch has no table"))?;
    let evolution = evolve(stored, planned.schema(), config.on_schema_change)?;
    job.notices.extend(evolution.notices);
    let mut rehearsal = Rehearsal { plans: vec![planned.plan.clone()], skipped: None };
    if let Plan::Upsert { key, predicates: None, .. } =
        bind_strategy(&mut job.session, &evolution.schema, &config.strategy).await?
        && let Some(query) = RowWise::of(&planned.plan, describe(config, &key))
        && let Some(coverage) = &table.origin.coverage
        && job.session.engine.resources.tuning.skip_stored_inputs
        && coverage.distinct
        && let Some([new_files, old_files]) = query.split(coverage, &table.inputs)?
    {
        rehearsal = Rehearsal { plans: vec![new_files], skipped: Some(old_files) };
    }
    job.rehearsal = Some(rehearsal);
    Ok(())
}
