//! The names that a template can use. The project's macros come first, so they can replace any of dbt's.

use std::sync::Arc;

use minijinja::value::{Kwargs, Object, ObjectRepr, Serde, from_args};
use minijinja::{ErrorKind, State, Value};
use serde_json::Value as Json;

use super::environment::python_json;
use super::failure::{raise, unsupported};
use super::macros::{Callable, Returned};
use super::objects::CountedRange;
use super::session::{MAX_STEPS, runaway};
use super::{NodeContext, Phase, Record, Reference, Session};
use crate::{Error, Result};

type Outcome = Result<Value, minijinja::Error>;

/// The names that [`Function`] answers.
pub(super) const FUNCTIONS: [&str; 15] = [
    "ref",
    "source",
    "config",
    "is_incremental",
    "var",
    "env_var",
    "doc",
    "return",
    "range",
    "zip",
    "log",
    "print",
    "tojson",
    "fromjson",
    "exceptions",
];

/// dbt's functions that incx lacks.
const MISSING_FUNCTIONS: &str = "run_query statement load_result store_result store_raw_result load_agate_table \
    load_relation metric function fromyaml toyaml set set_strict zip_strict local_md5 diff_of_two_dicts render write \
    try_or_compiler_error";

/// dbt's objects that incx lacks.
const MISSING_OBJECTS: &str = "adapter api validation modules";

/// dbt's values that incx lacks.
const MISSING_VALUES: &str = "graph context run_started_at invocation_id thread_id dbt_version sql compiled_code sql_now \
    pre_hooks post_hooks selected_resources invocation_args_dict dbt_metadata_envs defer_relation";

fn listed(names: &'static str, name: &str) -> Option<&'static str> {
    names.split(' ').find(|listed| *listed == name)
}

/// A template's global scope.
#[derive(Debug)]
pub(super) struct Root(pub Arc<Session>);

impl Object for Root {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let (session, name) = (&self.0, key.as_str()?);
        own_macro(session, name).or_else(|| provided(session, name))
    }
}

fn own_macro(session: &Arc<Session>, name: &str) -> Option<Value> {
    // YAML sees no macros.
    let index = session.node.as_ref().and(session.globals().macros.own(name))?;
    Some(Value::from_object(Callable { session: session.clone(), index }))
}

fn provided(session: &Arc<Session>, name: &str) -> Option<Value> {
    if name.starts_with("__") {
        return None;
    }
    let globals = session.globals();
    let function = |name| Some(Value::from_object(Function { session: session.clone(), name }));
    let namespace = |own| Some(Value::from_object(Namespace { session: session.clone(), own }));
    if let Some(name) = FUNCTIONS.into_iter().find(|function| *function == name) {
        return function(name);
    }
    match (name, &session.node) {
        ("target", _) => globals.target.clone(),
        ("project_name", _) => Some(Value::from(&globals.project_name)),
        ("flags", _) => Some(Record::value("flags", [("FULL_REFRESH", Value::from(globals.full_refresh))])),
        ("execute", node) => Some(Value::from(node.as_ref().is_some_and(|node| node.phase == Phase::Run))),
        ("this", Some(node)) => Some(Value::from_object(node.this.clone())),
        ("this", None) => Some(Value::from(raise(needs_node(name)))),
        ("model", Some(node)) => Some(node.model.clone()),
        ("schema" | "database", Some(node)) => node.model.get_attr(name).ok(),
        ("dbt" | "builtins", _) => namespace(false),
        _ if name == globals.project_name => namespace(true),
        _ if listed(MISSING_VALUES, name).is_some() => Some(Value::from(raise(unsupported(name)))),
        _ => match globals.macros.built_in(name) {
            Some(index) => Some(Value::from_object(Callable { session: session.clone(), index })),
            None => function(listed(MISSING_FUNCTIONS, name).or_else(|| listed(MISSING_OBJECTS, name))?),
        },
    }
}

pub(super) fn needs_node(name: &str) -> Error {
    Error::query(format!("`{name}` cannot be used here")).with_hint("use it in a model's or a test's own file")
}

/// `my_project.` when `own`, and otherwise `dbt.` or `builtins.`.
#[derive(Debug)]
struct Namespace {
    session: Arc<Session>,
    own: bool,
}

