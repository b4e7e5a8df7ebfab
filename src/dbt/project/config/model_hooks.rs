//! The hooks around one node: the SQL that runs before and after the building of a model, a seed or a snapshot.

use std::borrow::Cow;

use serde_json::Value as Json;

use super::{HOOKS, as_list, hook_sql, is_blank_hook};
use crate::Result;
use crate::project::node::Node;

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
