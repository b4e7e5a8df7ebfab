//! What all renders of a project share.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use minijinja::Value;
use serde_json::Value as Json;

use super::Macros;
use crate::{Error, Result};

pub(super) const SECRET_PREFIX: &str = "DBT_ENV_SECRET";

/// The facts about a project that any template can read.
#[derive(Clone, Debug, Default)]
pub(crate) struct Globals {
    pub project_name: String,
    /// The vars that the root project sees.
    pub vars: HashMap<String, Value>,
    /// All the vars that each installed package sees, merged in dbt's order.
    pub package_vars: HashMap<String, HashMap<String, Value>>,
    /// Whether `env_var()` may read a secret, as it may in `packages.yml` and for an attached database.
    pub reads_secrets: bool,
    /// The environment variables, unless they are the process's.
    pub environment: Option<HashMap<String, String>>,
    /// Jinja's `target`, which is absent while the profile is being read.
    pub target: Option<Value>,
    pub full_refresh: bool,
    /// `flags.WHICH`, unless it is `run` or a run says otherwise.
    pub command: Option<String>,
    /// The `flags` of `dbt_project.yml`.
    pub flags: Json,
    pub macros: Arc<Macros>,
    /// Docs blocks by name. Those of an installed package are under `package.name`.
    pub docs: HashMap<String, String>,
}

impl Globals {
    /// An environment variable. Nodes read no secret, so none can reach SQL, a message or an artifact.
    pub fn env_var(&self, name: &str) -> Result<Option<String>> {
        if !self.reads_secrets && name.to_uppercase().starts_with(SECRET_PREFIX) {
            return Err(Error::project(format!("`{name}` is a secret, and here it would reach SQL and messages"))
                .with_hint(format!("if it is not secret, give it a name that does not start with `{SECRET_PREFIX}`")));
        }
        Ok(match &self.environment {
            Some(environment) => environment.get(name).cloned(),
            None => std::env::var(name).ok(),
        })
    }
}

/// The environment variables that the caller gave, or else the process's.
pub(crate) fn env_vars(given: Option<&HashMap<String, String>>) -> Vec<(String, String)> {
    let own = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    given.map_or_else(|| own.collect(), |given| given.clone().into_iter().collect())
}

/// A Jinja engine for one project.
#[derive(Debug)]
pub(crate) struct Jinja {
    pub globals: Arc<Globals>,
    /// The package whose vars and docs YAML sees.
    pub(super) package: String,
    /// dbt's `graph`, once a node has read it.
    pub(super) graph: OnceLock<Value>,
}

impl Jinja {
    pub fn new(globals: Globals) -> Arc<Self> {
        Arc::new(Self { package: globals.project_name.clone(), globals: Arc::new(globals), graph: OnceLock::new() })
    }

    /// The same engine, for the YAML of an installed package.
    pub fn for_package(&self, package: &str) -> Arc<Self> {
        Arc::new(Self { globals: self.globals.clone(), package: package.to_owned(), graph: OnceLock::new() })
    }
}
