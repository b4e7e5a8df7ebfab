//! Running a unit test: the model's query reads fixtures in place of its inputs. The lake only lends their types.

use futures::TryStreamExt;
use itertools::Itertools;

use super::Task;
use super::difference::Difference;
use super::fixture::{self, Columns};
use crate::build::{around, quoted};
use crate::run::Outcome;
use crate::{Error, FileCounts, Result};
use incx_dbt::project::{
    Fixture, Input, Materialization, Node, NodeId, NodeKind, Rendering, TextOf, UnitTest, Verdict,
};
use incx_storage::format::{Cte, Query};

const ACTUAL: &str = "dbt_internal_actual";
const EXPECTED: &str = "dbt_internal_expected";

/// The model under test, and how it is rendered.
struct Subject<'a> {
    task: &'a Task,
    model: &'a Node,
    /// With the real inputs.
    plain: Rendering,
    /// With each input, and `this`, under its fixture's name.
    faked: Rendering,
    fixtures: Vec<Cte>,
}

impl Task {
    pub(super) async fn unit_test(&self, test: &UnitTest) -> Result<Outcome> {
        let mut subject = Subject::new(self, test)?;
        // The columns of `this` may have to come from the other fixtures.
        for (input, rows) in test.given.iter().sorted_by_key(|(input, _)| input == "this").collect_vec() {
            subject.give(input, rows).await.map_err(|error| self.in_test(error, &format!("the fixture of {input}")))?;
        }
        let actual = subject.query(test.is_incremental.unwrap_or_default())?;
        let columns = self.connection.columns(&actual).await?;
        let expected = self.expected(&test.expect, &columns).await;
        let (expected, names) = expected.map_err(|error| self.in_test(error, "`expect`"))?;

        let list = names.iter().map(|name| quoted(name)).join(", ");
        let both = format!(
            "select true as dbt_is_actual, {list} from {ACTUAL} union all select false, {list} from {EXPECTED}"
        );
        let mut both = around(&actual, ACTUAL, both);
        both.ctes.push(Cte { name: EXPECTED.to_owned(), sql: expected });
        let difference = self.compare(&both).await.map_err(|error| self.in_test(error, "on the given rows"))?;
        let failures = difference.rows();
        let detail = (failures > 0).then(|| difference.show(&names)).transpose()?;
        let verdict = if failures > 0 { Verdict::Fail } else { Verdict::Pass };
        Ok(Outcome::Tested { verdict, failures, detail, files: Some(FileCounts::default()) })
    }

    /// The SQL of the expected rows, and the model's columns that they have.
    async fn expected<'a>(&self, rows: &Fixture, columns: &'a Columns) -> Result<(String, Vec<&'a str>)> {
        let (sql, mut named) = match rows {
            Fixture::Rows(rows) => {
                (fixture::select(rows, columns, self.scope().dialect)?, fixture::named_columns(rows, columns)?)
            }
            Fixture::Sql(sql) => {
                let own = self.connection.columns(&Query::from(sql.as_str())).await?;
                (sql.clone(), own.iter().map(|(name, _)| fixture::position(columns, name)).try_collect()?)
            }
        };
        if named.is_empty() {
            named.extend(0..columns.len());
        }
        Ok((sql, named.into_iter().map(|at| columns[at].0.as_str()).collect()))
    }

    async fn compare(&self, both: &Query) -> Result<Difference> {
        let (mut rows, mut difference) = (self.runner.engine.query(&self.scope(), both).await?, Difference::default());
        while let Some(batch) = rows.try_next().await? {
            difference.add(&batch)?;
        }
        Ok(difference)
    }

    /// Places an error at the test, and not in the model.
    fn in_test(&self, error: Error, part: &str) -> Error {
        let placeless = Error::new(error.kind(), error.message()).context(part);
        self.runner.project().locate(self.id, error.hint().into_iter().fold(placeless, Error::with_hint))
    }
}

impl<'a> Subject<'a> {
    fn new(task: &'a Task, test: &UnitTest) -> Result<Self> {
        let project = task.runner.project();
        let model = task.node().parents.first().map(|&id| project.node(id));
        let model = model.ok_or_else(|| Error::internal("a unit test has no model"))?;
        let is_incremental = matches!(model.kind, NodeKind::Model(Ok(Materialization::Incremental(_))));
        if is_incremental && model.calls_is_incremental && test.is_incremental.is_none() {
            let message = format!("`{}` calls is_incremental(), and the test does not say its value", model.name);
            return Err(Error::query(message).with_hint("set it to true or false under `overrides:` and `macros:`"));
        }
        let plain = task.rendering(model.id);
        let inputs = model.parents.iter().chain([&model.id]).map(|&id| (id, Input::Sql(fixture_name(id))));
        let faked = Rendering { inputs: inputs.collect(), overrides: test.overrides.clone(), ..plain.clone() };
        Ok(Self { task, model, plain, faked, fixtures: Vec::new() })
    }

    /// Adds a fixture. One of a node that the model does not read is left out.
    async fn give(&mut self, input: &str, rows: &Fixture) -> Result<()> {
        let (task, of_model, call) = (self.task, TextOf::Node(self.model.id), format!("{{{{ {input} }}}}"));
        let printed = task.render_text(of_model, &call, &self.faked);
        let known = self.faked.inputs.keys().map(|&id| fixture_name(id));
        let Some(name) = printed.ok().and_then(|printed| known.into_iter().find(|name| *name == printed.sql.trim()))
        else {
            return task.render_text(TextOf::Package(&self.model.fqn[0]), &call, &self.plain).map(drop);
        };
        if self.fixtures.iter().any(|fixture| fixture.name == name) {
            return Err(Error::query("it is given twice"));
        }
        let sql = match rows {
            Fixture::Sql(sql) => task.render_text(TextOf::Package(task.node().package()), sql, &self.plain)?.sql,
            Fixture::Rows(rows) => {
                let is_unbuilt = input == "this" && task.connection.kind(&self.model.relation).await?.is_none();
                let real = match is_unbuilt {
                    true => self.query(false)?,
                    false => task.render_text(of_model, &format!("select * from {call}"), &self.plain)?,
                };
                fixture::select(rows, &task.connection.columns(&real).await?, task.scope().dialect)?
            }
        };
        task.connection.columns(&Query::from(sql.as_str())).await?;
        self.fixtures.push(Cte { name, sql });
        Ok(())
    }

    /// The model's query, over the fixtures.
    fn query(&self, is_incremental: bool) -> Result<Query> {
        let mut rendering = Rendering { is_incremental, ..self.faked.clone() };
        rendering.overrides.macros.remove("is_incremental");
        let Query { sql, ctes } = self.task.render(self.model.id, &rendering)?;
        let is_lacking = |name: String| sql.contains(&name) && self.fixtures.iter().all(|given| given.name != name);
        if let Some(&id) = self.faked.inputs.keys().filter(|&&id| is_lacking(fixture_name(id))).min() {
            let input = if id == self.model.id { "this" } else { &self.task.runner.project().node(id).name };
            let error = Error::query(format!("`{}` reads `{input}`, which the test does not give", self.model.name));
            let error = error.with_hint("list it under `given`, with `rows: []` if its rows do not matter");
            return Err(self.task.runner.project().locate(self.task.id, error));
        }
        Ok(Query { sql, ctes: self.fixtures.iter().cloned().chain(ctes).collect() })
    }
}

fn fixture_name(id: NodeId) -> String {
    format!("dbt_fixture_{}_rows", id.index())
}