impl Namespace {
    fn member(&self, name: &str) -> Result<Value> {
        let globals = self.session.globals();
        if !self.own {
            return provided(&self.session, name).ok_or_else(|| unsupported(&format!("dbt.{name}")));
        }
        own_macro(&self.session, name).ok_or_else(|| {
            Error::query(format!("`{}.{name}` is not defined", globals.project_name))
                .with_suggestion(name, globals.macros.names())
        })
    }
}

impl Object for Namespace {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.member(key.as_str()?).ok()
    }

    fn call_method(self: &Arc<Self>, state: &mut State, method: &str, args: &[Value]) -> Outcome {
        self.member(method).map_err(raise)?.call(state, args)
    }
}

/// One of dbt's functions, or an object that is only its methods.
#[derive(Debug)]
struct Function {
    session: Arc<Session>,
    name: &'static str,
}

impl Object for Function {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        Some(Value::from(raise(unsupported(&format!("{}.{key}", self.name)))))
    }

    fn call(self: &Arc<Self>, state: &mut State, args: &[Value]) -> Outcome {
        self.run(state, None, args)
    }

    fn call_method(self: &Arc<Self>, state: &mut State, method: &str, args: &[Value]) -> Outcome {
        self.run(state, Some(method), args)
    }
}

impl Function {
    fn run(&self, state: &mut State, method: Option<&str>, args: &[Value]) -> Outcome {
        let (positional, named): (&[Value], Kwargs) = from_args(args)?;
        let argument = |index: usize, name| positional.get(index).cloned().or_else(|| named.peek(name).ok());
        let first = |name| argument(0, name).ok_or_else(|| minijinja::Error::from(ErrorKind::MissingArgument));
        let session = &self.session;
        let log = |message: Value| {
            session.observed.lock().logs.push(message.to_string());
            Ok(Value::from(""))
        };
        let outcome = match (self.name, method) {
            ("ref" | "source", None) => self.relation(positional, &named),
            ("config", None) => self.configure(positional, &named),
            ("config", Some(method @ ("get" | "require"))) => {
                self.setting(&first("name")?.to_string(), argument(1, "default"), method == "require")
            }
            ("is_incremental", None) => self.node().map(|node| {
                session.observed.lock().calls_is_incremental = true;
                Value::from(node.is_incremental)
            }),
            ("var", None) => self.var(&first("var_name")?.to_string(), argument(1, "default")),
            ("var", Some("has_var")) => Ok(session.globals().vars.contains_key(&first("var_name")?.to_string()).into()),
            ("env_var", None) => self.env_var(&first("var")?.to_string(), argument(1, "default")),
            ("doc", None) => self.doc(&positional.last().cloned().unwrap_or_default().to_string()),
            ("range", None) => self.range(from_args(args)?),
            ("return", None) => {
                return Err(minijinja::Error::from(ErrorKind::InvalidOperation).with_source(Returned(first("data")?)));
            }
            ("log", None) if argument(1, "info").is_some_and(|info| info.is_true()) => log(first("msg")?),
            ("log", None) => Ok(Value::from("")),
            ("print", None) | ("exceptions", Some("warn")) => log(first("msg")?),
            ("exceptions", Some("raise_compiler_error")) => Err(Error::project(first("msg")?.to_string())),
            ("zip", None) => return state.apply_filter("zip", positional),
            ("tojson", None) => serde_json::to_value(first("value")?)
                .map(|json| python_json(&json, argument(2, "sort_keys").is_some_and(|sort| sort.is_true())).into())
                .map_err(|error| Error::query(format!("`tojson()` cannot write this value: {error}"))),
            ("fromjson", None) => Ok(serde_json::from_str(&first("string")?.to_string())
                .unwrap_or_else(|_| argument(1, "default").unwrap_or_else(|| ().into()))),
            (name, None) => Err(unsupported(name)),
            (name, Some(method)) => Err(unsupported(&format!("{name}.{method}"))),
        };
        outcome.map_err(raise)
    }

    fn node(&self) -> Result<&NodeContext> {
        self.session.node.as_ref().ok_or_else(|| needs_node(self.name))
    }

