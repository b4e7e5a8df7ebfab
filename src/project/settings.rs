//! `dbt_project.yml`, and what the caller says about it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use minijinja::Value;

use super::config::is_blank_hook;
use super::files::{read, read_optional};
use super::yaml::Yaml;
use crate::template::{Globals, Jinja, SourceFile};
use crate::{Error, Result};

const PROJECT_FILE: &str = "dbt_project.yml";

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
    /// What Jinja sees as `flags.FULL_REFRESH`.
    pub full_refresh: bool,
    /// The environment variables, in place of the process's.
    pub env: Option<HashMap<String, String>>,
}

/// A project's `dbt_project.yml`.
pub(super) struct Settings {
    pub root: PathBuf,
    pub yaml: Yaml,
    /// Knows the project's name and vars, but no target and no macros.
    pub jinja: Arc<Jinja>,
}

impl Settings {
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
        let yaml = Yaml::parse(&read(root, Path::new(PROJECT_FILE))?)?;
        yaml.entries(PROJECT_FILE)?;
        let mut globals =
            Globals { environment: options.env.clone(), full_refresh: options.full_refresh, ..Globals::default() };
        globals.project_name = yaml.name("the project", &Jinja::new(globals.clone()))?;
        globals.vars = vars(root, &yaml, &globals.project_name, options)?;
        Ok(Some(Self { root: root.to_owned(), yaml, jinja: Jinja::new(globals) }))
    }

    /// The folders under a key such as `model-paths`.
    pub fn folders(&self, key: &str, default: &str, jinja: &Arc<Jinja>) -> Result<Vec<String>> {
        if self.yaml.get(key).is_none() {
            return Ok(vec![default.to_owned()]);
        }
        self.yaml.list(key)?.iter().map(|folder| Ok(folder.render(jinja)?.to_string())).collect()
    }

    pub fn hooks_refusal(&self) -> Result<Option<Error>> {
        for key in ["on-run-start", "on-run-end"] {
            if let Some(hooks) = self.yaml.get(key)
                && !is_blank_hook(&serde_json::to_value(hooks.unrendered()?).unwrap_or_default())
            {
                let refusal = hooks.error(format!("incx does not run `{key}` hooks yet"));
                return Ok(Some(refusal.with_hint("remove them if the project's tables do not depend on them")));
            }
        }
        Ok(None)
    }

    /// A warning, if the project lists packages.
    pub fn packages_warning(&self) -> Result<Option<Error>> {
        for name in ["packages.yml", "dependencies.yml"] {
            let Some(file) = read_optional(&self.root, Path::new(name))? else { continue };
            if let Some(first) =
                Yaml::parse(&Arc::new(SourceFile { holds_secrets: true, ..file }))?.list("packages")?.first()
            {
                let message =
                    "incx does not load packages yet: their models are not built, and a node that uses one fails";
                return Ok(Some(first.error(message)));
            }
        }
        Ok(None)
    }
}

/// The vars that the project's own nodes see: global ones, then those under its name, then the caller's.
fn vars(root: &Path, yaml: &Yaml, project: &str, options: &ProjectOptions) -> Result<HashMap<String, Value>> {
    let own_file = read_optional(root, Path::new("vars.yml"))?.map(|file| Yaml::parse(&Arc::new(file))).transpose()?;
    let given = options.vars.as_ref().map(|text| Yaml::parse(&SourceFile::new("--vars", text))).transpose()?;
    let declared = [Some(yaml), own_file.as_ref()].into_iter().filter_map(|file| file?.get("vars"));
    let layers = declared.flat_map(|vars| [Some(vars), vars.get(project).filter(|scoped| scoped.is_map())]);
    let mut vars = HashMap::new();
    for layer in layers.chain([given.as_ref()]).flatten() {
        let entries = layer.entries("vars").map_err(|error| error.with_hint("for example, `{days: 3}`"))?;
        for (name, value) in entries {
            vars.insert(name, value.unrendered()?);
        }
    }
    Ok(vars)
}
