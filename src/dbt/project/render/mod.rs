//! Renders a node's Jinja to SQL, and maps a place in that SQL back to the user's file.

mod host;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use host::Running;
pub(super) use host::{Relations, Renderer};
use itertools::Itertools;
use serde_json::{Map, Value as Json};

use super::{Body, Node, NodeId, NodeKind, Project};
use crate::template::{
    Excerpt, Overrides, Session, SourceFile, SourceMap, SourcePlace, Warehouse, from_json, sql_identifier,
};
use crate::{Dialect, Error, RelationName, Result};
use incx_storage::format::{Cte, Query};

/// The circumstances of one render. With a warehouse, rendering blocks on queries.
#[derive(Clone, Debug, Default)]
pub struct Rendering {
    /// What `is_incremental()` answers.
    pub is_incremental: bool,
    pub warehouse: Option<Arc<dyn Warehouse>>,
    /// How a `ref()` or a `source()` prints. The node's own id stands for `this`.
    pub inputs: HashMap<NodeId, Input>,
    pub overrides: Overrides,
    /// Jinja's `model.batch`.
    pub batch: Option<BatchWindow>,
    /// Further names, such as `results`, `schemas`, `selected_resources` and `invocation_args_dict`. A map under
    /// `flags` adds to Jinja's `flags`.
    pub extra: Map<String, Json>,
}

/// What stands in for a node that another one reads.
#[derive(Clone, Debug)]
pub enum Input {
    /// The node's rows that meet a condition. `.render()` gives all of them.
    Where(String),
    /// The node's columns, with no rows.
    Empty,
    /// Any SQL that can follow `from`.
    Sql(String),
    /// Another table.
    Relation(RelationName),
}

/// One batch of a microbatch model.
#[derive(Clone, Debug)]
pub struct BatchWindow {
    pub id: String,
    pub start: DateTime<Utc>,
    pub end: DateTime<Utc>,
}

/// Whose text is being rendered.
#[derive(Clone, Copy, Debug)]
pub enum TextOf<'a> {
    /// A node's, such as its hook.
    Node(NodeId),
    /// A package's or the root project's, such as a project hook or inline SQL. It may refer to any node.
    Package(&'a str),
}

/// A model's or a test's SQL.
#[derive(Clone, Debug)]
pub struct Rendered {
    /// The query, with the ephemeral models that it reads.
    pub query: Query,
    /// What the Jinja printed, logged for the user or warned of.
    pub logs: Vec<String>,
    place: SourcePlace,
    origins: Vec<(String, SourcePlace)>,
    /// Where each part of the SQL came from. A generic test has no map, since its text is in no file.
    map: Option<SourceMap>,
    cte_maps: Vec<Option<SourceMap>>,
}

/// A model's query as a full build has it, rendered without the lake, for telling whether it was edited.
pub struct Outline<'a> {
    /// The model's file.
    pub written: &'a str,
    /// The query, with one word for every `ref()` and `source()`, so that it is the same on every target.
    pub sql: String,
    /// What the `ref()` and `source()` calls refer to, in order.
    pub references: String,
}

/// A session's text, and the way back from it unless it is in no file.
type Text = (String, Option<SourceMap>);

impl Project {
    /// Renders a model, or a test's query for its failing rows.
    #[doc(hidden)]
    pub fn render(&self, id: NodeId, rendering: &Rendering) -> Result<Rendered> {
        let node = self.node(id);
        let work = |session: &Session| self.body(node, session);
        let mut rendered = self.with_ephemerals(self.running(TextOf::Node(id), rendering), &node.place, &work)?;
        if let NodeKind::Test(Ok(config)) = &node.kind
            && let Some(limit) = config.limit
        {
            rendered.query.sql = format!("{}\nlimit {limit}", rendered.query.sql.trim_end().trim_end_matches(';'));
        }
        Ok(Rendered { origins: node.origins.clone(), ..rendered })
    }

    /// Renders a text that is in no file of its own.
    #[doc(hidden)]
    pub fn render_text(&self, of: TextOf, text: &str, rendering: &Rendering) -> Result<Rendered> {
        let file = match of {
            TextOf::Node(id) => SourceFile::new(format!("<config of {}>", self.node(id).path.display()), text),
            TextOf::Package(_) => SourceFile::new("<inline>", text),
        };
        let work = |session: &Session| session.render(&Excerpt::whole(&file)).map(|(sql, map)| (sql, Some(map)));
        self.with_ephemerals(self.running(of, rendering), &file.whole(), &work)
    }

