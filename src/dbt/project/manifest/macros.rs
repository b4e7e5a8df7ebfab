//! Which macros a text calls, told from its words. A call in a branch that is never taken counts too.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use serde_json::{Value as Json, json};

use super::properties;
use crate::project::config::{as_list, hook_sql};
use crate::project::files::project_file::PROJECT_FILE;
use crate::project::{Body, HookTime, Node, Project};
use crate::template::Definition;

/// The macros of a project and its packages, which it names by their index.
pub(in crate::project) struct MacroGraph<'a> {
    pub macros: Vec<Definition<'a>>,
    /// The macros by name, and also by the name that `adapter.dispatch()` finds them under.
    by_name: HashMap<&'a str, Vec<usize>>,
    packages: BTreeSet<&'a str>,
}

impl<'a> MacroGraph<'a> {
    pub fn of(project: &'a Project) -> Self {
        let mut macros: Vec<_> = project.jinja.globals.macros.all().collect();
        macros.sort_by_key(|definition| (definition.package, definition.name));
        let (mut by_name, own_prefix) = (HashMap::<_, Vec<_>>::new(), format!("{}__", project.target.dialect));
        for (index, definition) in macros.iter().enumerate() {
            let dispatched = definition.name.strip_prefix("default__").or(definition.name.strip_prefix(&own_prefix));
            for name in [definition.name].into_iter().chain(dispatched) {
                by_name.entry(name).or_default().push(index);
            }
        }
        Self { packages: macros.iter().map(|definition| definition.package).collect(), macros, by_name }
    }

    pub fn ids(&self, indexes: BTreeSet<usize>) -> Vec<String> {
        indexes.into_iter().map(|index| self.macros[index].unique_id()).collect()
    }

    /// The macros that a node's SQL, hooks or generic test call themselves.
    pub fn called_by(&self, node: &Node) -> BTreeSet<usize> {
        let mut called = match &node.body {
            Body::Sql(sql) => self.called_in(sql.text()),
            Body::Generic(test) => self.named(test.package.as_deref(), &format!("test_{}", test.name)).collect(),
            _ => BTreeSet::new(),
        };
        for (_, hooks) in node.config.iter().filter(|(key, _)| key.ends_with("hook")) {
            called.extend(as_list(hooks).iter().filter_map(hook_sql).flat_map(|text| self.called_in(text)));
        }
        called
    }

    pub fn called_in(&self, text: &str) -> BTreeSet<usize> {
        let mut called = BTreeSet::new();
        for (open, _) in text.match_indices('(').filter(|_| !self.macros.is_empty()) {
            let (before, name) = last_word(text[..open].trim_end());
            if name == "dispatch" {
                // An override may be in any package.
                let argument = text[open..].split(['\'', '"']).nth(1).unwrap_or_default();
                called.extend(self.named(None, argument).filter(|&index| self.macros[index].name != argument));
            } else if self.by_name.contains_key(name) && is_in_jinja(before) {
                let package = before.strip_suffix('.').map(|before| last_word(before).1);
                called.extend(self.named(package, name));
            }
        }
        called
    }

    fn named(&self, package: Option<&str>, name: &str) -> impl Iterator<Item = usize> {
        let package = package.and_then(|package| self.packages.get(package).copied());
        let found = self.by_name.get(name).map_or(&[][..], Vec::as_slice).iter().copied();
        found.filter(move |&index| package.is_none_or(|package| package == self.macros[index].package))
    }

    /// The macros that a macro calls, which the name in its own heading is not one of.
    pub fn called_by_macro(&self, index: usize) -> BTreeSet<usize> {
        let text = self.macros[index].text;
        let mut called = self.called_in(text.split_once("%}").map_or(text, |(_, body)| body));
        called.remove(&index);
        called
    }

    pub(super) fn entries(&self, root: &Path) -> Json {
        let mut folders = HashMap::new();
        let entries = self.macros.iter().enumerate().map(|(index, definition)| {
            let is_package = |folder: &&Path| root.join(folder).join(PROJECT_FILE).is_file();
            let folder =
                folders.entry(definition.package).or_insert_with(|| definition.path.ancestors().find(is_package));
            let file = folder.and_then(|folder| definition.path.strip_prefix(folder).ok()).unwrap_or(definition.path);
            let mut entry = properties::identity("macro", definition.package, definition.name, &file.to_string_lossy());
            entry["macro_sql"] = definition.text.into();
            entry["depends_on"] = json!({ "macros": self.ids(self.called_by_macro(index)) });
            (entry["description"], entry["arguments"]) = (json!(""), json!([]));
            (definition.unique_id(), entry)
        });
        entries.collect()
    }
}

/// A text, split before the name that ends it.
fn last_word(text: &str) -> (&str, &str) {
    text.split_at(text.trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '_').len())
}

/// Whether a text ends within a tag or an expression. SQL has functions with the names of macros.
fn is_in_jinja(text: &str) -> bool {
    let last = |marks: [&[u8]; 2]| text.as_bytes().windows(2).rposition(|pair| marks.contains(&pair));
    let opened = last([b"{{", b"{%"]);
    // A nested map or a quoted tag also has `}}`, so the end counts only if it closes every brace.
    opened.is_some_and(|at| {
        let mut depths = text[at..].bytes().scan(0_i64, |depth, byte| {
            *depth += i64::from(byte == b'{') - i64::from(byte == b'}');
            Some(*depth)
        });
        depths.all(|depth| depth > 0)
    })
}

impl Project {
    /// Whether any Jinja of the project's has this word.
    #[doc(hidden)]
    pub fn mentions(&self, word: &str) -> bool {
        let bodies =
            self.nodes.iter().filter_map(|node| if let Body::Sql(sql) = &node.body { Some(sql.text()) } else { None });
        let hooks =
            [HookTime::Start, HookTime::End].into_iter().flat_map(|time| self.hooks(time)).map(|hook| &*hook.sql);
        let mut texts = self.jinja.globals.macros.all().map(|definition| definition.text).chain(bodies).chain(hooks);
        let mut node_hooks = self.nodes.iter().flat_map(|node| &node.config).filter(|(key, _)| key.ends_with("hook"));
        texts.any(|text| text.contains(word)) || node_hooks.any(|(_, hooks)| hooks.to_string().contains(word))
    }
}
