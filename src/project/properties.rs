//! Properties files: what YAML says about models and seeds, and the nodes that it defines.

use super::config::Setting;
use super::files::{Found, read};
use super::generic_test::Subject;
use super::load::Loader;
use super::node::{Body, Column, Draft, Node, Resource};
use super::yaml::Yaml;
use crate::template::{Excerpt, Place, Reference, SourceFile};
use crate::{Error, Result};

/// What one entry says about a node that another file defines.
#[derive(Debug)]
pub(super) struct Patch {
    pub resource: Resource,
    pub name: String,
    pub place: Place,
    /// The files of a model's versions.
    pub versions: Vec<String>,
    settings: Vec<Setting>,
    description: String,
    columns: Vec<Column>,
}

impl Patch {
    pub fn apply(&self, node: &mut Node) {
        node.configure(self.settings.iter().cloned());
        node.description.clone_from(&self.description);
        node.columns.clone_from(&self.columns);
        node.properties_path = Some(self.place.file.path.clone());
    }

    pub fn versions_refusal(&self) -> Error {
        Error::query(format!("incx does not support model `versions` yet, and `{}` has them", self.name))
            .at(self.place.location())
    }
}

/// The content of properties files.
#[derive(Debug, Default)]
pub(super) struct Properties {
    pub patches: Vec<Patch>,
    pub drafts: Vec<Draft>,
}

const PATCHED: [(&str, Resource); 5] = [
    ("models", Resource::Model),
    ("seeds", Resource::Seed),
    ("snapshots", Resource::Snapshot),
    ("data_tests", Resource::Test),
    ("tests", Resource::Test),
];

impl Loader {
    /// Reads one YAML file. Sections that build nothing, such as exposures and metrics, are left unread.
    pub(super) fn properties(&self, found: &Found) -> Result<Properties> {
        let yaml = Yaml::parse(&read(&self.target.root, &found.path)?)?;
        yaml.entries("a properties file")?;
        let mut properties = Properties::default();
        for (section, resource) in PATCHED {
            for entry in yaml.list(section)? {
                let patch = self.patch(resource, entry, &found.folders, &mut properties.drafts)?;
                if let Some(relation) = entry.get("relation").filter(|_| resource == Resource::Snapshot) {
                    let sql = format!("select * from {{{{ {} }}}}", relation.text().unwrap_or_default());
                    let body = Body::Sql(Excerpt::whole(&SourceFile::new(&found.path, &sql)));
                    let mut snapshot = self.draft(resource, &found.folders, &[&patch.name], entry.place.clone(), body);
                    patch.apply(&mut snapshot.node);
                    properties.drafts.push(snapshot);
                } else {
                    properties.patches.push(patch);
                }
            }
        }
        for source in yaml.list("sources")? {
            self.source(source, &found.folders, &mut properties.drafts)?;
        }
        for entry in yaml.list("unit_tests")? {
            properties.drafts.push(self.unit_test(entry, &found.folders)?);
        }
        Ok(properties)
    }

    fn patch(&self, resource: Resource, entry: &Yaml, folders: &[String], tests: &mut Vec<Draft>) -> Result<Patch> {
        let name = entry.name(&format!("this {}", resource.name()), &self.jinja)?;
        let versions = entry.list("versions")?.iter().map(|version| {
            let default = format!("{name}_v{}", version.string("v", &self.jinja)?.unwrap_or_default());
            Ok(version.string("defined_in", &self.jinja)?.unwrap_or(default))
        });
        let subject = Subject { reference: &Reference::model(&name), folders, column: None, tags: Vec::new() };
        Ok(Patch {
            resource,
            place: entry.place.clone(),
            versions: versions.collect::<Result<_>>()?,
            settings: Setting::of_entry(entry, &["meta"], &self.jinja)?,
            description: entry.string("description", &self.jinja)?.unwrap_or_default(),
            columns: self.columns_and_tests(entry, &subject, tests)?,
            name,
        })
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
            let is_quoted = column.get("quote").map(|quote| quote.render(&self.jinja)).transpose()?;
            let sql = match is_quoted {
                Some(quote) if quote.is_true() => format!("\"{}\"", name.replace('"', "\"\"")),
                _ => name.clone(),
            };
            let own_tags =
                Setting::of_entry(column, &["tags"], &self.jinja)?.into_iter().filter(|set| set.key == "tags");
            let tags = table.tags.iter().cloned().chain(own_tags).collect();
            tests.extend(self.generic_tests(column, &Subject { column: Some(sql), tags, ..*table })?);
            columns.push(Column { name, description: column.string("description", &self.jinja)?.unwrap_or_default() });
        }
        Ok(columns)
    }

    fn unit_test(&self, entry: &Yaml, folders: &[String]) -> Result<Draft> {
        let name = entry.name("this unit test", &self.jinja)?;
        let model =
            entry.string("model", &self.jinja)?.ok_or_else(|| entry.error("this unit test needs a `model:`"))?;
        let mut draft = self.draft(Resource::UnitTest, folders, &[&model, &name], entry.place.clone(), Body::Nothing);
        draft.node.configure(Setting::of_entry(entry, &[], &self.jinja)?);
        draft.references.push(Reference::model(&model));
        Ok(draft)
    }
}
