//! Answers Jinja's questions from the lake. Rendering is not async, so each call blocks its thread.

use std::fmt;

use arrow::compute::concat_batches;
use futures::TryStreamExt;

use crate::engine::RelationKind;
use crate::engine::runtime::multi_threaded;
use crate::statement::Connection;
use crate::{Error, Result};
use incx_dbt::template::{Answer, MAX_ITEMS, Warehouse};
use incx_storage::format::RelationName;

/// A warehouse for renders that run in [`blocking`](crate::engine::runtime::blocking).
pub(super) struct Blocking(pub Connection);

impl fmt::Debug for Blocking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Blocking")
    }
}

impl Blocking {
    fn wait<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let runtime = multi_threaded().ok_or_else(|| {
            Error::query("Jinja can ask about the lake only on a multi-threaded tokio runtime")
                .with_hint("build the runtime with `Builder::new_multi_thread`")
        })?;
        runtime.block_on(self.0.unless_cancelled(work))
    }
}

fn word(kind: RelationKind) -> &'static str {
    match kind {
        RelationKind::Table => "table",
        RelationKind::View => "view",
    }
}

impl Warehouse for Blocking {
    fn execute(&self, sql: &str, fetch: bool) -> Result<Answer> {
        self.wait(async {
            let executed = self.0.execute(&sql.into()).await?;
            let (command, rows_affected, notices) = (executed.command, executed.rows_affected, executed.notices);
            let mut answer = Answer { rows: None, command, rows_affected, notices, quoted: executed.quoted };
            let Some(mut stream) = executed.rows else { return Ok(answer) };
            let (mut batches, mut rows) = (Vec::new(), 0);
            while let Some(batch) = stream.try_next().await? {
                rows += batch.num_rows();
                if fetch && rows > MAX_ITEMS {
                    let error = Error::query(format!("Jinja can read at most {MAX_ITEMS} rows of a query"));
                    return Err(error.with_hint("aggregate them in SQL, or add a `limit`"));
                }
                batches.extend(fetch.then_some(batch));
            }
            answer.rows_affected = answer.rows_affected.max(rows as u64);
            answer.rows = fetch.then(|| concat_batches(&stream.schema(), &batches)).transpose()?;
            Ok(answer)
        })
    }

    fn columns(&self, sql: &str) -> Result<Vec<(String, String)>> {
        self.wait(self.0.columns(&sql.into()))
    }

    fn relations(&self, database: &str, schema: &str) -> Result<Vec<(RelationName, &'static str)>> {
        Ok(self.wait(self.0.relations(database, schema))?.into_iter().map(|(name, kind)| (name, word(kind))).collect())
    }

    fn kind(&self, name: &RelationName) -> Result<Option<&'static str>> {
        Ok(self.wait(self.0.kind(name))?.map(word))
    }
}
