//! `dbt_project.yml`, and what the caller says about it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use minijinja::Value;

use super::package::read_project_file;
use super::yaml::Yaml;
use crate::template::{Globals, Jinja, SourceFile};
use crate::{Error, Result};

pub(crate) const PROJECT_FILE: &str = "dbt_project.yml";

/// Which project to load, and how.
#[derive(Clone, Debug, Default)]
pub struct ProjectOptions {
    /// The project's folder. By default, the nearest one upward from the current folder that has `dbt_project.yml`.
    pub project_dir: Option<PathBuf>,
    /// The folder of `profiles.yml`. By default, the project's, then the current one, then `~/.dbt`.
    pub profiles_dir: Option<PathBuf>,
    /// The profile, in place of the project's.
    pub profile: Option<String>,
    /// The target, in place of the profile's default.
    pub target: Option<String>,
    /// A YAML map of vars, which beat the project's.
    pub vars: Option<String>,
    /// The folder for compiled SQL and artifacts, from the project's, in place of `target-path`.
    pub target_path: Option<PathBuf>,
    /// What Jinja sees as `flags.FULL_REFRESH`.
    pub full_refresh: bool,
    /// What Jinja sees as `flags.WHICH` while the project is parsed, in place of `run`.
    pub command: Option<String>,
    /// The environment variables, in place of the process's.
    pub env: Option<HashMap<String, String>>,
}

/// A project's `dbt_project.yml`.
pub(crate) struct ProjectFile {
    pub root: PathBuf,
    pub yaml: Yaml,
    /// A Jinja engine that knows the project's name and vars, but no target and no macros.
    pub jinja: Arc<Jinja>,
    pub vars: Vars,
}

impl ProjectFile {
    /// Reads the project that `options` name, or else the one around the current folder, if any.
    pub fn find(options: &ProjectOptions) -> Result<Option<Self>> {
        let start = std::path::absolute(options.project_dir.as_deref().unwrap_or(Path::new(".")))
            .map_err(|error| Error::project(format!("cannot find the project's folder: {error}")))?;
        let root = match start.ancestors().find(|folder| folder.join(PROJECT_FILE).is_file()) {
            Some(root) if root == start || options.project_dir.is_none() => root,
            None if options.project_dir.is_none() => return Ok(None),
            _ => {
                return Err(Error::project(format!("there is no {PROJECT_FILE} in {}", start.display()))
                    .with_hint(format!("`--project-dir` takes the folder that holds {PROJECT_FILE}")));
            }
        };
        let yaml = read_project_file(root, Path::new(""))?;
        let mut globals = Globals {
            environment: options.env.clone(),
            full_refresh: options.full_refresh,
            command: options.command.clone(),
            ..Globals::default()
        };
        globals.project_name = yaml.name("the project", &Jinja::new(globals.clone()))?;
        let vars = Vars::read(root, &yaml, options)?;
        globals.vars = vars.seen_by(&globals.project_name, None)?;
        Ok(Some(Self { root: root.to_owned(), yaml, jinja: Jinja::new(globals), vars }))
    }

    /// Like [`Self::find`], for a command that needs a project.
    pub fn require(options: &ProjectOptions) -> Result<Self> {
        Self::find(options)?.ok_or_else(|| {
            Error::project("there is no dbt_project.yml in this folder or above it")
                .with_hint("run incx in a project's folder, or name one with `--project-dir`")
        })
    }

    /// What [`Self::jinja`] knows, for an engine that is to know more.
    pub fn globals(&self) -> Globals {
        Globals::clone(&self.jinja.globals)
    }

    /// The folder for compiled SQL and artifacts, from the project's folder.
    pub fn target_path(&self, options: &ProjectOptions, jinja: &Arc<Jinja>) -> Result<PathBuf> {
        let written = self.yaml.string("target-path", jinja)?.unwrap_or_else(|| "target".to_owned());
        Ok(options.target_path.clone().unwrap_or(written.into()))
    }

    /// Where packages are installed, from the project's folder.
    pub fn packages_folder(&self) -> Result<PathBuf> {
        let folder = self.yaml.string("packages-install-path", &self.jinja)?;
        Ok(folder.as_deref().unwrap_or("dbt_packages").into())
    }

    /// For each macro namespace, the packages that `adapter.dispatch` searches.
    pub fn dispatch(&self) -> Result<Vec<(String, Vec<String>)>> {
        let read = |entry: &Yaml| {
            let namespace = entry.string("macro_namespace", &self.jinja)?;
            let namespace = namespace.ok_or_else(|| entry.error("this `dispatch` entry needs a `macro_namespace:`"))?;
            Ok((namespace, entry.strings("search_order", &self.jinja)?))
        };
        self.yaml.list("dispatch")?.iter().map(read).collect()
    }
}

/// The places where the root project and the caller set vars.
pub(crate) struct Vars {
    in_project: Option<Yaml>,
    in_own_file: Option<Yaml>,
    given: Option<Yaml>,
}

impl Vars {
    fn read(root: &Path, project: &Yaml, options: &ProjectOptions) -> Result<Self> {
        Ok(Self {
            in_project: project.get("vars").cloned(),
            in_own_file: Yaml::read(root, "vars.yml", false)?.and_then(|file| file.get("vars").cloned()),
            given: options.vars.as_ref().map(|text| Yaml::parse(&SourceFile::new("--vars", text))).transpose()?,
        })
    }

    /// The vars of a package's nodes: its `own`, then the root project's, then the caller's.
    pub fn seen_by(&self, package: &str, own: Option<&Yaml>) -> Result<HashMap<String, Value>> {
        self.merged(package, &[own, self.in_project.as_ref(), self.in_own_file.as_ref()])
    }

    /// The vars that dbt knows while it reads a `dbt_project.yml`.
    pub fn outside_project_file(&self, root_name: &str) -> Result<HashMap<String, Value>> {
        self.merged(root_name, &[self.in_own_file.as_ref()])
    }

    /// A package's vars from all places. In each place, the vars under the package's name beat the others.
    fn merged(&self, package: &str, declared: &[Option<&Yaml>]) -> Result<HashMap<String, Value>> {
        let scoped = |vars: &&Yaml| vars.is_map();
        let layers = declared.iter().flatten().flat_map(|&vars| [Some(vars), vars.get(package).filter(scoped)]);
        let mut vars = HashMap::new();
        for layer in layers.chain([self.given.as_ref()]).flatten() {
            let entries = layer.entries("vars").map_err(|error| error.with_hint("for example, `{days: 3}`"))?;
            for (name, value) in entries {
                vars.insert(name, value.unrendered()?);
            }
        }
        Ok(vars)
    }
}
