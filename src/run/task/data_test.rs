//! Running a data test. Its rows are counted in SQL, so that only the columns that decide a row are read.

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};

use super::Task;
use super::own_macros::Creation;
use crate::build::{Content, build};
use crate::run::Outcome;
use crate::{Error, Position, Result};
use incx_dbt::project::{Layout, Materialization, ModelHook, StoreFailures, TestConfig, Verdict};
use incx_storage::format::Query;

impl Task {
    pub(super) async fn data_test(&self, config: &TestConfig) -> Result<Outcome> {
        let mut query = self.render(self.id, &self.rendering(self.id))?;
        let stored = self.store_failures(config, &query).await?;
        let node = self.node();
        if stored {
            query = Query::from(format!("select * from {}", node.relation.quoted()).as_str());
        }
        let head = format!("select {} from (\n", measures(config).join(", "));
        let body = query.sql.trim_end().trim_end_matches(';');
        let judging = Query { sql: format!("{head}{body}\n) as dbt_internal_test"), ctes: query.ctes };
        let (scope, test) = (self.scope(), (node.unique_id.as_str(), node.fingerprint.as_str()));
        let passes = |rows: &[RecordBatch]| matches!(judge(config, rows), Ok((Verdict::Pass, 0)));
        let ran =
            self.runner.engine.query_test_unless_current(&scope, test, &judging, !self.options.full_refresh, &passes);
        let Some((rows, files)) = ran.await.map_err(|error| in_body(error, head.lines().count(), config))? else {
            return Ok(Outcome::Tested { verdict: Verdict::Pass, failures: 0, detail: None, files: None });
        };
        let (verdict, failures) = match judge(config, &rows)? {
            (Verdict::Warn, failures) if self.options.warn_error => (Verdict::Fail, failures),
            judged => judged,
        };
        let detail = (stored && failures > 0).then(|| format!("the failing rows are in {}", node.relation));
        Ok(Outcome::Tested { verdict, failures, detail, files: Some(files) })
    }

    /// Whether the failing rows are now in the lake, under the test's name.
    async fn store_failures(&self, config: &TestConfig, query: &Query) -> Result<bool> {
        let asked = if self.options.store_failures { StoreFailures::AsTable } else { StoreFailures::No };
        let own = self.runner.own_answer(self.id, "should_store_failures", &self.options)?;
        let (materialization, creation) = match (own, config.store_failures.unwrap_or(asked)) {
            (Some(false), _) | (None, StoreFailures::No) => return Ok(false),
            (_, StoreFailures::AsView) => (Materialization::View, Creation::View),
            _ => (Materialization::Table(Layout::default()), Creation::Failures),
        };
        let query = self.created(query.clone(), creation, self.rendering(self.id))?;
        let render = |_: Option<&ModelHook>, _| Ok(query.clone());
        build(&self.bare(&render), Content::Query(&materialization)).await?;
        Ok(true)
    }
}

/// `warn_if` and `error_if`, where they are not the default, which needs no SQL.
fn conditions(config: &TestConfig) -> [Option<&str>; 2] {
    [Some(config.warn_if.as_str()), config.error_if.as_deref()]
        .map(|sql| sql.filter(|&sql| sql != TestConfig::ANY_FAILURE))
}

/// The count of failures, and then the conditions. A sum over no rows counts as none.
fn measures(config: &TestConfig) -> Vec<String> {
    let count = match config.fail_calc.as_str() {
        "count(*)" => "count(*)".to_owned(),
        other => format!("coalesce({other}\n, 0)"),
    };
    let conditions = conditions(config).into_iter().zip(["should_warn", "should_error"]);
    let conditions = conditions.filter_map(|(condition, name)| Some(format!("{count} {}\n as {name}", condition?)));
    [format!("{count} as failures")].into_iter().chain(conditions).collect()
}

fn judge(config: &TestConfig, batches: &[RecordBatch]) -> Result<(Verdict, u64)> {
    let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
    let Some(row) = batches.iter().find(|batch| rows == 1 && batch.num_rows() == 1) else {
        return Err(Error::query(format!("`fail_calc` must give one row, and gave {rows}"))
            .with_hint("use an aggregate, such as `count(*)` or `sum(n)`"));
    };
    let count = cast(row.column(0), &DataType::Float64).ok().filter(|count| count.is_valid(0));
    let count = count.ok_or_else(|| Error::query("`fail_calc` must give a number"))?;
    let count = count.as_primitive::<Float64Type>().value(0);
    let mut answers = row.columns()[1..].iter();
    let [warns, fails] = conditions(config).map(|condition| match condition {
        None => Ok(count != 0.0),
        Some(sql) => answers.next().and_then(|answer| answer.as_boolean_opt()).map(|met| met.has_true()).ok_or(sql),
    });
    let no_condition =
        |sql| Error::query(format!("`{sql}` in `warn_if` or `error_if` is not a condition such as `> 10`"));
    let failures = count.abs().ceil() as u64;
    Ok(match (warns.map_err(no_condition)?, fails.map_err(no_condition)?) {
        (_, true) if config.error_if.is_some() => (Verdict::Fail, failures),
        (true, _) => (Verdict::Warn, failures),
        _ => (Verdict::Pass, failures),
    })
}

/// Moves an error's position from the counting query to the test's own, which begins after `head` lines.
fn in_body(error: Error, head: usize, config: &TestConfig) -> Error {
    match (error.sql_position(), error.cte()) {
        (Some(at), None) if at.line > head => error.at_sql(Some(Position { line: at.line - head, ..at })),
        (Some(_), None) if measures(config) != ["count(*) as failures"] => {
            error.at_sql(None).context("in `fail_calc`, `warn_if` or `error_if`")
        }
        (Some(_), None) => error.at_sql(None),
        _ => error,
    }
}
