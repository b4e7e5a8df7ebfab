//! Runs a data test's query at the cost of what changed.
//!
//! A test that last passed with the same identity and inputs is skipped. Otherwise, if its assertion is proved, that
//! part of its plan is cut out and the rest runs as written. Failing that the whole plan runs, so counts are exact.

use std::collections::BTreeMap;

use arrow::array::RecordBatch;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use xxhash_rust::xxh3::xxh3_128;

use super::test_proof::prove;
use crate::analysis::{Assertion, Identified};
use crate::engine::{Engine, Progress, Scope, Session};
use crate::scan::FileCounts;
use crate::{Error, ErrorKind, Result};
use incx_storage::format::Query;

/// The result of a test's query, and the files that were read for it.
type Ran = (Vec<RecordBatch>, FileCounts);

impl Engine {
    /// Runs the query that judges the data test `test`.
    pub(crate) async fn query_test(&self, scope: &Scope, test: &str, query: &Query) -> Result<Ran> {
        let mut session = Session::new(self, scope, Progress::default());
        let resolved = session.resolve(query).await?;
        self.run_test(session, test, resolved).await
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

    async fn run_test(&self, mut session: Session, test: &str, resolved: LogicalPlan) -> Result<Ran> {
        let mut plan = session.prepare(resolved).await?.plan;
        // An error in the proof is ignored: the whole plan meets it too, if it matters.
        if self.resources.tuning.known_tests
            && let Some(assertion) = Assertion::of(&plan)
            && prove(&assertion, &mut session, test).await.unwrap_or(false)
        {
            plan = assertion.assumed_in(&plan)?;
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
