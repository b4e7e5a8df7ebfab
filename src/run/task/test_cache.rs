//! Data tests that cost what changed.
//!
//! A test looks for bad rows: those that pass a filter, or the values that a column has twice. If that part of its plan
//! is proved to give no row, it is cut out, and the rest of the plan runs as written. Otherwise the whole plan runs, so
//! a count never comes from here. A proof reads only the files that are newer than the last one.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::{filter_record_batch, is_not_null};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, EmptyRelation, Expr, LogicalPlan, LogicalPlanBuilder, Operator};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128;

use crate::analysis::{Identified, RowWise};
use crate::engine::plans::{under_projections, with_files};
use crate::engine::{Engine, FormulaBinder, Progress, Scope, Session};
use crate::scan::{Dataset, Digest, FileCounts, ScanFile};
use crate::write::{Key, Keys, Stored, Survey};
use crate::{Error, ErrorKind, Result};
use incx_storage::format::{Coverage, Input, Query, TableState, Version, envelope};
use incx_storage::table::Snapshot;

/// The part of a test's plan that gives no row when the test passes.
struct Search<'a> {
    node: &'a LogicalPlan,
    /// The rows that it looks at, which come from `table` one by one.
    rows: &'a LogicalPlan,
    table: Dataset,
    coverage: Coverage,
    /// Set when it looks for repeats: the column in `rows`, and in the table.
    repeats: Option<(Column, usize)>,
}

/// A search that found nothing, as the lake keeps it.
#[derive(Serialize, Deserialize)]
struct Pass {
    coverage: Coverage,
    version: Version,
    commit: Option<Uuid>,
}

impl Engine {
    /// The result of the query that judges the data test `test`, and the files that were read for it.
    pub(crate) async fn query_test(
        &self,
        scope: &Scope,
        test: &str,
        query: &Query,
    ) -> Result<(Vec<RecordBatch>, FileCounts)> {
        let mut session = Session::new(self, scope, Progress::default());
        let resolved = session.resolve(query).await?;
        self.run_test(session, test, resolved).await
    }

    /// The same, or `None` if the test last passed with this `config`, this query and these inputs.
    pub(crate) async fn query_test_unless_current(
        &self,
        scope: &Scope,
        (test, config): (&str, &str),
        query: &Query,
        may_skip: bool,
        passes: &(dyn Fn(&[RecordBatch]) -> bool + Sync),
    ) -> Result<Option<(Vec<RecordBatch>, FileCounts)>> {
        let mut session = Session::new(self, scope, Progress::default());
        let Identified { plan: resolved, identity, varies } = session.identify(query).await?;
        if !self.resources.tuning.skip_current || varies.is_some() {
            return self.run_test(session, test, resolved).await.map(Some);
        }
        let inputs: BTreeMap<_, _> = session.catalog.datasets().map(|input| (&input.name, &input.state)).collect();
        let identity = identity.and(&(config, inputs)).finish();
        let name = xxh3_128(format!("{:?}", (test, &scope.namespace)).as_bytes());
        let record = self.lake.cache(&format!("passed-{name:032x}"));
        if may_skip && record.get_if_exists().await.is_ok_and(|last| last.is_some_and(|last| last == identity)) {
            return Ok(None);
        }
        let ran = self.run_test(session, test, resolved).await?;
        if passes(&ran.0)
            && let Err(error) = record.put_unsynced(identity.into()).await
        {
            tracing::warn!("the test's pass is not saved: {error}");
        }
        Ok(Some(ran))
    }

    async fn run_test(
        &self,
        mut session: Session,
        test: &str,
        resolved: LogicalPlan,
    ) -> Result<(Vec<RecordBatch>, FileCounts)> {
        let mut plan = session.prepare(resolved).await?.plan;
        // A failure of the proof is left for the whole plan to meet, or not.
        if let Some(search) = Search::within(&plan, self)
            && search.finds_nothing(&mut session, test).await.unwrap_or(false)
        {
            plan = search.cut_from(&plan)?;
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
        Ok((rows, files))
    }
}

impl<'a> Search<'a> {
    fn within(plan: &'a LogicalPlan, engine: &Engine) -> Option<Self> {
        let tuning = &engine.resources.tuning;
        let only_input = |node: &&'a LogicalPlan| if let [input] = node.inputs()[..] { Some(input) } else { None };
        let mut nodes = std::iter::successors(tuning.known_tests.then_some(plan), only_input);
        let search = nodes.find_map(|node| Self::of_repeats(node).or_else(|| Self::of_filter(node)))?;
        // Reading one row group costs less than keeping a record of it.
        (search.table.files.iter().map(|file| file.rows).sum::<u64>() > tuning.row_group_rows as u64).then_some(search)
    }

