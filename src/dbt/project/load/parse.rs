//! The parse pass: runs a node's Jinja with `execute` false, to learn its references, its config and so its name.

use itertools::Itertools;

use super::Loader;
use crate::project::config::materialization::SQL_CONFIGS;
use crate::project::config::{HOOKS, as_list, hook_sql};
use crate::project::render::{Relations, Renderer};
use crate::project::{Body, Draft, Node, Resource, Setting};
use crate::template::{Excerpt, Observed, Reference, SourceFile, SourcePlace, calls, has_jinja, with_kind};
use crate::{Error, ErrorKind, Result};

impl Loader {
    /// Completes a draft. An error is one that stops the whole project from loading.
    pub(super) fn parse(&self, draft: &mut Draft) -> Result<()> {
        let (observed, outcome) = self.observe(&draft.node, false, Relations::new());
        draft.node.configure(inline_settings(&draft.node, &observed));
        draft.node.configure(self.root_overrides(&draft.node));
        draft.shaped_by = self.shapers(&observed);
        draft.references.extend(observed.references);
        let node = &mut draft.node;
        draft.enabled = node.flag("enabled").map_err(for_project)?.unwrap_or(true);
        node.config.insert("enabled".to_owned(), draft.enabled.into());
        node.tags = node.texts("tags").map_err(for_project)?.into_iter().unique().collect();
        if !draft.enabled {
            return Ok(());
        }
        if let Body::Sql(sql) = &node.body {
            node.calls_is_incremental = observed.calls_is_incremental || mentions_is_incremental(sql);
        }
        let is_incremental = node.setting("materialized").is_some_and(|kind| kind == "incremental");
        let can_stop_loading = observed.missing_var.is_none() && node.resource != Resource::Analysis;
        match outcome {
            Err(error) if error.kind() == ErrorKind::Project && can_stop_loading => return Err(error),
            Err(error) => {
                if let Body::Sql(sql) = &node.body {
                    // Read the references off the text, so that selecting a parent's descendants reports the error.
                    let calls = calls(sql);
                    draft.references.extend(calls.iter().filter_map(|call| call.reference()));
                    let mut keywords =
                        calls.iter().filter(|call| call.name == "config").flat_map(|call| &call.keywords);
                    node.has_unread_config =
                        keywords.any(|(key, _)| !observed.config.iter().any(|(read, _)| read == key));
                }
                let place = error.location().cloned().unwrap_or_else(|| node.place.location());
                draft.refuse(observed.missing_var.unwrap_or(error).at(place));
            }
            // dbt misses a `ref` under `is_incremental()`, and fails on the second run.
            Ok(()) if node.calls_is_incremental && is_incremental => {
                let (incremental, _) = self.observe(node, true, Relations::new());
                draft.shaped_by += &self.shapers(&incremental);
                draft.references.extend(incremental.references);
            }
            Ok(()) => {}
        }
        draft.references.extend(self.references_beside_sql(&draft.node, &draft.calls));
        draft.references = draft.references.drain(..).unique().collect();
        let node = &mut draft.node;
        if let Body::Generic(test) = &node.body
            && test.short_name != node.name
        {
            node.config.entry("alias").or_insert_with(|| test.short_name.as_str().into());
        }
        if node.resource.is_refable() || node.resource == Resource::Test {
            node.relation = self.renderer().relation_name(node, &self.target).map_err(for_project)?;
        }
        Ok(())
    }

    fn shapers(&self, Observed { macros, vars, .. }: &Observed) -> String {
        let macros = macros.iter().unique().map(|&index| self.jinja.globals.macros.get(index).text.to_owned());
        macros.chain(vars.iter().map(|(name, value)| format!("{name}={value};"))).collect()
    }