    /// Calls a macro by its name or by `package.name`, as `run-operation` does. A bare name may be any package's.
    #[doc(hidden)]
    pub fn call_macro(&self, name: &str, arguments: &Map<String, Json>, rendering: &Rendering) -> Result<Rendered> {
        let macros = &self.jinja.globals.macros;
        let elsewhere =
            macros.all().find(|found| found.name == name).filter(|_| macros.is_own(self.name(), name).is_none());
        let package = name.split_once('.').map(|(package, _)| package).or(elsewhere.map(|found| found.package));
        let (named, place) = (from_json(&arguments.clone().into()), SourceFile::new("dbt_project.yml", "").whole());
        let work = |session: &Session| Ok((session.call(name, Vec::new(), &named, &place)?, None));
        self.with_ephemerals(self.running(TextOf::Package(package.unwrap_or(self.name())), rendering), &place, &work)
    }

    #[doc(hidden)]
    pub fn outline(&self, id: NodeId) -> Option<Outline<'_>> {
        let (node, dialect) = (self.node(id), self.target().dialect);
        let Body::Sql(written) = &node.body else { return None };
        let session = Renderer { jinja: &self.jinja, dialect }.session(node, false, HashMap::new());
        let sql = session.render(written).ok()?.0.replace(&node.stored(dialect).sql(), "relation");
        Some(Outline { written: written.text(), sql, references: format!("{:?}", session.take_observed().references) })
    }

    /// Gives an error of a node a place, unless it has one: the config that its message names, or else the file.
    pub fn locate(&self, id: NodeId, error: Error) -> Error {
        let node = self.node(id);
        locate_in_config(error, &node.origins, &node.place)
    }

    fn running<'a>(&'a self, of: TextOf<'a>, rendering: &'a Rendering) -> Running<'a> {
        let (package, node) = match of {
            TextOf::Node(id) => (self.node(id).package(), Some(self.node(id))),
            TextOf::Package(package) => (package, None),
        };
        Running { project: self, package, node, rendering, is_inlined: false }
    }

    /// Does `work`, and then renders the ephemeral models that it read.
    fn with_ephemerals(
        &self,
        outer: Running,
        place: &SourcePlace,
        work: &dyn Fn(&Session) -> Result<Text>,
    ) -> Result<Rendered> {
        let (mut logs, mut pending) = (Vec::new(), BTreeSet::new());
        let mut render = |running: Running, work: &dyn Fn(&Session) -> Result<Text>, pending: &mut BTreeSet<NodeId>| {
            let session = running.session();
            let (text, observed) = (work(&session), session.take_observed());
            logs.extend(observed.logs);
            let text = text.map_err(|error| error.after_logs(logs.clone()))?;
            let is_inlined = |id: &NodeId| {
                let is_replaced = matches!(outer.rendering.inputs.get(id), Some(Input::Sql(_) | Input::Relation(_)));
                self.node(*id).is_ephemeral() && !is_replaced && running.node.is_none_or(|node| node.id != *id)
            };
            pending.extend(observed.references.iter().filter_map(|read| running.resolve(read).ok()).filter(is_inlined));
            Ok::<_, Error>(text)
        };
        let (sql, map) = render(outer, work, &mut pending)?;
        let (mut ctes, mut cte_maps) = (Vec::new(), Vec::new());
        // Parents have lower ids, so each ephemeral model is met once, after all that read it.
        while let Some(id) = pending.pop_last() {
            let running = Running { is_inlined: true, ..self.running(TextOf::Node(id), outer.rendering) };
            let (sql, map) = render(running, &|session| self.body(self.node(id), session), &mut pending)?;
            ctes.push(Cte { name: cte_name(self.node(id)), sql });
            cte_maps.push(map);
        }
        ctes.reverse();
        cte_maps.reverse();
        Ok(Rendered { query: Query { sql, ctes }, logs, place: place.clone(), origins: Vec::new(), map, cte_maps })
    }

    fn body(&self, node: &Node, session: &Session) -> Result<Text> {
        if let Some(error) = node.kind.error() {
            return Err(error.clone());
        }
        match &node.body {
            Body::Sql(sql) => session.render(sql).map(|(sql, map)| (sql, Some(map))),
            Body::Generic(test) => {
                Ok((test.call(node, &test.find_macro(node, &self.jinja.globals.macros)?.0, session)?, None))
            }
            Body::Nothing | Body::Files(_) => {
                let error = Error::query(format!("{} `{}` has no SQL", node.resource_type(), node.name));
                Err(error.at(node.place.location()))
            }
        }
    }
}

