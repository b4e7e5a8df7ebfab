//! An atomic run goes on a staged engine. All that it wrote is then published in one commit, or held back.

use tokio::sync::Mutex;

use super::artifacts::Recorder;
use super::{Command, Publication, RunOptions, Runner};
use crate::commit::{Publish, abandon_staged, publish_staged, retry};
use crate::{Error, Result};
use incx_dbt::project::NodeId;

impl Runner {
    /// Whether a run with these options is atomic.
    pub fn is_atomic(&self, options: &RunOptions) -> bool {
        // The rows that failed tests store would never be seen.
        options.atomic.unwrap_or(self.project().target().atomic && options.command != Command::Test)
    }

    /// After a lost race, what the nodes read is out of date, so all of them run again.
    pub(super) async fn run_atomically(&self, selected: &[NodeId], options: &RunOptions, to: &mut Recorder<'_>) {
        let recorder = &Mutex::new(&mut *to);
        let attempt = |_| async move {
            let (mut to, mut staged) = (recorder.lock().await, self.clone());
            self.engine.lake.discard_held_back().await?;
            staged.engine = self.engine.staged();
            if let Err(error) = staged.run_with_hooks(selected, options, &mut to).await {
                abandon_staged(&staged.engine).await;
                return Err(error);
            }
            let outcome = staged.conclude(options, &mut to).await?;
            if let Publish::LostRace(table) = &outcome {
                let cause = Error::storage(format!("another writer changed `{table}` first, so the run starts again"));
                to.start_again(&cause, selected.len());
            }
            Ok(outcome)
        };
        let publication = retry(attempt).await.unwrap_or_else(Publication::Failed);
        to.report.publication = Some(publication);
    }

    async fn conclude(&self, options: &RunOptions, to: &mut Recorder<'_>) -> Result<Publish<Publication>> {
        let (engine, is_cancelled) = (&self.engine, options.cancel.is_cancelled());
        if to.report.succeeded() && !is_cancelled {
            return Ok(publish_staged(engine).await?.map(|tables| {
                let failures = tables.into_iter().flat_map(|committed| committed.upkeep.failures);
                failures.for_each(|failure| tracing::warn!("{failure}"));
                Publication::Published
            }));
        }
        if !is_cancelled && let Some(table) = engine.lake.vacuumed_under_stage().await {
            abandon_staged(engine).await;
            return Ok(Publish::LostRace(table));
        }
        Ok(Publish::Done(Publication::HeldBack { relations: engine.lake.hold_back().await? }))
    }
}
