//! Properties files: what YAML says about the nodes of other files, and the nodes that it defines itself.

use std::path::PathBuf;

use serde_json::Value as Json;

use super::Loader;
use super::declared::DECLARED;
use super::generic_test::Subject;
use super::sources::SourceOverrides;
use super::versions::ModelVersion;
use crate::project::files::FoundFile;
use crate::project::{Body, Column, Draft, Resource, Setting, Yaml, items, spelled};
use crate::template::{Excerpt, Reference, SourceFile, SourcePlace, quoted};
use crate::{Error, Result};

/// What one entry says about a node that another file defines.
#[derive(Debug)]
pub(super) struct Patch {
    pub resource: Resource,
    pub package: String,
    pub name: String,
    pub version: Option<ModelVersion>,
    pub place: SourcePlace,
    path: PathBuf,
    settings: Vec<Setting>,
    columns: Vec<Column>,
    properties: Json,
}

impl Patch {
    pub fn apply(&self, draft: &mut Draft) {
        let node = &mut draft.node;
        node.configure(self.settings.iter().cloned());
        node.description =
            self.properties.get("description").filter(|text| !text.is_null()).map(spelled).unwrap_or_default();
        node.columns.clone_from(&self.columns);
        node.properties.clone_from(&self.properties);
        node.properties_path = Some(self.path.clone());
        let holders = items(&self.properties["columns"]).chain([&self.properties]);
        let constraints = holders.flat_map(|holder| items(&holder["constraints"]));
        draft.calls.extend(constraints.filter_map(|foreign_key| Some(foreign_key["to"].as_str()?.to_owned())));
    }
}

/// The content of a properties file.
#[derive(Debug, Default)]
pub(super) struct Properties {
    pub patches: Vec<Patch>,
    pub drafts: Vec<Draft>,
    pub groups: Vec<Json>,
}

const PATCHED: [(&str, Resource); 7] = [
    ("models", Resource::Model),
    ("seeds", Resource::Seed),
    ("snapshots", Resource::Snapshot),
    ("analyses", Resource::Analysis),
    ("functions", Resource::Function),
    ("data_tests", Resource::Test),
    ("tests", Resource::Test),
];

/// The keys whose Jinja is for a node to render, or for dbt's semantic layer.
const DEFERRED: [&str; 10] = [
    "tests",
    "data_tests",
    "pre-hook",
    "pre_hook",
    "post-hook",
    "post_hook",
    "sql_header",
    "loaded_at_query",
    "filter",
    "to",
];

impl Loader {
    /// Reads one YAML file, but for its unit tests, which depend on other files.
    pub(super) fn properties(&self, found: &FoundFile, yaml: &Yaml, overrides: &SourceOverrides) -> Result<Properties> {
        let (mut properties, folders) = (Properties::default(), &found.folders[..]);
        for (section, resource) in PATCHED {
            for entry in yaml.list(section)? {
                self.described(resource, entry, found, &mut properties)?;
            }
        }
        for source in yaml.list("sources")? {
            if let Some(source) = overrides.apply(self, source)? {
                self.source_with_properties(&source, folders, &mut properties.drafts)?;
            }
        }
        for resource in DECLARED {
            for entry in yaml.list(resource.section())? {
                properties.drafts.push(self.declared(resource, entry, folders)?);
            }
        }
        for entry in yaml.list("groups")? {
            entry.name("this group", &self.jinja)?;
            let mut group = self.properties_of(entry)?;
            group["package_name"] = self.package.name.as_str().into();
            group["original_file_path"] = self.package.own_path(&found.path).to_string_lossy().into();
            properties.groups.push(group);
        }
        Ok(properties)
    }

    /// An entry, as [`Node::properties`](crate::project::Node::properties) has it.
    pub(super) fn properties_of(&self, entry: &Yaml) -> Result<Json> {
        entry.rendered(&self.jinja, &DEFERRED)
    }

