//! The macros of a project, of its packages and of incx. Each is parsed when it is first called.
//!
//! A built-in macro `x` is written only as `default__x` and its variants by dialect. Looking up `x` dispatches, so a
//! project can replace any of them as it would in dbt.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::parser::compile;
use super::syntax::{Routine, Statement};
use super::{Excerpt, SourceFile, SourcePlace, blocks, with_kind};
use crate::{Dialect, Error, ErrorKind, Result};

/// The package of the built-in macros.
pub(super) const DBT: &str = "dbt";

const BUILT_IN: [&str; 3] =
    [include_str!("builtins/tests.sql"), include_str!("builtins/portable.sql"), include_str!("builtins/project.sql")];

/// The materializations that dbt has in both dialects.
const MATERIALIZATIONS: [&str; 9] =
    ["table", "view", "incremental", "ephemeral", "materialized_view", "seed", "snapshot", "test", "unit"];

/// The macros that a project can call.
#[derive(Debug, Default)]
pub(crate) struct Macros {
    all: Vec<Macro>,
    /// Each package's macros, by name.
    packages: HashMap<String, HashMap<String, usize>>,
    root: String,
    search_orders: HashMap<String, Vec<String>>,
    /// What the names of the dialect's variants start with.
    prefix: String,
    /// The name and the package of each `materialization` block for the dialect.
    materializations: Vec<(String, String)>,
}

#[derive(Debug)]
struct Macro {
    name: String,
    package: String,
    definition: Excerpt,
    /// Where the macro is in its file, tags included.
    whole: Range<usize>,
    routine: OnceLock<Result<Arc<Routine>>>,
}

/// A macro as it is written.
pub(crate) struct Definition<'a> {
    pub name: &'a str,
    pub package: &'a str,
    pub path: &'a Path,
    pub text: &'a str,
}

impl Definition<'_> {
    /// dbt's id for the macro.
    pub fn unique_id(&self) -> String {
        format!("macro.{}.{}", self.package, self.name)
    }
}

/// The macro that a name means.
#[derive(Clone, Copy, Debug)]
pub(super) struct Resolved {
    pub index: usize,
    /// The built-in macro that dispatch chose this one over, whose parameters callers know.
    pub replaces: Option<usize>,
}

impl Macros {
    /// The built-in macros and those in each package's files. The root project is the first package. `dispatch` holds
    /// each `macro_namespace` with its `search_order`.
    pub fn new(
        packages: &[(String, Vec<Arc<SourceFile>>)],
        dispatch: &[(String, Vec<String>)],
        dialect: Dialect,
    ) -> Result<Self> {
        let mut macros = Self {
            root: packages.first().map(|(name, _)| name.clone()).unwrap_or_default(),
            search_orders: dispatch.iter().cloned().collect(),
            prefix: dialect.to_string(),
            ..Self::default()
        };
        let built_in = (DBT.to_owned(), BUILT_IN.map(|text| SourceFile::new("", text)).to_vec());
        for (package, files) in [&built_in].into_iter().chain(packages) {
            let mut names = macros.packages.remove(package).unwrap_or_default();
            files.iter().try_for_each(|file| macros.add(package, file, &mut names))?;
            macros.packages.insert(package.clone(), names);
        }
        Ok(macros)
    }

    fn add(&mut self, package: &str, file: &Arc<SourceFile>, names: &mut HashMap<String, usize>) -> Result<()> {
        for block in blocks(file, &["macro", "test", "materialization"])? {
            let name = match block.keyword {
                "macro" => block.name.to_owned(),
                "test" => format!("test_{}", block.name),
                _ => {
                    let is_for = |adapter: &str| block.arguments.contains(adapter);
                    if !is_for("adapter") || is_for("default") || is_for(&self.prefix) {
                        self.materializations.push((block.name.to_owned(), package.to_owned()));
                    }
                    continue;
                }
            };
            if let Some(first) = names.insert(name.clone(), self.all.len()) {
                let first = self.all[first].definition.file.path.display();
                return Err(Error::project(format!("macro `{name}` is also defined in {first}"))
                    .at(file.at(block.definition.range.start).location())
                    .with_hint("rename or remove one of them"));
            }
            self.all.push(Macro {
                name,
                package: package.to_owned(),
                definition: block.definition,
                whole: block.whole,
                routine: OnceLock::new(),
            });
        }
        Ok(())
    }

    /// The macro that a node of `package` gets in place of dbt's `name`, by that name or by dispatch, and its place.
    pub fn replacement(&self, package: &str, name: &str) -> Option<(&str, SourcePlace)> {
        let Resolved { index, .. } = self.own(package, name).or_else(|| self.dispatch(name, Some(DBT), DBT))?;
        let Macro { name, definition, .. } = &self.all[index];
        (!self.is_built_in(index)).then(|| (name.as_str(), definition.file.at(definition.range.start)))
    }

