//! What a name means when no template has set it. The project's macros come first, so they can replace any of dbt's.

use std::collections::HashSet;
use std::sync::LazyLock;

use chrono::{DateTime, Utc};
use minijinja::Value;
use serde_json::Value as Json;
use uuid::Uuid;

use crate::template::eval::{Callee, Machine};
use crate::template::macros::DBT;
use crate::template::python::datetime::{Temporal, Zone};
use crate::template::python::{Dict, Shape, regex};
use crate::template::{Phase, from_json, set_entry, utc_value};
use crate::{Error, Result};

/// The release of dbt whose behaviour incx follows.
pub(crate) const DBT_VERSION: &str = "1.11.0";

/// The flags of `dbt_project.yml` that macros read from `adapter.behavior`.
const BEHAVIOR_FLAGS: [&str; 2] = ["enable_truthy_nulls_equals_macro", "duckdb_float_as_double"];

/// Each of dbt's objects, with its functions and the objects within it. The first has the global ones.
const FUNCTIONS: [(&str, &str); 17] = [
    (
        "",
        "adapter api builtins config context cycler debug dict diff_of_two_dicts doc env_var exceptions fromjson \
         fromyaml function is_incremental joiner load_agate_table load_result local_md5 log metric modules namespace \
         print range ref render return set set_strict source store_raw_result store_result tojson toyaml \
         try_or_compiler_error var write zip zip_strict",
    ),
    ("config.", "get meta_get meta_require persist_column_docs persist_relation_docs require set"),
    ("var.", "has_var"),
    ("dict.", "fromkeys"),
    (
        "exceptions.",
        "raise_compiler_error raise_contract_error raise_database_error raise_dependency_error raise_fail_fast_error \
         raise_not_implemented relation_wrong_type warn",
    ),
    (
        "adapter.",
        "add_query already_exists cache_added cache_dropped cache_renamed check_schema_exists commit convert_type \
         create_schema date_function dispatch drop_relation drop_schema execute expand_target_column_types \
         get_column_schema_from_query get_columns_in_relation get_columns_in_table get_missing_columns get_relation \
         list_relations list_relations_without_caching list_schemas load_relation quote quote_as_configured \
         quote_seed_column rename_relation truncate_relation type verify_database",
    ),
    ("api.", "Column Relation"),
    ("api.Relation.", "add_ephemeral_prefix create"),
    ("api.Column.", "create from_description numeric_type string_type translate_type"),
    ("modules.", "datetime itertools pytz re"),
    ("modules.datetime.", "date datetime time timedelta timezone"),
    ("modules.datetime.date.", "fromisoformat fromordinal fromtimestamp strftime today"),
    (
        "modules.datetime.datetime.",
        "combine fromisoformat fromordinal fromtimestamp now strftime strptime today utcfromtimestamp utcnow",
    ),
    ("modules.datetime.time.", "fromisoformat"),
    ("modules.pytz.", "timezone"),
    ("modules.re.", "compile escape findall finditer fullmatch match search split sub subn"),
    (
        "modules.itertools.",
        "accumulate chain chain.from_iterable combinations combinations_with_replacement compress count cycle islice \
         permutations product repeat starmap tee zip_longest",
    ),
];

static PATHS: LazyLock<HashSet<String>> = LazyLock::new(|| {
    FUNCTIONS.iter().flat_map(|&(owner, names)| names.split(' ').map(move |name| [owner, name].concat())).collect()
});

/// This process's run of a command.
pub struct Invocation {
    pub id: Uuid,
    pub started_at: DateTime<Utc>,
}

/// What Jinja, logs and artifacts all call this run.
pub static INVOCATION: LazyLock<Invocation> =
    LazyLock::new(|| Invocation { id: Uuid::new_v4(), started_at: Utc::now() });

fn function(path: &str) -> Option<Value> {
    PATHS.get(path).map(|path| Callee::Function(path).into())
}

