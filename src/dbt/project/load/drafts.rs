//! The nodes of all packages, with their properties, before their Jinja has run.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use serde_json::{Map, Value as Json};

use super::properties::Patch;
use super::sources::SourceOverrides;
use super::{Loader, map_all, settings_for};
use crate::project::files::package::Holds;
use crate::project::files::{FoundFile, read};
use crate::project::{Body, Draft, Node, NodeId, NodeKind, Resource, Yaml, spelled};
use crate::template::{Excerpt, SourceFile, SourcePlace, blocks, references_in_code};
use crate::{Error, RelationName, Result};

/// Every node, disabled ones included, and every group.
pub(super) fn read_all(loaders: &[Loader], warnings: &mut Vec<Error>) -> Result<(Vec<Draft>, Vec<Json>)> {
    let files = loaders.iter().flat_map(|loader| loader.package.files.iter().map(move |(_, found)| (loader, found)));
    let documents = map_all(files.filter(|(_, found)| found.is_yaml()).collect(), |(loader, found)| {
        let yaml = Yaml::parse(&read(&loader.target.root, &found.path)?)?;
        yaml.entries("a properties file")?;
        Ok((loader, found, yaml))
    })?;
    let mut overrides = SourceOverrides::default();
    documents.iter().try_for_each(|(loader, _, yaml)| overrides.add(loader, yaml))?;
    let properties =
        map_all(documents.iter().collect(), |(loader, found, yaml)| loader.properties(found, yaml, &overrides))?;
    warnings.extend(overrides.unused());

    let patches: Vec<_> = properties.iter().flat_map(|file| &file.patches).collect();
    let mut drafts = Vec::new();
    for loader in loaders {
        let is_own = |patch: &&Patch| patch.version.is_some() && patch.package == loader.package.name;
        let versioned: Vec<_> = patches.iter().copied().filter(is_own).collect();
        drafts.extend(loader.nodes_of_files(&versioned)?);
        for (_, found, yaml) in documents.iter().filter(|(owner, ..)| owner.package.name == loader.package.name) {
            for entry in yaml.list("unit_tests")? {
                drafts.extend(loader.unit_tests(entry, &found.folders, &versioned)?);
            }
        }
    }
    apply_patches(&patches, &mut drafts, warnings)?;
    let mut groups = Vec::new();
    for file in properties {
        drafts.extend(file.drafts);
        groups.extend(file.groups);
    }
    Ok((drafts, groups))
}

impl Loader {
    /// A node with the config that `dbt_project.yml` gives it. The last of its `names` is its own.
    pub fn draft(&self, resource: Resource, dirs: &[String], names: &[&str], place: SourcePlace, body: Body) -> Draft {
        let (package, name) = (self.package.name.as_str(), names.last().copied().unwrap_or_default());
        let fqn = [package].into_iter().chain(dirs.iter().map(String::as_str)).chain(names.iter().copied());
        let defaults: &[_] = match resource {
            Resource::Model | Resource::Analysis => &[("materialized", "view")],
            Resource::Test => &[("materialized", "test"), ("severity", "error"), ("schema", "dbt_test__audit")],
            Resource::Seed | Resource::Snapshot => &[("materialized", resource.name())],
            _ => &[],
        };
        let defaults = defaults.iter().map(|&(key, value)| (key.to_owned(), Json::from(value)));
        let mut node = Node {
            id: NodeId(0),
            unique_id: [&[resource.name(), package], names].concat().join("."),
            name: name.to_owned(),
            fqn: fqn.map(str::to_owned).collect(),
            path: place.file.path.clone(),
            original_path: self.package.own_path(&place.file.path),
            version: None,
            latest_version: None,
            properties: Json::Null,
            unrendered_config: Map::new(),
            kind: NodeKind::Source,
            relation: RelationName::new(&self.target.database, &self.target.schema, name),
            parents: Vec::new(),
            children: Vec::new(),
            tags: Vec::new(),
            description: String::new(),
            columns: Vec::new(),
            fingerprint: String::new(),
            calls_is_incremental: false,
            config: defaults.chain([("enabled".to_owned(), Json::Bool(true))]).collect(),
            resource,
            body,
            place,
            properties_path: None,
            origins: Vec::new(),
            has_unread_config: false,
            links: Vec::new(),
            quoting: self.quoting,
        };
        node.configure(settings_for(&self.trees, &node));
        // The root project's configs are applied again last. Applying them here lets the node's own Jinja read them.
        node.configure(self.root_overrides(&node).into_iter().filter(|setting| !setting.adds_up()));
        let (references, calls, needs, shaped_by) = Default::default();
        Draft { node, enabled: true, references, calls, needs, shaped_by, problem: None }
    }

