//! Runs a data test's query at the cost of what changed.
//!
//! A test that last passed with the same identity and inputs is skipped. Otherwise, if its assertion is proved, that
//! part of its plan is cut out and the rest runs as written. So is a search that found no row last time, and gains none
//! from its inputs' changes. Failing that the whole plan runs, so counts are exact.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{filter_record_batch, is_not_null};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128;

use crate::analysis::{Assertion, Identified, UniqueColumn, counted_rows, without_rows_of};
use crate::changes::{Budget, InputChanges, Node, Outcome, Propagation};
use crate::engine::plans::with_files;
use crate::engine::{Engine, FormulaBinder, Progress, Scope, Session};
use crate::scan::{Digest, FileCounts, ScanFile};
use crate::write::{Key, Keys, Stored, Survey};
use crate::{Error, ErrorKind, Result, Tuning};
use incx_storage::format::{Coverage, Input, Inputs, Query, TableState, Version, envelope};
use incx_storage::table::Snapshot;

/// The result of a test's query, and the files that were read for it.
type Ran = (Vec<RecordBatch>, FileCounts);

impl Engine {
    /// Runs the query that judges the data test `test`.
    pub(crate) async fn query_test(&self, scope: &Scope, test: &str, query: &Query) -> Result<Ran> {
        let mut session = Session::new(self, scope, Progress::default());
        let resolved = session.resolve(query).await?;
        self.run_test(session, test, resolved, None).await.map(|(ran, _)| ran)
    }

    /// Like [`Self::query_test`], but `None` if the test last passed with this `config`, this query and these inputs.
    pub(crate) async fn query_test_unless_current(
        &self,
        scope: &Scope,
        (test, config): (&str, &str),
        query: &Query,
        may_skip: bool,
        passes: &(dyn Fn(&[RecordBatch]) -> bool + Sync),
    ) -> Result<Option<Ran>> {
        let mut session = Session::new(self, scope, Progress::default());
        let Identified { plan: resolved, identity, varies, .. } = session.identify(query).await?;
        if !self.resources.tuning.skip_current || varies.is_some() {
            return self.run_test(session, test, resolved, None).await.map(|(ran, _)| Some(ran));
        }
        let inputs = session.catalog.datasets().map(|input| (input.name.clone(), Input::clone(&input.state)));
        let (inputs, identity) = (Inputs(inputs.collect()), identity.and(config).finish());
        let name = xxh3_128(format!("{:?}", (test, &scope.namespace)).as_bytes());
        let record = self.lake.cache(&format!("passed-{name:032x}"));
        let last = async { envelope::open::<Pass>(&record.get_if_exists().await.ok()??).ok() }.await;
        let last = last.filter(|last| may_skip && last.identity == identity);
        if last.as_ref().is_some_and(|last| last.inputs == inputs) {
            return Ok(None);
        }
        let (ran, search) = self.run_test(session, test, resolved, last.as_ref()).await?;
        if passes(&ran.0)
            && let Err(error) =
                self.lake.remember(record, envelope::seal(&Pass { identity, inputs, search })?.into()).await
        {
            tracing::warn!("the test's pass is not saved: {error}");
        }
        Ok(Some(ran))
    }

    /// Also gives a hash of the plan of the rows that the test counts, if it only counts them.
    async fn run_test(
        &self,
        mut session: Session,
        test: &str,
        resolved: LogicalPlan,
        last: Option<&Pass>,
    ) -> Result<(Ran, Option<String>)> {
        let mut plan = session.prepare_afresh(resolved, None).await?.plan;
        let search = counted_rows(&plan).map(|rows| (rows.clone(), Digest::of("search").and_plan(rows).finish()));
        // An error in the proof is ignored: the whole plan meets it too, if it matters.
        if self.resources.tuning.known_tests
            && let Some(assertion) = Assertion::of(&plan)
            && prove(&assertion, &mut session, test).await.unwrap_or(false)
        {
            plan = without_rows_of(assertion.node, &plan)?;
        } else if let Some(((rows, shape), last)) = search.as_ref().zip(last)
            && last.search.as_ref() == Some(shape)
            && stays_empty(&session, rows, &last.inputs).await.unwrap_or(false)
        {
            plan = without_rows_of(rows, &plan)?;
        }
        let rows = loop {
            match session.execute(&plan).await?.try_collect().await.map_err(Error::from) {
                Err(error) if error.kind() == ErrorKind::Memory && session.plan_for_little_memory() => {}
                rows => break rows?,
            }
        };
        let mut files = FileCounts::default();
        session.catalog.datasets().for_each(|dataset| files += dataset.counts());
        futures::future::join_all(session.catalog.sources().map(|source| source.remember()).collect::<Vec<_>>()).await;
        Ok(((rows, files), search.map(|(_, shape)| shape)))
    }
}

/// The record, in the lake's cache, of a test's last pass.
#[derive(Serialize, Deserialize)]
struct Pass {
    identity: String,
    inputs: Inputs,
    /// A hash of the plan of its failing rows, of which it found none.
    search: Option<String>,
}

