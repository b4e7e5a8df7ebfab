//! A build that stops once it has its plan, and describes that. Hooks do not run.

mod inputs;

use serde::Serialize;

pub use self::inputs::{Amount, InputPlan, Obstacle};
use super::batches::{Request, schedule};
use super::decide::{Content, decide};
use super::materializations::{Microbatch, Reads};
use super::model::Model;
use super::notices::stale_sql;
use super::plan::BuildPlan;
use crate::Result;
use crate::analysis::window::shown;
use crate::commit::{Action, Attempt};
use incx_dbt::project::{Incremental, Materialization, Strategy};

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

impl Forecast {
    pub(crate) fn new(action: Action, reason: String) -> Self {
        let (watermarks, windows, inputs, notices) = Default::default();
        Self { action, reason, watermarks, windows, inputs, notices, may_change: true, overlaps: false }
    }

    fn of(plan: BuildPlan<'_>, model: &Model<'_>) -> Self {
        Self {
            action: plan.action(),
            reason: plan.reason,
            watermarks: plan.lookback.watermarks.iter().map(shown).collect(),
            windows: plan.lookback.windows.iter().map(ToString::to_string).collect(),
            inputs: Vec::new(),
            notices: plan.notices.into_iter().chain(stale_sql(model).filter(|_| plan.is_sql_stale)).collect(),
            may_change: plan.may_change,
            overlaps: plan.lookback.overlaps(),
        }
    }
}

/// `request` is for a microbatch model.
pub(crate) async fn dry_run(model: &Model<'_>, mut content: Content<'_>, request: &Request<'_>) -> Result<Forecast> {
    let ((mut session, mut write), mut due) = (model.begin(Attempt::default()).await?, Vec::new());
    if let Content::Query(Materialization::Incremental(
        config @ Incremental { strategy: Strategy::Microbatch(by), .. },
    )) = content
    {
        due = schedule(model, (config, by), request, &write)?;
    }
    // Batches that follow one another read what one long batch would, and there may be thousands.
    let spans = due.chunk_by(|one, next| one.window.1 == next.window.0).map(|span| {
        let window = (span[0].window.0, span[span.len() - 1].window.1);
        Microbatch { window, continues: due[0].continues, ..span[0] }
    });
    let spans: Vec<_> = spans.collect();
    content = spans.first().copied().map_or(content, Content::Batch);

    let plan = decide(model, content, (content.pass(model, &write)?, None), &mut session, &mut write).await?;
    let (mut reads, mut forecast) = (plan.reads(), Forecast::of(plan, model));
    for later in spans.iter().skip(1).copied().map(Content::Batch) {
        let plan = decide(model, later, (later.pass(model, &write)?, None), &mut session, &mut write).await?;
        reads = reads.zip(plan.reads()).map(|(one, next)| Reads::of(one.plans.iter().chain(&next.plans)));
    }
    if !due.is_empty() {
        forecast.reason += &format!("; {} batch(es) are due", due.len());
        forecast.windows = spans.iter().map(ToString::to_string).collect();
    }
    if let Some(reads) = reads {
        forecast.inputs = inputs::survey(&session, &write.this(), &reads, forecast.action == Action::Incremental)?;
    }
    Ok(forecast)
}
