//! The SQL that runs around a whole run, as `on-run-start` and `on-run-end`, and around the building of one node.

use std::borrow::Cow;

use serde_json::Value as Json;

use super::{HOOKS, as_list};
use crate::Result;
use crate::project::Node;
use crate::project::files::package::Package;

/// When a project's hook runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookTime {
    /// Before the first node.
    Start,
    /// After the last node.
    End,
}

impl HookTime {
    /// The key for these hooks in `dbt_project.yml`.
    pub fn key(self) -> &'static str {
        match self {
            Self::Start => "on-run-start",
            Self::End => "on-run-end",
        }
    }
}

/// One hook of the root project or of a package.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProjectHook {
    /// The package that lists the hook.
    pub package: String,
    /// The hook's position in that package's list, from 0.
    pub index: usize,
    /// The hook's SQL, before Jinja.
    pub sql: String,
}

/// The hooks of the installed packages, and then those of the root project, which is the first of `packages`.
pub(crate) fn project_hooks(packages: &[Package], time: HookTime) -> Result<Vec<ProjectHook>> {
    let mut hooks = Vec::new();
    for package in packages[1..].iter().chain(&packages[..1]) {
        let Some(listed) = package.yaml.get(time.key()) else { continue };
        let wrong = || listed.error(format!("`{}` must be SQL or a list of SQL", time.key()));
        for (index, hook) in as_list(&listed.written()).iter().enumerate().filter(|(_, hook)| !is_blank_hook(hook)) {
            let sql = hook_sql(hook).ok_or_else(|| wrong().with_hint("put quotes around each"))?;
            hooks.push(ProjectHook { package: package.name.clone(), index, sql: sql.to_owned() });
        }
    }
    Ok(hooks)
}

/// A node's hooks, by when they run.
#[derive(Clone, Debug, Default)]
pub struct ModelHooks {
    /// Before the node's transaction begins.
    pub before_begin: Vec<ModelHook>,
    pub before: Vec<ModelHook>,
    /// `sql_header`, which runs just before each query of the node.
    pub header: Vec<ModelHook>,
    pub after: Vec<ModelHook>,
    pub after_commit: Vec<ModelHook>,
}

impl ModelHooks {
    pub fn is_empty(&self) -> bool {
        [&self.before_begin, &self.before, &self.header, &self.after, &self.after_commit].iter().all(|at| at.is_empty())
    }
}

#[derive(Clone, Debug)]
pub struct ModelHook {
    /// The config that lists the hook.
    pub config: &'static str,
    /// The hook's SQL, with the Jinja not yet rendered.
    pub text: String,
}

impl Node {
    #[doc(hidden)]
    pub fn model_hooks(&self) -> Result<ModelHooks> {
        let (before, before_begin) = self.hooks_under(HOOKS[0])?;
        let (after, after_commit) = self.hooks_under(HOOKS[1])?;
        Ok(ModelHooks { before_begin, before, header: self.hooks_under("sql_header")?.0, after, after_commit })
    }

    /// A config's hooks inside the transaction, and those outside it.
    fn hooks_under(&self, config: &'static str) -> Result<(Vec<ModelHook>, Vec<ModelHook>)> {
        let (mut inside, mut outside) = (Vec::new(), Vec::new());
        for hook in self.setting(config).into_iter().flat_map(as_list).filter(|hook| !is_blank_hook(hook)) {
            let hook = &*decoded(hook);
            let is_inside = hook.get("transaction").map_or(Some(true), Json::as_bool);
            let (text, is_inside) = hook_sql(hook).zip(is_inside).ok_or_else(|| {
                self.config_error(config, format!("`{config}` has {hook}, which is not a hook"))
                    .with_hint("write SQL as text, or as a map of `sql` and `transaction: true` or `false`")
            })?;
            if is_inside { &mut inside } else { &mut outside }.push(ModelHook { config, text: text.to_owned() });
        }
        Ok((inside, outside))
    }
}

/// `after_commit()` and its kin give a hook's map as JSON.
pub(crate) fn decoded(hook: &Json) -> Cow<'_, Json> {
    let map = hook.as_str().and_then(|text| serde_json::from_str(text).ok()).filter(Json::is_object);
    map.map_or(Cow::Borrowed(hook), Cow::Owned)
}

pub(crate) fn is_blank_hook(hook: &Json) -> bool {
    match hook {
        Json::Null => true,
        Json::String(sql) => sql.trim().is_empty(),
        Json::Array(hooks) => hooks.iter().all(is_blank_hook),
        _ => hook.get("sql").is_some_and(is_blank_hook),
    }
}

/// A hook is SQL, or a map that has it.
pub(crate) fn hook_sql(hook: &Json) -> Option<&str> {
    hook.get("sql").unwrap_or(hook).as_str()
}