impl Machine<'_> {
    pub fn global(&self, name: &str) -> Result<Value> {
        let (session, macros) = (self.session, &self.session.globals().macros);
        // YAML sees no macros.
        if session.node.is_none() {
            return Ok(self.provided(name)?.unwrap_or_default());
        }
        let own = self
            .overridden(name)
            .or_else(|| macros.own(session.package(), name).map(|found| Callee::Macro(found).into()));
        let found = own.map_or_else(|| self.provided(name), |own| Ok(Some(own)))?;
        let package = || macros.has_package(name).then(|| Callee::Package(name.to_owned()).into());
        Ok(found.or_else(package).or_else(|| self.find_macro(name)).unwrap_or_default())
    }

    /// The macro of a bare name. A package's macros may call each other so.
    pub fn find_macro(&self, name: &str) -> Option<Value> {
        let macros = &self.session.globals().macros;
        let found = macros.own(self.session.package(), name).or_else(|| macros.member(DBT, name));
        let found = found.or_else(|| macros.member(self.macro_package?, name));
        self.overridden(&format!("{DBT}.{name}")).or(found.map(|found| Callee::Macro(found).into()))
    }

    fn overridden(&self, name: &str) -> Option<Value> {
        Some(Callee::Constant(self.session.node.as_ref()?.overrides?.macros.get(name)?.clone()).into())
    }

    pub fn package_member(&self, package: &str, name: &str) -> Value {
        let is_dbt = package == DBT;
        let overridden =
            self.overridden(&format!("{package}.{name}")).or_else(|| self.overridden(name).filter(|_| is_dbt));
        let found = || self.session.globals().macros.member(package, name).map(|found| Callee::Macro(found).into());
        overridden.or_else(found).or_else(|| function(name).filter(|_| is_dbt)).unwrap_or_default()
    }

    pub fn function_member(&self, path: &str, name: &str) -> Result<Value> {
        let found = match (path, name) {
            ("context", _) => return self.global(name),
            ("builtins", _) | ("config", "model") => self.provided(name)?,
            ("adapter", "Column" | "Relation") => function(&format!("api.{name}")),
            ("adapter", "behavior") => Some(self.behavior()),
            ("modules.pytz" | "modules.datetime" | "modules.datetime.timezone", "UTC" | "utc") => {
                Some(Temporal::Zone(Zone::UTC).into())
            }
            ("modules.pytz", "all_timezones") => Some(Shape::List.of(chrono_tz::TZ_VARIANTS.map(|zone| zone.name()))),
            ("api.Relation", "Table" | "View" | "CTE") => Some(name.to_lowercase().into()),
            _ => function(&format!("{path}.{name}")).or_else(|| regex::flag(name).filter(|_| path == "modules.re")),
        };
        Ok(found.unwrap_or_default())
    }

    /// One of dbt's own names.
    fn provided(&self, name: &str) -> Result<Option<Value>> {
        let (session, globals) = (self.session, self.session.globals());
        let node = session.node.as_ref();
        let extra = node.and_then(|node| node.extra?.get(name));
        Ok(Some(match name {
            "flags" => self.flags(extra),
            "invocation_id" if extra.is_none() => INVOCATION.id.to_string().into(),
            "run_started_at" => {
                utc_value(extra.and_then(|time| time.as_str()?.parse().ok()).unwrap_or(INVOCATION.started_at))
            }
            _ if extra.is_some() => return Ok(extra.map(from_json)),
            "target" => return Ok(globals.target.clone()),
            "project_name" => Value::from(&globals.project_name),
            "dbt_version" => DBT_VERSION.into(),
            "thread_id" => "MainThread".into(),
            "execute" => node.is_some_and(|node| node.phase == Phase::Run).into(),
            "this" => return Ok(session.node(name)?.host.this().map(Value::from_object)),
            "model" => return Ok(self.model()),
            "schema" | "database" => {
                let owner = self.model().or_else(|| node.and(globals.target.clone()));
                return Ok(owner.and_then(|owner| owner.get_attr(name).ok()));
            }
            "graph" if session.is_parsing() => empty_dict(),
            "graph" => {
                let host = &session.node(name)?.host;
                session.jinja.graph.get_or_init(|| host.graph().unwrap_or_default()).clone()
            }
            "selected_resources" => Shape::List.of([0; 0]),
            "invocation_args_dict" | "dbt_metadata_envs" => empty_dict(),
            "defer_relation" | "sql" | "compiled_code" => ().into(),
            "sql_now" => "now()".into(),
            "pre_hooks" | "post_hooks" | "validation" => {
                return Err(Error::query(format!("`{name}` is for custom materializations, which incx does not run")));
            }
            _ => return Ok(function(name)),
        }))
    }

    fn model(&self) -> Option<Value> {
        let model = &mut self.session.memory.borrow_mut().model;
        if model.is_none() {
            *model = self.session.node.as_ref()?.host.model();
        }
        model.clone()
    }

    fn flags(&self, given: Option<&Json>) -> Value {
        let flags = Dict::of(["EMPTY", "STORE_FAILURES", "FAIL_FAST", "WARN_ERROR", "DEBUG"].map(|name| (name, false)));
        set_entry(&flags, "FULL_REFRESH", self.session.globals().full_refresh.into());
        set_entry(&flags, "WHICH", self.session.globals().command.as_deref().unwrap_or("run").into());
        for (name, value) in given.and_then(Json::as_object).into_iter().flatten() {
            set_entry(&flags, name, from_json(value));
        }
        flags
    }

    /// A flag that is set is true, and so is its `no_warn`.
    fn behavior(&self) -> Value {
        let is_set = |name: &str| self.session.globals().flags[name] == true;
        Dict::of(
            BEHAVIOR_FLAGS.map(|name| (name, if is_set(name) { Dict::of([("no_warn", true)]) } else { empty_dict() })),
        )
    }

    /// What a misspelt name may have meant.
    pub fn known_names(&self) -> Vec<String> {
        let mut names = self.session.globals().macros.names(self.session.package());
        names.extend(PATHS.iter().cloned());
        names
    }
}

fn empty_dict() -> Value {
    Dict::of([("", ""); 0])
}