    fn of_filter(node: &'a LogicalPlan) -> Option<Self> {
        let query = RowWise::of(node, Digest::of("filter")).filter(RowWise::has_filter)?;
        let table = query.only_input()?.clone();
        Some(Self { node, rows: node, table, coverage: query.coverage(false), repeats: None })
    }

    /// Matches `group by column having count(*) > 1`.
    fn of_repeats(node: &'a LogicalPlan) -> Option<Self> {
        let LogicalPlan::Filter(filter) = node else { return None };
        let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Gt, right }) = &filter.predicate else { return None };
        let (LogicalPlan::Aggregate(groups), outputs) = under_projections(&filter.input)? else { return None };
        let ([Expr::Column(column)], [count]) = (&groups.group_expr[..], &groups.aggr_expr[..]) else { return None };
        let compared = &outputs[filter.input.schema().maybe_index_of_column(left.try_as_col()?)?];
        let is_count =
            matches!(count.clone().unalias_nested().data, Expr::AggregateFunction(call) if call.func.name() == "count");
        if !is_count
            || groups.schema.maybe_index_of_column(compared.try_as_col()?) != Some(1)
            || right.as_literal() != Some(&ScalarValue::Int64(Some(1)))
        {
            return None;
        }
        let rows = &*groups.input;
        let query = RowWise::of(rows, Digest::of(&("repeats", column)))?;
        let table = query.only_input()?.clone();
        let stored = table.schema.index_of(&scanned_name(rows, rows.schema().maybe_index_of_column(column)?)?).ok()?;
        Some(Self { node, rows, table, coverage: query.coverage(false), repeats: Some((column.clone(), stored)) })
    }

    async fn finds_nothing(&self, session: &mut Session, test: &str) -> Result<bool> {
        let Some(name) = self.table.files.first().and_then(|file| file.table()) else { return Ok(false) };
        let is_pinned =
            |table: &Snapshot| *self.table.state == Input::Table { id: table.state.id, version: table.state.changed };
        let Some(snapshot) = session.catalog.snapshot(name).await?.filter(is_pinned) else { return Ok(false) };
        let state = snapshot.state.clone();
        let record = format!("test-{:032x}.json", xxh3_128(format!("{} {test}", name.quoted()).as_bytes()));
        let record = session.engine.lake.cache(&record);
        let pass = async { envelope::open::<(Uuid, Pass)>(&record.get_if_exists().await.ok()??).ok() }.await;
        let pass = pass.filter(|(table, pass)| *table == state.id && pass.holds_for(&self.coverage, &state));
        let passed_at = pass.map(|(_, pass)| pass.version).unwrap_or_default();
        let has_passed = |file: &ScanFile| file.stored().is_some_and(|file| file.added <= passed_at);

        let is_sound = match &self.repeats {
            Some(column) => self.has_no_repeats(session, snapshot, column, &has_passed).await?,
            None => {
                let new = with_files(self.rows.clone(), &self.table.keeping(|file| !has_passed(file)))?.data;
                let rows = session.execute(&new).await?;
                rows.try_all(|batch| std::future::ready(batch.num_rows() == 0)).await?
            }
        };
        // Compaction takes a writer's proof from a file, so a pass is recorded even if it read nothing.
        if is_sound && passed_at < state.changed && (self.repeats.is_some() || self.table.counts().read > 0) {
            let pass =
                Pass { coverage: self.coverage.clone(), version: state.version, commit: state.recent.last().copied() };
            if let Err(error) = record.put_unsynced(envelope::seal(&(state.id, pass))?.into()).await {
                tracing::warn!("the test's pass is not saved: {error}");
            }
        }
        Ok(is_sound)
    }

    /// Two rows cannot share a value if both had passed, or if the later one's writer proved that. Any other row is
    /// looked up as a merge would look it up.
    async fn has_no_repeats(
        &self,
        session: &mut Session,
        snapshot: Snapshot,
        (column, stored): &(Column, usize),
        has_passed: &(dyn Fn(&ScanFile) -> bool + Sync),
    ) -> Result<bool> {
        let schema = snapshot.state.schema().cloned().unwrap_or_default();
        let field = &schema.columns[*stored];
        let is_cleared =
            |file: &ScanFile| has_passed(file) || file.stored().is_some_and(|file| file.distinct == Some(field.id));
        // The proofs say nothing of NULL, which makes a group too unless the test has filtered it out.
        let with_nulls = self.table.keeping(|file| file.stats[*stored].nulls != Some(0));
        if !with_nulls.files.is_empty() && !excludes_null(self.rows, column) {
            return Ok(false);
        }
        let suspects = self.table.keeping(|file| !is_cleared(file));
        if suspects.files.is_empty() {
            return Ok(true);
        }
        if !Keys::supports(&field.kind.arrow()) {
            return Ok(false);
        }
        let binder = FormulaBinder::new(session, &schema)?;
        let formula = binder.formula(&Expr::Column(binder.schema().qualified_field(*stored).into()))?;
        let key = Key { identity: formula.identity.clone(), parts: Arc::from([formula]) };
        let resources = session.engine.resources.clone();
        let mut survey = Survey::new(&Stored { snapshot, dataset: self.table.keeping(is_cleared), resources }, &key);
        let values = LogicalPlanBuilder::from(with_files(self.rows.clone(), &suspects)?.data);
        let mut values = session.execute(&values.project([Expr::Column(column.clone())])?.build()?).await?;
        while let Some(batch) = values.try_next().await? {
            survey.push_keys(filter_record_batch(&batch, &is_not_null(batch.column(0))?)?)?;
        }
        let found = survey.finish().await?;
        Ok(!found.repeated_key && found.hidden.is_empty())
    }

    fn cut_from(&self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        let nothing = EmptyRelation { produce_one_row: false, schema: self.node.schema().clone() };
        let cut = plan.clone().transform_down(|node| match node == *self.node {
            true => Ok(Transformed::yes(LogicalPlan::EmptyRelation(nothing.clone()))),
            false => Ok(Transformed::no(node)),
        });
        Ok(cut?.data)
    }
}

