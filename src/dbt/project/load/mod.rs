//! Turns a project's files into its graph of nodes.
//!
//! `drafts` makes a node of each file and YAML entry, `parse` runs its Jinja to learn its references and config, and
//! `graph` links and orders the nodes. Each other file reads one kind of YAML entry.

pub(super) mod access;
mod declared;
mod drafts;
pub(super) mod generic_test;
mod graph;
mod parse;
mod properties;
mod sources;
mod unit_test_nodes;
pub(super) mod versions;

use std::collections::HashMap;
use std::sync::Arc;

use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_128;

use self::access::AccessRules;
use super::config::{ConfigTree, project_hooks, validate};
use super::files::package::{Holds, Package};
use super::files::project_file::ProjectFile;
use super::files::{FoundFile, read};
use super::names::Names;
use super::node::{Quoting, RESOURCES};
use super::select::NamedSelector;
use super::{Body, Draft, HookTime, Node, Project, ProjectOptions, Resource, Setting, Target, Yaml};
use crate::template::{Globals, Jinja, Macros, SourceFile, blocks};
use crate::{Error, Result};

/// Fewer files or nodes than this are not worth waking other threads for.
const PARALLEL_FROM: usize = 64;

type Trees = Arc<Vec<(Resource, ConfigTree)>>;

/// What every stage of loading one package reads.
struct Loader {
    pub target: Target,
    pub package: Package,
    /// The Jinja engine for the package's YAML, which sees the package's vars and docs.
    pub jinja: Arc<Jinja>,
    /// The configs in the package's `dbt_project.yml`, and in the root project's.
    trees: Trees,
    root_trees: Trees,
    /// The root project's `quoting`.
    quoting: Quoting,
}

impl Project {
    /// Reads, parses and links a project and its installed packages.
    pub fn load(options: &ProjectOptions) -> Result<Self> {
        let project_file = ProjectFile::require(options)?;
        let target = Target::read(&project_file, options)?;
        let plain = Jinja::new(Globals { target: Some(target.to_value()), ..project_file.globals() });
        let packages = Package::all(&project_file, &plain)?;
        let hooks = [project_hooks(&packages, HookTime::Start)?, project_hooks(&packages, HookTime::End)?];
        let jinja = Jinja::new(globals(&project_file, &target, &plain, &packages)?);
        let loaders = Loader::all(&project_file, &target, &jinja, packages)?;
        let root = &loaders[0];

        let mut warnings = Vec::new();
        let (mut drafts, groups) = drafts::read_all(&loaders, &mut warnings)?;
        map_all(drafts.iter_mut().collect(), |draft| root.parse(draft))?;
        root.warn_of_unused_configs(&drafts, &mut warnings);
        let own_first = jinja.globals.flags["require_ref_searches_node_package_before_root"] == true;
        let mut names = Names::new(&drafts, &root.package.name, own_first)?;
        let is_restricted =
            |package: &&Package| package.yaml.get("restrict-access").is_some_and(|is| is.written() == true);
        let restricted = loaders.iter().map(|loader| &loader.package).filter(is_restricted);
        let access =
            AccessRules { groups: &groups, restricted: restricted.map(|package| package.name.as_str()).collect() };
        let (linked, disabled) = graph::link(drafts, &mut names, &access, &mut warnings)?;

        Ok(Self {
            target_path: project_file.root.join(project_file.target_path(options, &jinja)?),
            selectors: NamedSelector::read_all(&project_file.root, &jinja)?,
            nodes: root.finish(linked)?,
            target,
            jinja,
            disabled,
            names,
            groups,
            hooks,
            warnings,
        })
    }
}

/// Maps `items` in order, on all cores when there are many. The error is that of the first item to have one.
fn map_all<T: Send, U: Send>(items: Vec<T>, each: impl Fn(T) -> Result<U> + Send + Sync) -> Result<Vec<U>> {
    if items.len() < PARALLEL_FROM {
        return items.into_iter().map(each).collect();
    }
    items.into_par_iter().map(each).collect::<Vec<_>>().into_iter().collect()
}

/// What `plain` knows, with the macros, docs and vars of all packages.
fn globals(project_file: &ProjectFile, target: &Target, plain: &Arc<Jinja>, packages: &[Package]) -> Result<Globals> {
    let read_all = |files: Vec<&FoundFile>| map_all(files, |found| read(&target.root, &found.path));
    let mut globals = Globals::clone(&plain.globals);
    globals.flags =
        project_file.yaml.get("flags").map(|flags| flags.rendered(plain, &[])).transpose()?.unwrap_or_default();
    let mut macros = Vec::new();
    for package in packages {
        let macro_files = package.files_in(Holds::Macros).filter(|found| found.is("sql"));
        macros.push((package.name.clone(), read_all(macro_files.collect())?));
        let is_root = package.name == globals.project_name;
        let prefix = if is_root { String::new() } else { format!("{}.", package.name) };
        let pages = package.files.iter().map(|(_, found)| found).filter(|found| found.is("md"));
        add_docs(&read_all(pages.collect())?, &prefix, &mut globals.docs)?;
        if !is_root {
            let vars = project_file.vars.seen_by(&package.name, package.yaml.get("vars"))?;
            globals.package_vars.insert(package.name.clone(), vars);
        }
    }
    Ok(Globals { macros: Arc::new(Macros::new(&macros, &project_file.dispatch()?, target.dialect)?), ..globals })
}