    fn described(
        &self,
        resource: Resource,
        entry: &Yaml,
        found: &FoundFile,
        properties: &mut Properties,
    ) -> Result<()> {
        let name = entry.name(&format!("this {}", resource.name()), &self.jinja)?;
        let versions = if resource == Resource::Model { self.versions(&name, entry)? } else { Vec::new() };
        let mut patch = |entry: &Yaml, version: Option<ModelVersion>, replaced_columns: Option<&Yaml>| {
            let number = version.as_ref().map(|version| spelled(&version.number));
            let reference = Reference::Ref { package: None, name: name.clone(), version: number };
            let subject = Subject { reference: &reference, folders: &found.folders, column: None, tags: Vec::new() };
            if let Some(replaced) = replaced_columns {
                self.columns_and_tests(replaced, &subject, &mut properties.drafts)?;
            }
            Ok::<_, Error>(Patch {
                resource,
                package: self.package.name.clone(),
                name: name.clone(),
                version,
                place: entry.place.clone(),
                path: self.package.own_path(&found.path),
                settings: Setting::of_entry(entry, "meta access group", &self.jinja)?,
                columns: self.columns_and_tests(entry, &subject, &mut properties.drafts)?,
                properties: self.properties_of(entry)?,
            })
        };
        if !versions.is_empty() {
            for (version, entries) in versions {
                properties.patches.push(patch(&entries.own, Some(version), Some(&entries.replaced_columns))?);
            }
            return Ok(());
        }
        let patch = patch(entry, None, None)?;
        match entry.get("relation").filter(|_| resource == Resource::Snapshot) {
            None => properties.patches.push(patch),
            Some(relation) => {
                let sql = format!("select * from {{{{ {} }}}}", relation.text().unwrap_or_default());
                let body = Body::Sql(Excerpt::whole(&SourceFile::new(&found.path, &sql)));
                let mut snapshot = self.draft(resource, &found.folders, &[&name], entry.place.clone(), body);
                patch.apply(&mut snapshot);
                properties.drafts.push(snapshot);
            }
        }
        Ok(())
    }

    /// A table's properties are its own entry, with its source's under `source`.
    fn source_with_properties(&self, source: &Yaml, folders: &[String], drafts: &mut Vec<Draft>) -> Result<()> {
        let before = drafts.len();
        self.source(source, folders, drafts)?;
        let shared = self.properties_of(&source.retaining(|key| key != "tables"))?;
        let tables = drafts[before..].iter_mut().filter(|draft| draft.node.resource == Resource::Source);
        for (Draft { node, .. }, entry) in tables.zip(source.list("tables")?) {
            node.properties = self.properties_of(entry)?;
            node.properties["source"] = shared.clone();
        }
        Ok(())
    }

    /// The columns of a model's or a source table's entry. Its tests, and theirs, are added to `tests`.
    pub(super) fn columns_and_tests(
        &self,
        entry: &Yaml,
        table: &Subject,
        tests: &mut Vec<Draft>,
    ) -> Result<Vec<Column>> {
        tests.extend(self.generic_tests(entry, table)?);
        let mut columns = Vec::new();
        for column in entry.list("columns")? {
            let name = column.name("this column", &self.jinja)?;
            let quote = column.get("quote").map(|quote| quote.render(&self.jinja)).transpose()?;
            let sql = if quote.is_some_and(|quote| quote.is_true()) { quoted(&name) } else { name.clone() };
            let own_tags = Setting::of_entry(column, "tags", &self.jinja)?.into_iter().filter(|set| set.key == "tags");
            let tags = table.tags.iter().cloned().chain(own_tags).collect();
            tests.extend(self.generic_tests(column, &Subject { column: Some(sql), tags, ..*table })?);
            columns.push(Column { name, description: column.string("description", &self.jinja)?.unwrap_or_default() });
        }
        Ok(columns)
    }
}