    /// Whether a `materialization` block of this name applies to the project. As in dbt, an installed package replaces
    /// one that is built in only if the project lets it.
    pub fn defines_materialization(&self, name: &str, lets_packages: bool) -> bool {
        let may_define = |package: &str| lets_packages || package == self.root || !MATERIALIZATIONS.contains(&name);
        self.materializations.iter().any(|(defined, package)| defined == name && may_define(package))
    }

    /// The macros of the project and its packages.
    pub fn all(&self) -> impl Iterator<Item = Definition<'_>> {
        (0..self.all.len()).filter(|&index| !self.is_built_in(index)).map(|index| self.get(index))
    }

    /// One of the macros that [`Observed`](super::Observed) lists.
    pub fn get(&self, index: usize) -> Definition<'_> {
        let Macro { name, package, definition, whole, .. } = &self.all[index];
        Definition { name, package, path: &definition.file.path, text: &definition.file.text[whole.clone()] }
    }

    /// The names that a node of `package` can call macros by.
    pub fn names(&self, package: &str) -> Vec<String> {
        let names = self.all.iter().flat_map(|found| {
            let name = found.name.strip_prefix("default__").filter(|_| found.package == DBT).unwrap_or(&found.name);
            let is_in_reach = [package, &self.root, DBT].contains(&&*found.package);
            is_in_reach.then(|| name.to_owned()).into_iter().chain([format!("{}.{name}", found.package)])
        });
        names.collect()
    }

    /// Whether `name` or `package.name`, in a node of `package`, means a macro, and if so whether that is the project's or
    /// a package's.
    pub fn is_own(&self, package: &str, name: &str) -> Option<bool> {
        let found = match name.split_once('.') {
            Some((package, name)) => self.member(package, name),
            None => self.own(package, name).or_else(|| self.member(DBT, name)),
        };
        found.map(|found| !self.is_built_in(found.index))
    }

    pub(super) fn is_built_in(&self, index: usize) -> bool {
        self.all[index].definition.file.path.as_os_str().is_empty()
    }

    pub fn has_package(&self, name: &str) -> bool {
        self.packages.contains_key(name)
    }

    fn exactly(&self, package: &str, name: &str) -> Option<Resolved> {
        Some(Resolved { index: *self.packages.get(package)?.get(name)?, replaces: None })
    }

    /// A macro of `package` or of the root project.
    pub(super) fn own(&self, package: &str, name: &str) -> Option<Resolved> {
        self.exactly(package, name).or_else(|| self.exactly(&self.root, name))
    }

    /// What `package.name` means.
    pub(super) fn member(&self, package: &str, name: &str) -> Option<Resolved> {
        self.exactly(package, name).or_else(|| {
            let default = (package == DBT).then(|| self.exactly(DBT, &format!("default__{name}")))??;
            let Resolved { index, .. } = self.dispatch(name, Some(DBT), DBT)?;
            Some(Resolved { index, replaces: (index != default.index).then_some(default.index) })
        })
    }

    /// dbt's search: package by package, for the dialect's variant and then for the default.
    pub(super) fn dispatch(&self, name: &str, namespace: Option<&str>, package: &str) -> Option<Resolved> {
        let variants = [format!("{}__{name}", self.prefix), format!("default__{name}")];
        let within = |package: &str| variants.iter().find_map(|variant| self.exactly(package, variant));
        match (namespace, namespace.and_then(|namespace| self.search_orders.get(namespace))) {
            (_, Some(order)) => order.iter().find_map(|package| within(package)),
            (Some(namespace), _) if self.has_package(namespace) => within(&self.root).or_else(|| within(namespace)),
            _ => variants.iter().find_map(|variant| self.own(package, variant).or_else(|| self.exactly(DBT, variant))),
        }
    }

    pub(super) fn routine(&self, index: usize) -> Result<&Routine> {
        let Macro { definition, routine, .. } = &self.all[index];
        let compiled = routine.get_or_init(|| match compile(definition, "{% macro ", "endmacro %}") {
            Ok(mut statements) => match statements.pop() {
                Some(Statement::Macro(routine)) => Ok(routine),
                _ => {
                    Err(Error::query("this macro ends early").at(definition.file.at(definition.range.start).location()))
                }
            },
            // Only the nodes that call it are affected.
            Err(error) => Err(with_kind(&error, ErrorKind::Query)),
        });
        compiled.as_deref().map_err(Error::clone)
    }
}
