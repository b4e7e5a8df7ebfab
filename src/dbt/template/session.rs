//! The renders of one node in one phase, or of the strings in a YAML file.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::RecordBatch;
use minijinja::Value;
use serde_json::{Map, Value as Json};

use super::eval::Machine;
use super::parser::compile;
use super::python::{Arguments, entries, mutable, text};
use super::syntax::Statement;
use super::{Excerpt, Globals, Jinja, Relation, SourceFile, SourceMap, SourcePlace, limits};
use crate::{Dialect, Error, ErrorKind, RelationName, Result};

/// Whether rendering could change a text.
pub(crate) fn has_jinja(text: &str) -> bool {
    ["{{", "{%", "{#"].iter().any(|opening| text.contains(opening))
}

/// What a `ref()` or a `source()` asks for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reference {
    Ref { package: Option<String>, name: String, version: Option<String> },
    Source { source: String, table: String },
}

impl Reference {
    pub(super) fn from_call(function: &str, arguments: &[&str]) -> Option<Self> {
        let model = |package, name: &str| Some(Self::Ref { package, name: name.into(), version: None });
        match (function, arguments) {
            ("ref", [name]) => model(None, name),
            ("ref", &[package, name]) => model(Some(package.into()), name),
            ("source", &[source, table]) => Some(Self::Source { source: source.into(), table: table.into() }),
            _ => None,
        }
    }
}

/// Prints the call.
impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ref { package, name, version } => {
                let package = package.as_ref().map(|package| format!("'{package}', ")).unwrap_or_default();
                let version = version.as_ref().map(|version| format!(", version='{version}'")).unwrap_or_default();
                write!(f, "ref({package}'{name}'{version})")
            }
            Self::Source { source, table } => write!(f, "source('{source}', '{table}')"),
        }
    }
}

/// Why a node is being rendered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// To learn the node's references and config. `execute` is false.
    Parse,
    /// To get the node's SQL.
    Run,
}

/// What a unit test replaces.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    /// What macros return, by name or by `package.name`.
    pub macros: Map<String, Json>,
    pub vars: Map<String, Json>,
    pub env_vars: Map<String, Json>,
}

/// What only the project knows. Each answer is worked out when a template asks for it.
pub(crate) trait Host {
    fn relation(&self, reference: &Reference) -> Result<Relation>;

    /// dbt's `this`, which only a node has.
    fn this(&self) -> Option<Relation>;

    /// dbt's `model`, which only a node has.
    fn model(&self) -> Option<Value>;

    /// dbt's `graph`, once the project is loaded.
    fn graph(&self) -> Option<Value> {
        None
    }

    /// The source of this name that is files, and so is not in the lake. It is an error if the name means something else
    /// outside the lake, which must not pass for a table that does not exist.
    fn files_named(&self, _name: &RelationName) -> Result<Option<Relation>> {
        Ok(None)
    }
}

/// Runs SQL for `run_query()`, `statement` blocks and `adapter`. Every call blocks until it is answered.
pub trait Warehouse: Debug + Send + Sync {
    /// Runs every statement of a text, and gives the last one's result. Its rows are read only if `fetch` is set.
    fn execute(&self, sql: &str, fetch: bool) -> Result<Answer>;

    /// A query's column names and types, as the dialect spells them.
    fn columns(&self, sql: &str) -> Result<Vec<(String, String)>>;

    /// The tables and views of a schema, each with dbt's word for it: `table` or `view`.
    fn relations(&self, database: &str, schema: &str) -> Result<Vec<(RelationName, &'static str)>>;

    /// dbt's word for a relation, if it exists.
    fn kind(&self, name: &RelationName) -> Result<Option<&'static str>>;
}

/// The result of a statement.
#[derive(Debug)]
pub struct Answer {
    pub rows: Option<RecordBatch>,
    /// The columns that keep their case in Snowflake.
    pub quoted: BTreeSet<String>,
    pub command: &'static str,
    pub rows_affected: u64,
    pub notices: Vec<String>,
}

/// The node that is being rendered, or the package whose hook or operation is.
pub(crate) struct NodeContext<'a> {
    pub phase: Phase,
    pub package: &'a str,
    pub dialect: Dialect,
    pub is_incremental: bool,
    pub config: Option<&'a Map<String, Json>>,
    pub host: Box<dyn Host + 'a>,
    pub warehouse: Option<&'a dyn Warehouse>,
    pub overrides: Option<&'a Overrides>,
    /// Further names that templates can read, such as `results`.
    pub extra: Option<&'a Map<String, Json>>,
}

/// What the renders of a session asked for.
#[derive(Debug, Default)]
pub(crate) struct Observed {
    pub references: Vec<Reference>,
    /// The arguments of `config()` calls, in order.
    pub config: Vec<(String, Json)>,
    pub calls_is_incremental: bool,
    /// The macros that were called, but for built-in ones. [`Macros::get`](super::Macros::get) describes each.
    pub macros: Vec<usize>,
    /// The vars that were read and had a value.
    pub vars: Vec<(String, Json)>,
    /// The first var that had no value. Parsing goes on without it, but it explains a failure that follows.
    pub missing_var: Option<Error>,
    pub logs: Vec<String>,
}

/// What a session keeps from one call to the next.
#[derive(Default)]
pub(super) struct Memory {
    pub model: Option<Value>,
    pub vars: HashMap<String, Value>,
    /// How many vars and docs blocks are being rendered.
    pub nesting: usize,
    /// What `store_result()` was given.
    pub results: HashMap<String, Value>,
    /// The secrets that were read, which no message may show.
    pub secrets: Vec<String>,
}