impl Pass {
    /// The commit's id tells a table's history from that of a copy which was put back in its place.
    fn holds_for(&self, search: &Coverage, table: &TableState) -> bool {
        let Some(age) = table.version.0.checked_sub(self.version.0) else { return false };
        self.coverage.includes(search)
            && table.recent.iter().rev().nth(age as usize).is_none_or(|commit| Some(*commit) == self.commit)
    }
}

/// The name in the scan of a column that reaches `plan` unchanged.
fn scanned_name(plan: &LogicalPlan, column: usize) -> Option<String> {
    let (base, outputs) = under_projections(plan)?;
    let column = base.schema().maybe_index_of_column(outputs[column].try_as_col()?)?;
    match base {
        LogicalPlan::Filter(filter) => scanned_name(&filter.input, column),
        LogicalPlan::TableScan(_) => Some(base.schema().field(column).name().clone()),
        _ => None,
    }
}

/// Whether a filter under the column says `is not null` of it.
fn excludes_null(plan: &LogicalPlan, column: &Column) -> bool {
    let source = || {
        let (base, outputs) = under_projections(plan)?;
        Some((base, outputs[plan.schema().maybe_index_of_column(column)?].try_as_col()?.clone()))
    };
    let Some((LogicalPlan::Filter(filter), column)) = source() else { return false };
    let conditions = datafusion::logical_expr::utils::split_conjunction(&filter.predicate);
    conditions.contains(&&Expr::Column(column.clone()).is_not_null()) || excludes_null(&filter.input, &column)
}