    fn relation(&self, positional: &[Value], named: &Kwargs) -> Result<Value> {
        let is_set = |keyword: &&str| named.peek::<Value>(keyword).is_ok_and(|value| !value.is_none());
        if let Some(keyword) = named.args().find(is_set) {
            return Err(unsupported(&format!("{}(..., {keyword}=...)", self.name)));
        }
        let names: Option<Vec<_>> = positional.iter().map(Value::as_str).collect();
        let reference = names.and_then(|names| Reference::from_call(self.name, &names)).ok_or_else(|| {
            Error::query(format!("`{}()` was given {}", self.name, Value::from(positional)))
                .with_hint("write `ref('model')` or `source('source', 'table')`")
        })?;
        self.session.relation(&reference).map(Value::from_object)
    }

    fn configure(&self, positional: &[Value], named: &Kwargs) -> Result<Value> {
        self.node()?;
        let settings = match positional {
            [] => Value::from_pairs(named.args().map(|key| (key, named.peek::<Value>(key).unwrap_or_default()))),
            [settings] if named.args().next().is_none() => settings.clone(),
            _ => Value::UNDEFINED,
        };
        let Ok(Json::Object(settings)) = serde_json::to_value(settings) else {
            return Err(Error::project("`config()` takes keyword arguments, or one dict"));
        };
        self.session.observed.lock().config.extend(settings);
        Ok(Value::from(""))
    }

    fn setting(&self, key: &str, default: Option<Value>, required: bool) -> Result<Value> {
        let node = self.node()?;
        let observed = self.session.observed.lock();
        let inline = observed.config.iter().rfind(|(name, _)| name == key).filter(|_| node.phase == Phase::Parse);
        match inline.map(|(_, value)| value).or_else(|| node.config.get(key)).filter(|value| !value.is_null()) {
            Some(value) => Ok(Value::from(Serde(value))),
            None if required && node.phase == Phase::Run => Err(Error::query(format!("config `{key}` is required"))),
            None => Ok(default.unwrap_or_else(|| ().into())),
        }
    }

    fn var(&self, name: &str, default: Option<Value>) -> Result<Value> {
        let vars = &self.session.globals().vars;
        match (vars.get(name), default) {
            (Some(value), _) => match value.as_str() {
                Some(text) => self.session.nested(&format!("var `{name}`"), text),
                None => Ok(value.clone()),
            },
            (None, Some(default)) => Ok(default),
            (None, None) => {
                let error = Error::query(format!("var `{name}` has no value"))
                    .with_hint(format!("set it under `vars:` in dbt_project.yml, or pass `--vars '{{{name}: ...}}'`"))
                    .with_suggestion(name, vars.keys().map(String::as_str));
                if self.node().is_ok_and(|node| node.phase == Phase::Parse) {
                    self.session.observed.lock().missing_var.get_or_insert(error);
                    return Ok(Value::from(()));
                }
                Err(error)
            }
        }
    }

    fn env_var(&self, name: &str, default: Option<Value>) -> Result<Value> {
        self.session.globals().env_var(name)?.map(Value::from).or(default).ok_or_else(|| {
            Error::project(format!("environment variable `{name}` is not set"))
                .with_hint(format!("set it, or give a default: `env_var('{name}', '...')`"))
        })
    }

    fn doc(&self, name: &str) -> Result<Value> {
        let docs = &self.session.globals().docs;
        let text = docs.get(name).ok_or_else(|| {
            Error::project(format!("there is no docs block `{name}`"))
                .with_suggestion(name, docs.keys().map(String::as_str))
        })?;
        self.session.nested(&format!("docs block `{name}`"), text)
    }

    fn range(&self, (first, second, step): (i64, Option<i64>, Option<i64>)) -> Result<Value> {
        let (start, end) = second.map_or((0, first), |end| (first, end));
        let step = step.unwrap_or(1);
        if step == 0 {
            return Err(Error::query("the step of `range()` cannot be 0"));
        }
        let distance = if (end > start) == (step > 0) { end.abs_diff(start) } else { 0 };
        let len = usize::try_from(distance.div_ceil(step.unsigned_abs())).ok().filter(|&len| len <= MAX_STEPS);
        Ok(Value::from_object(CountedRange {
            session: self.session.clone(),
            start,
            step,
            len: len.ok_or_else(runaway)?,
        }))
    }
}
