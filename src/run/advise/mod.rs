//! Suggestions for models' configs. Evidence is gathered here, and pure rules weigh it.

mod rules;

use std::sync::Arc;

use futures::TryStreamExt;
use serde::Serialize;
use serde_json::{Map, Value as Json};

use super::{RunOptions, RunRecord, Runner};
use crate::build::{Forecast, why_not_maintained};
use crate::engine::runtime::blocking;
use crate::{Error, Result};
use incx_dbt::project::{Materialization, Node, NodeId, NodeKind};
use incx_storage::format::{Commit, Version};
use incx_storage::table::{Snapshot, log};

const COMMITS_READ: u64 = 30;

/// A suggestion for one model.
#[derive(Clone, Debug, Serialize)]
pub struct Advice {
    /// The model.
    #[serde(skip)]
    pub node: NodeId,
    /// What it is about.
    pub topic: Topic,
    /// What to do.
    pub suggestion: String,
    /// Why, with the figures in words.
    pub reason: String,
    /// The same figures, by name.
    pub figures: Map<String, Json>,
}

/// What a suggestion is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    /// `table` or `incremental`.
    Materialization,
    /// An incremental model that could be a `materialized_view`.
    SelfMaintaining,
    /// `incremental_strategy`.
    Strategy,
    /// `cluster_by`.
    Clustering,
    /// The width of the window.
    Lookback,
    /// How long old versions are kept.
    Retention,
}

/// All that is known of a model that has a table.
struct Evidence<'a> {
    node: &'a Node,
    materialization: &'a Materialization,
    table: Snapshot,
    /// The size of the files that only its old versions need.
    retained_bytes: u64,
    /// The last commits that were not upkeep, the oldest first.
    commits: Vec<Commit>,
    runs: &'a [RunRecord],
    /// Of its next run, if it is incremental.
    forecast: Option<Forecast>,
    /// What stops its query from being maintained, if anything does.
    hindrance: Option<String>,
    /// A column that has a `unique` test.
    unique_column: Option<String>,
}

impl Runner {
    /// Suggestions for the selected models that have a table. It writes nothing, and often has nothing to say.
    pub async fn advise(&self, options: &RunOptions, warn: &mut (dyn FnMut(&Error) + Send)) -> Result<Vec<Advice>> {
        let selected = options.select(self.project(), warn)?;
        let (runner, records) = (self.for_reading(Some(&selected), options, "advise").await?, self.records().await?);
        let (options, mut advice) = (Arc::new(RunOptions { full_refresh: false, ..options.clone() }), Vec::new());
        for node in selected.into_iter().map(|id| self.project().node(id)) {
            let NodeKind::Model(Ok(materialization @ (Materialization::Table(_) | Materialization::Incremental(_)))) =
                &node.kind
            else {
                continue;
            };
            let table = self.engine.lake.snapshot(&node.relation).await?;
            let Some(table) = table.filter(|table| table.state.live_rows() > 0) else { continue };
            let forecast = match materialization {
                Materialization::Incremental(_) => runner.forecast(node.id, &options).await.ok(),
                _ => None,
            };
            advice.extend(rules::all(&Evidence {
                node,
                materialization,
                retained_bytes: table.retained_bytes().await?,
                commits: last_commits(&table).await?,
                table,
                runs: records.get(&node.unique_id).map_or(&[], Vec::as_slice),
                forecast,
                hindrance: runner
                    .hindrance(node.id, &options)
                    .await
                    .unwrap_or_else(|error| Some(error.message().to_owned())),
                unique_column: self.project().unique_column(node),
            }));
        }
        Ok(advice)
    }

    async fn hindrance(&self, id: NodeId, options: &RunOptions) -> Result<Option<String>> {
        let connection = self.connection();
        connection.refuse_writes();
        let rendering = self.text_rendering(options, &connection);
        let query = blocking(|| self.project().render(id, &rendering))?.query;
        let mut session = self.session();
        why_not_maintained(&mut session, &query, &self.project().node(id).relation.folded().quoted()).await
    }
}

async fn last_commits(table: &Snapshot) -> Result<Vec<Commit>> {
    let last = table.state.version;
    let first = Version(last.0.saturating_sub(COMMITS_READ)).max(table.state.oldest.version);
    let commits: Vec<_> = log::commits(&table.folder, first, last).try_collect().await?;
    Ok(commits.into_iter().filter(|commit| commit.table == table.state.id && !commit.operation.is_upkeep()).collect())
}
