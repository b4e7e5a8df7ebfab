//! The root project and its installed packages, and the files of each.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;

use super::dependencies::{self, Dependencies, LOCK_FILE};
use super::project_file::{PROJECT_FILE, ProjectFile};
use super::yaml::Yaml;
use super::{Finder, FoundFile, read};
use crate::Result;
use crate::project::Resource;
use crate::template::{Jinja, has_jinja};

/// A folder with a `dbt_project.yml`.
pub(crate) struct Package {
    pub name: String,
    /// The package's folder, relative to the root project. The root project's own is empty.
    pub folder: PathBuf,
    pub yaml: Yaml,
    /// The package's files, with the kind of folder that each is in.
    pub files: Vec<(Holds, FoundFile)>,
}

/// What the SQL and CSV files of a folder are. Any folder can hold properties and docs blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Holds {
    Nodes(Resource),
    Macros,
    Fixtures,
    Nothing,
}

/// The keys that name folders, newest spelling first, and their defaults.
const FOLDERS: [(&[&str], &[&str], Holds); 8] = [
    (&["macro-paths"], &["macros"], Holds::Macros),
    (&["model-paths", "source-paths"], &["models"], Holds::Nodes(Resource::Model)),
    (&["seed-paths", "data-paths"], &["seeds"], Holds::Nodes(Resource::Seed)),
    (&["snapshot-paths"], &["snapshots"], Holds::Nodes(Resource::Snapshot)),
    (&["test-paths"], &["tests"], Holds::Nodes(Resource::Test)),
    (&["analysis-paths"], &["analyses"], Holds::Nodes(Resource::Analysis)),
    (&["function-paths"], &["functions"], Holds::Nodes(Resource::Function)),
    (&["docs-paths"], &[], Holds::Nothing),
];

impl Package {
    /// The root project, and then the installed packages in order of name.
    pub fn all(project_file: &ProjectFile, jinja: &Arc<Jinja>) -> Result<Vec<Self>> {
        let (root, home) = (&project_file.root, project_file.packages_folder()?);
        let mut packages = vec![Self::new(root, PathBuf::new(), project_file.yaml.clone(), jinja)?];
        let entries = root.join(&home).read_dir().into_iter().flatten().flatten();
        let entries = entries.filter(|entry| Dependencies::is_project(&entry.path()));
        for folder in entries.map(|entry| home.join(entry.file_name())).sorted() {
            let package = Self::new(root, folder.clone(), read_project_file(root, &folder)?, jinja)?;
            if let Some(first) = packages.iter().find(|first| first.name == package.name) {
                let other = first.folder.join(PROJECT_FILE);
                let message = format!("package `{}` has the same name as the one in {}", package.name, other.display());
                return Err(package.yaml.error(message).with_hint("remove one of them, or run `incx deps`"));
            }
            packages.push(package);
        }
        packages[1..].sort_by(|a, b| a.name.cmp(&b.name));
        check_installed(root, &home, &packages[1..])?;
        Ok(packages)
    }

    fn new(root: &Path, folder: PathBuf, yaml: Yaml, jinja: &Arc<Jinja>) -> Result<Self> {
        let finder = Finder::new(root, &folder)?;
        let mut files = Vec::new();
        for (keys, default, holds) in FOLDERS {
            let written = keys.iter().find(|key| yaml.get(key).is_some()).map(|key| yaml.strings(key, jinja));
            let folders = written.transpose()?.unwrap_or_else(|| default.iter().map(|&name| name.to_owned()).collect());
            files.extend(finder.find(&folders)?.into_iter().map(|found| {
                match (holds, found.folders.first().map(String::as_str)) {
                    (Holds::Nodes(Resource::Test), Some("generic")) => (Holds::Macros, found),
                    (Holds::Nodes(Resource::Test), Some("fixtures")) => (Holds::Fixtures, found),
                    _ => (holds, found),
                }
            }));
        }
        // Folders can overlap, as when seeds are kept among the models.
        let mut seen = HashSet::new();
        files.retain(|(_, found)| !(found.is("md") || found.is_yaml()) || seen.insert(found.path.clone()));
        Ok(Self { name: yaml.name("the project", jinja)?, folder, yaml, files })
    }

    /// The files in one kind of folder.
    pub fn files_in(&self, wanted: Holds) -> impl Iterator<Item = &FoundFile> {
        self.files.iter().filter(move |(holds, _)| *holds == wanted).map(|(_, found)| found)
    }

    /// A path from the root project, as a path from the package.
    pub fn own_path(&self, path: &Path) -> PathBuf {
        path.strip_prefix(&self.folder).unwrap_or(path).to_owned()
    }
}

pub(super) fn read_project_file(root: &Path, folder: &Path) -> Result<Yaml> {
    let yaml = Yaml::parse(&read(root, &folder.join(PROJECT_FILE))?)?;
    yaml.entries(PROJECT_FILE)?;
    Ok(yaml)
}

/// Fails if fewer packages are installed than are listed, as dbt does, or if one whose name is known is not there.
fn check_installed(root: &Path, home: &Path, installed: &[Package]) -> Result<()> {
    let Some(file) = dependencies::file_in(root, Path::new(""))? else { return Ok(()) };
    let text = |entry: &Yaml, key: &str| entry.get(key)?.text().filter(|text| !has_jinja(text));
    let listed = file.list("packages")?.iter().unique_by(|entry| {
        ["package", "git", "subdirectory", "tarball", "local", "private"].map(|key| entry.get(key).and_then(Yaml::text))
    });
    let listed = listed.collect_vec();
    let lock = Yaml::read(root, LOCK_FILE, true).ok().flatten();
    let name_of = |entry: &Yaml| {
        if let Some(folder) = text(entry, "local") {
            return text(&read_project_file(root, Path::new(&folder)).ok()?, "name");
        }
        // Without a lock file, the packages were put there by hand, under any name.
        let (on_hub, locked) = (text(entry, "package")?, lock.as_ref()?.list("packages").ok()?);
        match locked.iter().find(|locked| text(locked, "package").as_ref() == Some(&on_hub)) {
            Some(locked) => text(locked, "name"),
            None => on_hub.rsplit('/').next().map(str::to_owned),
        }
    };
    let is_missing = |name: &String| installed.iter().all(|package| package.name != *name);
    let named = listed.iter().find_map(|&entry| Some((entry, name_of(entry).filter(is_missing)?)));
    let error = match (named, listed.last()) {
        (Some((entry, name)), _) => entry.error(format!("package `{name}` is not installed in {}", home.display())),
        (None, Some(last)) if listed.len() > installed.len() => last.error(format!(
            "a package is not installed: the project lists {}, and {} has {}",
            listed.len(),
            home.display(),
            installed.len()
        )),
        _ => return Ok(()),
    };
    Err(error.with_hint("run `incx deps`"))
}