    /// What a node's hooks and the `calls` in its YAML refer to. A hook that fails here fails again when it runs.
    fn references_beside_sql(&self, node: &Node, calls: &[String]) -> Vec<Reference> {
        let hooks = HOOKS.iter().filter_map(|key| node.setting(key)).flat_map(as_list);
        let hooks = hooks.filter_map(hook_sql).map(str::to_owned);
        let calls = calls.iter().map(|call| if has_jinja(call) { call.clone() } else { format!("{{{{ {call} }}}}") });
        let references = hooks.chain(calls).filter(|text| has_jinja(text)).flat_map(|text| {
            let session = self.renderer().session(node, false, Relations::new());
            session.render(&Excerpt::whole(&SourceFile::new(&node.path, &text))).ok();
            session.take_observed().references
        });
        // A node is not its own parent: a hook, or a foreign key, may name the node itself.
        references.filter(|reference| !node.is_named_by(reference)).collect()
    }

    /// The configs that hold SQL, once `this` and `ref()` mean what they will when the node runs.
    pub(super) fn sql_configs(&self, node: &Node, nodes: &[Node]) -> Vec<Setting> {
        if !SQL_CONFIGS.iter().any(|key| node.config.contains_key(*key)) {
            return Vec::new();
        }
        let (observed, _) = self.observe(node, false, self.renderer().relations(node, nodes));
        let settings = inline_settings(node, &observed).into_iter().chain(self.root_overrides(node));
        settings.filter(|setting| SQL_CONFIGS.contains(&&*setting.key)).collect()
    }

    fn renderer(&self) -> Renderer<'_> {
        Renderer { jinja: &self.jinja, dialect: self.target.dialect }
    }

    fn observe(&self, node: &Node, is_incremental: bool, relations: Relations) -> (Observed, Result<()>) {
        let session = self.renderer().session(node, is_incremental, relations);
        let outcome = match &node.body {
            Body::Sql(sql) => session.render(sql).map(drop),
            Body::Generic(test) => match test.find_macro(node, &self.jinja.globals.macros) {
                // Only its arguments can give a built-in test another parent, and most tests are built in.
                Ok((_, true)) => test.arguments(&session).map(drop),
                found => found.and_then(|(name, _)| test.call(node, &name, &session)).map(drop),
            },
            Body::Nothing | Body::Files(_) => Ok(()),
        };
        (session.take_observed(), outcome)
    }
}

/// A fault in a config that the graph depends on concerns the whole project.
fn for_project(error: Error) -> Error {
    with_kind(&error, ErrorKind::Project)
}

/// Finds a call that parsing does not reach, such as one under `execute`.
fn mentions_is_incremental(sql: &Excerpt) -> bool {
    sql.text().contains("is_incremental") && calls(sql).iter().any(|call| call.name == "is_incremental")
}

/// What `config()` calls set, each at its keyword in the node's own file where it has one.
fn inline_settings(node: &Node, observed: &Observed) -> Vec<Setting> {
    let mut written = match &node.body {
        Body::Sql(sql) if !observed.config.is_empty() => calls(sql),
        _ => Vec::new(),
    };
    written.retain(|call| call.name == "config");
    // What YAML says about one use of a generic test beats the defaults in its macro.
    let is_set_by_use = |key: &str| {
        let is_here = |place: &SourcePlace| place.file.path == node.path;
        matches!(node.body, Body::Generic(_))
            && key != "tags"
            && node.origins.iter().any(|(set, at)| set == key && is_here(at))
    };
    let settings = observed.config.iter().filter(|(key, _)| !is_set_by_use(key)).map(|(key, value)| {
        let keyword = written.iter().flat_map(|call| &call.keywords).rfind(|(name, _)| name == key);
        let offset = keyword.map(|&(_, offset)| offset).or_else(|| written.first().map(|call| call.offset));
        let place = offset.map_or_else(|| node.place.clone(), |offset| node.place.file.at(offset));
        Setting { key: key.clone(), value: value.clone(), written: None, place }
    });
    settings.collect()
}