fn add_docs(files: &[Arc<SourceFile>], prefix: &str, docs: &mut HashMap<String, String>) -> Result<()> {
    for file in files {
        for block in blocks(file, &["docs"])? {
            if docs.insert([prefix, block.name].concat(), block.body.text().trim().to_owned()).is_some() {
                let error = Error::project(format!("there are two docs blocks named `{}`", block.name));
                return Err(error.at(file.at(block.definition.range.start).location()));
            }
        }
    }
    Ok(())
}

impl Loader {
    /// A loader for each package. The root project's is first.
    fn all(file: &ProjectFile, target: &Target, jinja: &Arc<Jinja>, packages: Vec<Package>) -> Result<Vec<Self>> {
        let vars = file.vars.outside_project_file(&jinja.globals.project_name)?;
        let as_in_dbt = Jinja::new(Globals { vars, target: jinja.globals.target.clone(), ..file.globals() });
        let (mut loaders, quoting) = (Vec::<Self>::new(), quoting(&file.yaml, Quoting::default(), jinja)?);
        for package in packages {
            let jinja = if loaders.is_empty() { jinja.clone() } else { jinja.for_package(&package.name) };
            // In dbt, a `dbt_project.yml` does not see its own vars: there a default wins, and no default is an error.
            let setting = |key: &str, yaml: &Yaml| {
                Setting::read(key, yaml, &as_in_dbt).or_else(|_| Setting::read(key, yaml, &jinja))
            };
            let sections = RESOURCES.iter().map(|&(resource, _, section)| (resource, section));
            let trees = [(Resource::Test, "tests")].into_iter().chain(sections).map(|(resource, section)| {
                let section = package.yaml.get(section).or(package.yaml.get(&section.replace('_', "-")));
                Ok((resource, ConfigTree::read(section, &setting)?))
            });
            let trees: Trees = Arc::new(trees.collect::<Result<_>>()?);
            let root_trees = loaders.first().map_or(&trees, |root| &root.trees).clone();
            loaders.push(Self { target: target.clone(), package, jinja, trees, root_trees, quoting });
        }
        Ok(loaders)
    }

    /// What the root project's `dbt_project.yml` sets for a node of another package. It beats all else.
    fn root_overrides(&self, node: &Node) -> Vec<Setting> {
        let is_own = node.package() == self.jinja.globals.project_name;
        if is_own { Vec::new() } else { settings_for(&self.root_trees, node) }
    }

    fn warn_of_unused_configs(&self, drafts: &[Draft], warnings: &mut Vec<Error>) {
        for (resource, tree) in self.trees.iter() {
            let nodes = drafts.iter().map(|draft| &draft.node).filter(|node| node.resource == *resource);
            let fqns: Vec<_> = nodes.map(|node| &node.fqn[..]).collect();
            if !fqns.is_empty() {
                tree.warn_of_unused(&fqns, warnings);
            }
        }
    }

    /// Validates linked nodes.
    fn finish(&self, drafts: Vec<Draft>) -> Result<Vec<Node>> {
        let (nodes, notes): (Vec<_>, Vec<_>) =
            drafts.into_iter().map(|draft| (draft.node, (draft.problem, draft.shaped_by))).unzip();
        let sql_configs = map_all(nodes.iter().collect(), |node| Ok(self.sql_configs(node, &nodes)))?;
        map_all(itertools::izip!(nodes, notes, sql_configs).collect(), |(mut node, (problem, shaped_by), settings)| {
            node.configure(settings);
            node.config.sort_keys();
            let text = if let Body::Sql(sql) = &node.body { sql.text() } else { &node.unique_id };
            let config = serde_json::to_string(&node.config).unwrap_or_default();
            node.fingerprint = format!("{:032x}", xxh3_128([&config, text, &shaped_by].concat().as_bytes()));
            node.kind = validate::kind(&node, problem, &self.target, &self.jinja.globals);
            Ok(node)
        })
    }
}

/// The `quoting` of a project, a source or a table, over that which it inherits.
fn quoting(entry: &Yaml, mut quoting: Quoting, jinja: &Arc<Jinja>) -> Result<Quoting> {
    let Some(written) = entry.get("quoting") else { return Ok(quoting) };
    for (part, key) in quoting.iter_mut().zip(["database", "schema", "identifier"]) {
        if let Some(text) = written.string(key, jinja)? {
            let wrong = |_| written.error(format!("`{key}` under `quoting` must be true or false"));
            *part = Some(text.to_lowercase().parse().map_err(wrong)?);
        }
    }
    Ok(quoting)
}

fn settings_for(trees: &Trees, node: &Node) -> Vec<Setting> {
    trees.iter().filter(|(of, _)| *of == node.resource).flat_map(|(_, tree)| tree.settings_for(&node.fqn)).collect()
}