impl Rendered {
    /// Gives an error from running [`Self::query`] a place in the file that the SQL at fault came from.
    pub fn locate(&self, error: Error) -> Error {
        let (sql, map) = match error.cte().map(|name| self.query.ctes.iter().position(|cte| cte.name == name)) {
            None => (&self.query.sql, self.map.as_ref()),
            Some(Some(index)) => (&self.query.ctes[index].sql, self.cte_maps[index].as_ref()),
            Some(None) => (&self.query.sql, None),
        };
        let place = match (map, error.sql_position()) {
            (Some(map), Some(position)) if error.location().is_none() => map.place(sql, position),
            (Some(map), None) if error.location().is_none() && error.cte().is_some() => map.file.whole(),
            _ => return locate_in_config(error, &self.origins, &self.place),
        };
        error.at(place.location())
    }

    /// Stops placing errors by their position, once SQL that is in no file has been put around the query.
    #[doc(hidden)]
    pub fn forget_positions(&mut self) {
        self.map = None;
    }

    /// The query as one statement, with its ephemeral models first in its `with` clause.
    pub fn compiled(&self) -> String {
        let Query { sql, ctes } = &self.query;
        if ctes.is_empty() {
            return sql.clone();
        }
        let spell =
            |cte: &Cte| format!("{} as (\n{}\n)", sql_identifier(&cte.name, Dialect::Snowflake), cte.sql.trim());
        let ctes = ctes.iter().map(spell).join(", ");
        match after_keyword(sql, "with") {
            Some(rest) => {
                let rest = after_keyword(rest, "recursive").unwrap_or(rest);
                format!("{} {ctes},{rest}", &sql[..sql.len() - rest.len()])
            }
            None => format!("with {ctes}\n{sql}"),
        }
    }
}

/// What follows `keyword`, if it is the first word that is not in a comment.
fn after_keyword<'a>(mut sql: &'a str, keyword: &str) -> Option<&'a str> {
    loop {
        sql = sql.trim_start();
        let comment = [("--", "\n"), ("//", "\n"), ("/*", "*/")].into_iter().find(|(open, _)| sql.starts_with(open));
        let Some((open, close)) = comment else { break };
        sql = sql[open.len()..].split_once(close)?.1;
    }
    let (word, rest) = sql.split_at(sql.find(|c: char| !c.is_alphanumeric() && c != '_')?);
    word.eq_ignore_ascii_case(keyword).then_some(rest)
}

/// Configs that an error can name as missing.
const REQUESTED_CONFIGS: [&str; 4] = ["partition_by", "null_keys", "on_schema_change", "unique_key"];

fn locate_in_config(error: Error, origins: &[(String, SourcePlace)], file: &SourcePlace) -> Error {
    if error.location().is_some() {
        return error;
    }
    let said = [error.message(), error.hint().unwrap_or_default()].join(" ");
    // A one-word key such as `schema` is also a plain word.
    let mention = |key: &str| if key.contains('_') { said.find(key) } else { said.find(&format!("`{key}`")) };
    let named = origins.iter().filter_map(|(key, place)| Some((mention(key)?, place))).min_by_key(|&(at, _)| at);
    let asks_for_config = REQUESTED_CONFIGS.into_iter().any(|key| mention(key).is_some());
    let call = origins.iter().find(|(key, _)| asks_for_config && key == "materialized").map(|(_, place)| place);
    error.at(named.map(|(_, place)| place).or(call).unwrap_or(file).location())
}

fn cte_name(node: &Node) -> String {
    format!("__dbt__cte__{}", node.relation.name)
}
