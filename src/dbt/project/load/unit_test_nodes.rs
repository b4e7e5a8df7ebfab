//! Unit tests as nodes: one for each version of the model that is tested, with the files of their fixtures read.

use serde_json::Value as Json;

use super::Loader;
use super::properties::Patch;
use super::versions::is_included;
use crate::project::files::package::Holds;
use crate::project::files::read;
use crate::project::{Body, Draft, Resource, Setting, Yaml, spelled};
use crate::template::{Reference, SourcePlace};
use crate::{Error, Result};

impl Loader {
    /// The nodes of one unit test. `versioned` holds the patches of the package's models that have versions.
    pub(crate) fn unit_tests(&self, entry: &Yaml, folders: &[String], versioned: &[&Patch]) -> Result<Vec<Draft>> {
        let name = entry.name("this unit test", &self.jinja)?;
        let model =
            entry.string("model", &self.jinja)?.ok_or_else(|| entry.error("this unit test needs a `model:`"))?;
        let mut properties = self.properties_of(entry)?;
        let fixtures = self.read_fixtures(&mut properties, &entry.place);
        let all = versioned.iter().filter(|patch| patch.name == model).filter_map(|patch| patch.version.as_ref());
        let tested = all.filter(|version| is_included(&properties["versions"], &spelled(&version.number)));
        let mut versions: Vec<_> = tested.map(|version| Some(&version.number)).collect();
        if versions.is_empty() {
            if let Some(filter) = entry.get("versions") {
                return Err(filter.error(format!("model `{model}` has no version that unit test `{name}` applies to")));
            }
            versions.push(None);
        }
        let draft = |version: Option<&Json>| {
            let mut draft =
                self.draft(Resource::UnitTest, folders, &[&model, &name], entry.place.clone(), Body::Nothing);
            let node = &mut draft.node;
            node.version = version.cloned();
            node.unique_id = format!("unit_test.{}.{model}.{}", self.package.name, node.versioned_name());
            node.configure(Setting::of_entry(entry, "", &self.jinja)?);
            node.description = properties["description"].as_str().unwrap_or_default().to_owned();
            node.properties = properties.clone();
            let package = Some(self.package.name.clone());
            draft.references.push(Reference::Ref { package, name: model.clone(), version: version.map(spelled) });
            draft.problem = fixtures.clone().err();
            Ok(draft)
        };
        versions.into_iter().map(draft).collect()
    }

    /// Puts the text of each `fixture` in the `rows` beside it.
    fn read_fixtures(&self, test: &mut Json, place: &SourcePlace) -> Result<()> {
        let parts = test.as_object_mut().into_iter().flatten().filter(|(key, _)| *key == "given" || *key == "expect");
        let tables = parts.flat_map(|(_, part)| match part {
            Json::Array(tables) => tables.as_mut_slice(),
            table => std::slice::from_mut(table),
        });
        for table in tables {
            let Some(name) = table["fixture"].as_str() else { continue };
            let formats = table["format"].as_str().map_or(vec!["csv", "sql"], |format| vec![format]);
            let files = || self.package.files_in(Holds::Fixtures);
            let found = formats.iter().find_map(|&format| {
                Some((files().find(|found| found.is(format) && found.stem() == name)?, format.to_owned()))
            });
            let (found, format) = found.ok_or_else(|| {
                let stems: Vec<_> = files().map(|found| found.stem()).filter(|stem| stem != name).collect();
                Error::query(format!("there is no fixture `{name}`"))
                    .at(place.location())
                    .with_hint(format!("put it in tests/fixtures/{name}.{}", formats[0]))
                    .with_suggestion(name, stems.iter().map(String::as_str))
            })?;
            table["rows"] = read(&self.target.root, &found.path)?.text.as_ref().into();
            table["format"] = format.into();
        }
        Ok(())
    }
}