/// Renders texts in one context.
pub(crate) struct Session<'a> {
    pub(super) jinja: &'a Jinja,
    /// The node that is being rendered, which YAML has none of.
    pub(super) node: Option<NodeContext<'a>>,
    pub(super) observed: RefCell<Observed>,
    pub(super) memory: RefCell<Memory>,
}

impl<'a> Session<'a> {
    /// A session for a node, or else for YAML.
    pub fn new(jinja: &'a Arc<Jinja>, node: Option<NodeContext<'a>>) -> Self {
        Self { jinja, node, observed: RefCell::default(), memory: RefCell::default() }
    }

    /// Renders part of a file.
    pub fn render(&self, excerpt: &Excerpt) -> Result<(String, SourceMap)> {
        let file = &excerpt.file;
        let (text, origins) = self.run(file, &file.whole(), |machine| machine.render(&compile(excerpt, "", "")?))?;
        Ok((text, SourceMap { file: file.clone(), origins }))
    }

    /// Renders a YAML string. As in dbt, one that is a single `{{ expression }}` keeps the expression's type.
    pub fn evaluate(&self, text: &str, place: &SourcePlace) -> Result<Value> {
        let file = SourceFile::new("", text);
        self.run(&file, place, |mut machine| {
            let template = compile(&Excerpt::whole(&file), "", "")?;
            let is_blank =
                |statement: &&Statement| matches!(statement, Statement::Text { text, .. } if text.trim().is_empty());
            let mut parts = template.iter().filter(|statement| !is_blank(statement));
            let value = match (parts.next(), parts.next()) {
                (Some(Statement::Print(expr)), None) => machine.evaluate(expr)?,
                _ => machine.render(&template)?.0.into(),
            };
            limits::spend_deeply(&value)?;
            Ok(if value.is_undefined() { "".into() } else { value })
        })
    }

    /// Calls a macro by its name or by `package.name`, and gives the text of its result.
    pub fn call(&self, name: &str, positional: Vec<Value>, named: &Value, place: &SourcePlace) -> Result<String> {
        self.run(&SourceFile::new("", ""), place, |mut machine| {
            let function = match name.split_once('.') {
                Some((package, name)) => machine.package_member(package, name),
                None => machine.find_macro(name).unwrap_or_default(),
            };
            if function.is_undefined() {
                let known = self.globals().macros.names(self.package());
                let error = Error::project(format!("there is no macro `{name}`"));
                return Err(error.with_suggestion(name, known.iter().map(String::as_str)));
            }
            let named = entries(named)?.into_iter().map(|(name, value)| (name.to_string().into(), mutable(&value)));
            let result = machine.call(&function, Arguments { positional, named: named.collect() })?;
            Ok(text(&result)?.into_owned())
        })
    }

    /// What a reference stands for. Asking is what makes it one of the node's references.
    pub fn relation(&self, reference: &Reference) -> Result<Relation> {
        let relation = self.node(reference)?.host.relation(reference)?;
        let references = &mut self.observed.borrow_mut().references;
        if !references.contains(reference) {
            references.push(reference.clone());
        }
        Ok(relation)
    }

    /// Whether a name means a macro of the project or of a package.
    pub fn is_own_macro(&self, name: &str) -> bool {
        self.globals().macros.is_own(self.package(), name) == Some(true)
    }

    /// What has been asked for so far.
    pub fn take_observed(&self) -> Observed {
        self.observed.take()
    }

    /// The session's node, or an error which says that `user` cannot be used without one.
    pub(super) fn node(&self, user: impl fmt::Display) -> Result<&NodeContext<'a>> {
        self.node.as_ref().ok_or_else(|| {
            Error::query(format!("`{user}` cannot be used here")).with_hint("use it in a model's or a test's own file")
        })
    }

    pub(super) fn globals(&self) -> &'a Globals {
        &self.jinja.globals
    }

    /// The package whose macros, vars and docs come first.
    pub(super) fn package(&self) -> &'a str {
        self.node.as_ref().map_or(&self.jinja.package, |node| node.package)
    }

    pub(super) fn is_parsing(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.phase == Phase::Parse)
    }

    /// Runs one render. An error's kind is `Project` for what stops dbt from parsing a project; any other concerns only
    /// the node. An error that is in none of the user's files is put at `place`.
    fn run<T>(
        &self,
        file: &Arc<SourceFile>,
        place: &SourcePlace,
        work: impl FnOnce(Machine) -> Result<T>,
    ) -> Result<T> {
        limits::reset();
        work(Machine::new(self, file)).map_err(|error| {
            let is_placed = error.location().is_some_and(|location| !location.path.as_os_str().is_empty());
            let error = if is_placed { error } else { error.at(place.location()) };
            let kind = match (self.node.as_ref().map(|node| node.phase), error.kind()) {
                (None, _) => ErrorKind::Project,
                (Some(Phase::Run), ErrorKind::Project) => ErrorKind::Query,
                (_, kind) => kind,
            };
            let hide = |text: String, secret: &String| text.replace(secret, "*****");
            reword(&error, kind, self.memory.borrow().secrets.iter().fold(error.message().to_owned(), hide))
        })
    }
}

/// A copy of an error, with another kind.
pub(crate) fn with_kind(error: &Error, kind: ErrorKind) -> Error {
    reword(error, kind, error.message().to_owned())
}

/// An error with the hint and the place of another.
pub(crate) fn reword(error: &Error, kind: ErrorKind, message: String) -> Error {
    let hinted = error.hint().into_iter().fold(Error::new(kind, message), Error::with_hint);
    error.location().cloned().into_iter().fold(hinted, Error::at)
}