    fn nodes_of_files(&self, versioned: &[&Patch]) -> Result<Vec<Draft>> {
        let models = self.package.files_in(Holds::Nodes(Resource::Model));
        let stems: HashSet<_> = models.filter(|found| found.is("sql") || found.is("py")).map(FoundFile::stem).collect();
        let versions = versioned.iter().filter_map(|&patch| {
            Some((patch.version.as_ref()?.stems.iter().find(|&stem| stems.contains(stem))?.as_str(), patch))
        });
        let versions: HashMap<_, _> = versions.collect();
        let defined = map_all(self.package.files.iter().collect(), |(holds, found)| match holds {
            Holds::Nodes(resource) => self.nodes_of_file(*resource, found, &versions),
            _ => Ok(Vec::new()),
        })?;
        Ok(defined.into_iter().flatten().collect())
    }

    fn nodes_of_file(
        &self,
        resource: Resource,
        found: &FoundFile,
        versions: &HashMap<&str, &Patch>,
    ) -> Result<Vec<Draft>> {
        let stem = found.stem();
        let draft = |file: &Arc<SourceFile>, body| {
            let patch = versions.get(stem.as_str()).filter(|_| resource == Resource::Model);
            let Some((name, version)) = patch.and_then(|patch| Some((&patch.name, patch.version.as_ref()?))) else {
                let section = (resource == Resource::Analysis).then(|| "analysis".to_owned());
                let folders: Vec<_> = section.into_iter().chain(found.folders.iter().cloned()).collect();
                return self.draft(resource, &folders, &[&stem], file.whole(), body);
            };
            let tag = format!("v{}", spelled(&version.number));
            let mut draft = self.draft(resource, &found.folders, &[name, &tag], file.whole(), body);
            let node = &mut draft.node;
            node.name.clone_from(name);
            (node.version, node.latest_version) = (Some(version.number.clone()), Some(version.latest.clone()));
            node.relation.name = node.versioned_name().replace('.', "_");
            draft
        };
        let text = || read(&self.target.root, &found.path);
        Ok(match resource {
            Resource::Seed if found.is("csv") => vec![draft(&SourceFile::new(&found.path, ""), Body::Nothing)],
            Resource::Function if found.is("sql") || found.is("py") => vec![draft(&text()?, Body::Nothing)],
            Resource::Model | Resource::Test | Resource::Analysis if found.is("sql") => {
                let file = text()?;
                vec![draft(&file, Body::Sql(Excerpt::whole(&file)))]
            }
            Resource::Model if found.is("py") => {
                let file = text()?;
                let mut model = draft(&file, Body::Nothing);
                model.references = references_in_code(&file.text);
                let refusal = Error::query("incx does not run Python models").at(file.whole().location());
                model.refuse(refusal.with_hint(format!("rewrite it in SQL, or `--exclude {}`", model.node.name)));
                vec![model]
            }
            Resource::Snapshot if found.is("sql") => {
                let file = text()?;
                let folders = [&found.folders[..], &[found.stem()]].concat();
                let snapshots = blocks(&file, &["snapshot"])?.into_iter().map(|block| {
                    let place = file.at(block.definition.range.start);
                    self.draft(resource, &folders, &[block.name], place, Body::Sql(block.body))
                });
                snapshots.collect()
            }
            _ => Vec::new(),
        })
    }
}

/// A patch describes its own package's node of that name, or else another package's.
fn apply_patches(patches: &[&Patch], drafts: &mut [Draft], warnings: &mut Vec<Error>) -> Result<()> {
    // dbt lets a seed be described under `models:`.
    let family = |resource: Resource| if resource.is_refable() { Resource::Model } else { resource };
    let mut by_name = HashMap::<_, Vec<usize>>::new();
    for (index, Draft { node, .. }) in drafts.iter().enumerate() {
        let key = (family(node.resource), node.name.clone(), node.version.as_ref().map(spelled));
        by_name.entry(key).or_default().push(index);
    }
    let mut described = HashMap::new();
    for patch in patches {
        let (kind, name) = (patch.resource.name(), &patch.name);
        let fault = |message| Error::project(message).at(patch.place.location());
        let key =
            (family(patch.resource), name.clone(), patch.version.as_ref().map(|version| spelled(&version.number)));
        let mut indexes = by_name.get(&key).cloned().unwrap_or_default();
        let packages = || indexes.iter().map(|&index| drafts[index].node.package());
        let Some(package) = packages().min_by_key(|&package| package != patch.package).map(str::to_owned) else {
            let name = patch.version.as_ref().map_or(name, |version| &version.stems[0]);
            let warning = fault(format!("these properties describe {kind} `{name}`, which does not exist"));
            let others = by_name.keys().map(|(_, other, _)| other.as_str()).filter(|other| other != name);
            warnings.push(warning.with_suggestion(name, others).named("NoNodeForYamlKey"));
            continue;
        };
        indexes.retain(|&index| drafts[index].node.package() == package);
        if let Some(first) = described.insert(indexes[0], &patch.place.file.path) {
            let error = fault(format!("{kind} `{name}` is also described in {}", first.display()));
            return Err(error.with_hint("merge the two entries"));
        }
        indexes.into_iter().for_each(|index| patch.apply(&mut drafts[index]));
    }
    Ok(())
}
