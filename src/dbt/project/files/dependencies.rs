//! What installing packages needs to know of a project and of each package.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value as Json;

use super::package::read_project_file;
use super::project_file::{PROJECT_FILE, ProjectFile};
use super::yaml::Yaml;
use crate::project::{ProjectOptions, Target};
use crate::template::{Globals, Jinja};
use crate::{Error, Location, Result};

pub(crate) const LOCK_FILE: &str = "package-lock.yml";

/// A project, read only as far as its packages.
pub(crate) struct Dependencies {
    project_file: ProjectFile,
    /// Renders `packages.yml`, and so may read secrets.
    jinja: Arc<Jinja>,
}

/// An entry under `packages:`.
pub(crate) struct Listed {
    pub written: Json,
    /// The entry after Jinja, so it may hold secrets.
    pub rendered: Json,
    pub location: Option<Location>,
}

impl Dependencies {
    pub fn find(options: &ProjectOptions) -> Result<Self> {
        let project_file = ProjectFile::require(options)?;
        // Packages are often installed before there is a usable profile.
        let target = Target::read(&project_file, options).ok().map(|target| target.to_value());
        let jinja = Jinja::new(Globals { reads_secrets: true, target, ..project_file.globals() });
        Ok(Self { project_file, jinja })
    }

    pub fn is_project(folder: &Path) -> bool {
        folder.join(PROJECT_FILE).is_file()
    }

    pub fn root(&self) -> &Path {
        &self.project_file.root
    }

    pub fn name(&self) -> &str {
        &self.jinja.globals.project_name
    }

    pub fn packages_path(&self) -> Result<PathBuf> {
        Ok(self.root().join(self.project_file.packages_folder()?))
    }

    pub fn env_var(&self, name: &str) -> Result<Option<String>> {
        self.jinja.globals.env_var(name)
    }

    /// The name of the package in a folder. It is a plain word, so it is safe as the name of a folder.
    pub fn name_in(&self, folder: &Path) -> Result<String> {
        if !Self::is_project(folder) {
            return Err(Error::project(format!("it has no {PROJECT_FILE}")));
        }
        let name = read_project_file(folder, Path::new(""))?.name("the package", &self.project_file.jinja)?;
        if name.is_empty() || !name.chars().all(|c| c.is_alphanumeric() || c == '_') {
            return Err(Error::project(format!("its name `{name}` is not made of letters, digits and `_`")));
        }
        Ok(name)
    }

    /// The packages that the project in a folder lists.
    pub fn listed_in(&self, folder: &Path) -> Result<Vec<Listed>> {
        let Some(file) = file_in(self.root(), folder)? else { return Ok(Vec::new()) };
        let read = |entry: &Yaml| {
            entry.entries("a package")?;
            let (rendered, location) = (entry.rendered(&self.jinja, &[])?, Some(entry.place.location()));
            Ok(Listed { written: entry.written(), rendered, location })
        };
        file.list("packages")?.iter().map(read).collect()
    }

    /// The lock file, as it is written.
    pub fn lock(&self) -> Result<Option<Json>> {
        Ok(Yaml::read(self.root(), LOCK_FILE, true)?.as_ref().map(Yaml::written))
    }
}

/// The one of `packages.yml` and `dependencies.yml` that lists a project's packages.
pub(super) fn file_in(root: &Path, folder: &Path) -> Result<Option<Yaml>> {
    let mut listing = None;
    for name in ["packages.yml", "dependencies.yml"] {
        let Some(file) = Yaml::read(root, folder.join(name), true)? else { continue };
        file.entries(name)?;
        let Some(first) = file.list("packages")?.first() else { continue };
        if listing.is_some() {
            let error = first.error("packages.yml lists packages too");
            return Err(error.with_hint("list them all in one of the two files"));
        }
        listing = Some(file);
    }
    Ok(listing)
}
