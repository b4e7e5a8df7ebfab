//! The hooks around a whole run: `on-run-start` and `on-run-end`. Those around one node are in `config::model_hooks`.

use super::config::{as_list, hook_sql, is_blank_hook};
use super::files::package::Package;
use crate::Result;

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
pub(super) fn read(packages: &[Package], time: HookTime) -> Result<Vec<ProjectHook>> {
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