/// Whether a plan that gave no row on the recorded inputs is known to give none now.
async fn stays_empty(session: &Session, rows: &LogicalPlan, recorded: &Inputs) -> Outcome<bool> {
    let (tree, resources) = (Node::of(rows, None)?, &session.engine.resources);
    let Tuning { known_tests, maintenance, cost_choice, row_group_rows, .. } = resources.tuning;
    if !known_tests || !maintenance || (cost_choice && tree.rows <= row_group_rows as u64) || tree.depends_on_order() {
        return Ok(false);
    }
    let (inputs, budget) =
        (InputChanges::since(session, rows, recorded).await?, Budget::new(cost_choice.then_some(tree.rows), resources));
    Ok(!Box::pin(Propagation::new(session, inputs, budget).gains_rows(&tree)).await?)
}

/// The record, in the lake's cache, that an assertion held at a version of its table.
#[derive(Serialize, Deserialize)]
struct Proof {
    coverage: Coverage,
    version: Version,
    commit: Option<Uuid>,
}

impl Proof {
    /// The commit's id tells a table's history from that of a copy which was put back in its place.
    fn holds_for(&self, asserted: &Coverage, table: &TableState) -> bool {
        let Some(age) = table.version.0.checked_sub(self.version.0) else { return false };
        self.coverage.includes(asserted)
            && table.recent.iter().rev().nth(age as usize).is_none_or(|commit| Some(*commit) == self.commit)
    }
}

/// Whether the assertion of the data test `test` is proved. If it is not, it may hold all the same.
/// Only the files that are newer than its last proof are read.
async fn prove(assertion: &Assertion<'_>, session: &mut Session, test: &str) -> Result<bool> {
    let Assertion { rows, table, coverage, unique, .. } = assertion;
    // Reading one row group costs less than keeping a record of it.
    if table.files.iter().map(|file| file.rows).sum::<u64>() <= session.engine.resources.tuning.row_group_rows as u64 {
        return Ok(false);
    }
    let Some(name) = table.files.first().and_then(|file| file.table()) else { return Ok(false) };
    let is_pinned = |own: &Snapshot| *table.state == own.state.as_input();
    let Some(snapshot) = session.catalog.snapshot(name).await?.filter(is_pinned) else { return Ok(false) };
    let state = snapshot.state.clone();
    let record = format!("test-{:032x}.json", xxh3_128(format!("{} {test}", name.quoted()).as_bytes()));
    let record = session.engine.lake.cache(&record);
    let last = async { envelope::open::<(Uuid, Proof)>(&record.get_if_exists().await.ok()??).ok() }.await;
    let last = last.filter(|(id, proof)| *id == state.id && proof.holds_for(coverage, &state));
    let proved_at = last.map(|(_, proof)| proof.version).unwrap_or_default();
    let is_proved = |file: &ScanFile| file.stored().is_some_and(|file| file.added <= proved_at);

    let holds = match unique {
        Some(column) => is_unique(assertion, column, session, snapshot, &is_proved).await?,
        None => {
            let new = with_files((*rows).clone(), &table.keeping(|file| !is_proved(file)))?.data;
            session.execute(&new).await?.try_all(|batch| std::future::ready(batch.num_rows() == 0)).await?
        }
    };
    // Compaction takes a writer's proof of uniqueness from a file, so that kind is recorded even if nothing was read.
    if holds && proved_at < state.changed && (unique.is_some() || table.counts().read > 0) {
        let proof = Proof { coverage: coverage.clone(), version: state.version, commit: state.recent.last().copied() };
        if let Err(error) = session.engine.lake.remember(record, envelope::seal(&(state.id, proof))?.into()).await {
            tracing::warn!("the test's pass is not saved: {error}");
        }
    }
    Ok(holds)
}

/// Two rows cannot share a value if the last proof covers both, or if the later one's writer proved that. Any other
/// row is looked up as a merge would look it up.
async fn is_unique(
    Assertion { rows, table, .. }: &Assertion<'_>,
    column: &UniqueColumn,
    session: &mut Session,
    snapshot: Snapshot,
    is_proved: &(dyn Fn(&ScanFile) -> bool + Sync),
) -> Result<bool> {
    let schema = snapshot.state.schema().cloned().unwrap_or_default();
    let field = &schema.columns[column.in_table];
    let is_cleared =
        |file: &ScanFile| is_proved(file) || file.stored().is_some_and(|file| file.distinct == Some(field.id));
    // The proofs say nothing of NULL.
    if !column.excludes_null && table.files.iter().any(|file| file.stats[column.in_table].nulls != Some(0)) {
        return Ok(false);
    }
    let suspects = table.keeping(|file| !is_cleared(file));
    if suspects.files.is_empty() {
        return Ok(true);
    }
    if !Keys::supports(&field.kind.arrow()) {
        return Ok(false);
    }
    let binder = FormulaBinder::new(session, &schema)?;
    let formula = binder.formula(&Expr::Column(binder.schema().qualified_field(column.in_table).into()))?;
    let key = Key { identity: formula.identity.clone(), parts: Arc::from([formula]) };
    let resources = session.engine.resources.clone();
    let mut survey = Survey::new(&Stored { snapshot, dataset: table.keeping(is_cleared), resources }, &key);
    let values = LogicalPlanBuilder::from(with_files((*rows).clone(), &suspects)?.data);
    let mut values = session.execute(&values.project([Expr::Column(column.in_rows.clone())])?.build()?).await?;
    while let Some(batch) = values.try_next().await? {
        survey.push_keys(filter_record_batch(&batch, &is_not_null(batch.column(0))?)?)?;
    }
    let found = survey.finish().await?;
    Ok(!found.repeated_key && found.hidden.is_empty())
}
