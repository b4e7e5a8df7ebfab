//! Obeys the macros that a project has in place of dbt's, where incx would otherwise do their work itself.

use serde_json::json;

use super::Task;
use crate::build::Pass;
use crate::dialect::statement::{Content, IfExists, Object, Statement, parse, split};
use crate::engine::runtime::blocking;
use crate::run::{RunOptions, Runner};
use crate::{Error, Result};
use incx_dbt::project::{Materialization, NodeId, NodeKind, Rendered, Rendering, TextOf};
use incx_storage::format::{Dialect, Query};

/// The macro that dbt makes a node's `create` statement with.
#[derive(Clone, Copy)]
pub(super) enum Creation {
    Table,
    /// The temporary table of an incremental model's batch.
    Batch,
    /// The table of a test's failing rows.
    Failures,
    View,
}

impl Creation {
    /// The call, and the macros that it goes through.
    fn call(self) -> (&'static str, &'static [&'static str]) {
        match self {
            Self::Table => ("create_table_as(false, this.incorporate(type='table'), sql, 'sql')", &["create_table_as"]),
            Self::Batch => ("create_table_as(true, make_temp_relation(this), sql, 'sql')", &["create_table_as"]),
            Self::Failures => (
                "get_create_table_as_sql(false, this.incorporate(type='table'), sql)",
                &["get_create_table_as_sql", "create_table_as"],
            ),
            Self::View => (
                "get_create_view_as_sql(this.incorporate(type='view'), sql)",
                &["get_create_view_as_sql", "create_view_as"],
            ),
        }
    }
}

impl Runner {
    /// Whether a node is built afresh. For an incremental model, `should_full_refresh` beats the config, and that the flag.
    pub(in crate::run) fn is_refreshed(&self, id: NodeId, options: &RunOptions) -> Result<bool> {
        let NodeKind::Model(Ok(Materialization::Incremental(config))) = &self.project().node(id).kind else {
            return Ok(options.full_refresh);
        };
        Ok(self.own_answer(id, "should_full_refresh", options)?.or(config.full_refresh).unwrap_or(options.full_refresh))
    }

    /// Whether the project's macro for one of dbt's questions gives something true, if it has one.
    pub(super) fn own_answer(&self, id: NodeId, name: &str, options: &RunOptions) -> Result<Option<bool>> {
        if !self.project().replaces(id, name) {
            return Ok(None);
        }
        let (text, rendering) = (format!("{{{{ 'yes' if {name}() }}}}"), self.rendering(id, options));
        Ok(Some(blocking(|| self.project().render_text(TextOf::Node(id), &text, &rendering))?.query.sql == "yes"))
    }

    /// Makes every way in which Jinja can ask whether the run is incremental agree with the build, when incx decides
    /// that by a rule of its own: for a later batch, for `verify`, and for a table that is empty.
    pub(in crate::run) fn align(
        &self,
        id: NodeId,
        pass: Pass,
        is_refreshed: bool,
        rendering: &mut Rendering,
    ) -> Result<()> {
        let node = self.project().node(id);
        let Some(lake) = rendering.warehouse.clone() else { return Ok(()) };
        let is_forced = match pass.is_incremental {
            _ if !matches!(node.kind, NodeKind::Model(Ok(Materialization::Incremental(_)))) => false,
            true => pass.window.is_some(),
            false => !is_refreshed && blocking(|| lake.kind(&node.relation))? == Some("table"),
        };
        if is_forced {
            let answers = [("is_incremental", pass.is_incremental), ("should_full_refresh", !pass.is_incremental)];
            rendering.overrides.macros.extend(answers.map(|(name, answer)| (name.to_owned(), json!(answer))));
        }
        Ok(())
    }
}

impl Task {
    /// The node's query as the project's macro would store it. The query must be the last that was rendered.
    pub(super) fn created(&self, query: Query, creation: Creation, mut rendering: Rendering) -> Result<Query> {
        let (project, (call, macros)) = (self.runner.project(), creation.call());
        let Some(name) = macros.iter().find(|name| project.replaces(self.id, name)) else { return Ok(query) };
        let compiled = self.notes.lock().last_rendered.as_ref().map(Rendered::compiled).unwrap_or_default();
        // The last line may be a comment.
        let sql = format!("{}\n", compiled.trim_end().trim_end_matches(';'));
        rendering.extra.extend(["sql", "compiled_code"].map(|name| (name.to_owned(), json!(sql))));
        let made = self.render_text(TextOf::Node(self.id), &format!("{{{{ {call} }}}}"), &rendering)?;
        // The header has run already, as a hook.
        let header = self.node().config.get("sql_header").and_then(|header| header.as_str()).unwrap_or_default();
        let text = made.sql.replacen(header, "", 1);
        let table = &self.node().relation.name;
        let (object, table) = match creation {
            Creation::View => (Object::View, table.clone()),
            Creation::Batch => (Object::Table, format!("{table}__dbt_tmp")),
            Creation::Table | Creation::Failures => (Object::Table, table.clone()),
        };
        let stored = stored_query(&text, self.scope().dialect, object, &table)
            .map_err(|error| error.at_sql(None).context(format!("in what the project's `{name}` gives")))?;
        if stored.replacen(sql.trim(), "", 1).chars().all(|c| c.is_whitespace() || "()".contains(c)) {
            return Ok(query);
        }
        if self.node().resource_type() == "snapshot" {
            let message = format!("the project's `{name}` changes the query, which incx cannot do to a snapshot");
            let hint = "move the change into the snapshot, and leave it out when `model.resource_type == 'snapshot'`";
            return Err(Error::query(message).with_hint(hint));
        }
        self.notes.lock().last_rendered.iter_mut().for_each(Rendered::forget_positions);
        Ok(Query { sql: stored, ctes: made.ctes })
    }
}

/// The query of the one `create ... as` in a text, whose other statements must change nothing.
fn stored_query(text: &str, dialect: Dialect, object: Object, name: &str) -> Result<String> {
    let refusal = |fault: &str| {
        Error::query(format!("incx runs only one `create {} ... as` of the relation, and {fault}", object.word()))
            .with_hint("give it no list of columns and no `if not exists`, and move other statements to hooks")
    };
    let mut found = None;
    for statement in split(text, dialect)? {
        match parse(statement.sql, dialect)?.0 {
            Statement::Skipped | Statement::Begin | Statement::Commit => {}
            Statement::Create(create) if found.is_none() => {
                let is_own = create.object == object && create.name.last().eq_ignore_ascii_case(name);
                let is_plain = is_own && create.columns.is_empty() && create.if_exists != IfExists::Keep;
                match create.content {
                    Content::Query(query) if is_plain => found = Some(query),
                    _ => return Err(refusal(&format!("this creates `{}` in another way", create.name.last()))),
                }
            }
            other => return Err(refusal(&format!("this also has {}", other.command()))),
        }
    }
    found.ok_or_else(|| refusal("this has none"))
}
