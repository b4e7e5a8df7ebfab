//! A project's folders, known from `dbt_project.yml` alone, and `clean`.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::project_file::{PROJECT_FILE, ProjectFile};
use crate::project::ProjectOptions;
use crate::{Error, Result};

/// The folder that every table has, whichever lake it is in.
const TABLE_METADATA: &str = "_incx";

/// The files and folders that `clean` must never remove, besides those that the project's `...-paths` name.
const SOURCES: [&str; 9] =
    [".git", PROJECT_FILE, "profiles.yml", "models", "macros", "seeds", "snapshots", "tests", "analyses"];

/// Where a project is, and where it writes. It needs no profile, no packages and no valid model.
#[derive(Clone, Debug)]
pub struct Workspace {
    /// The project's folder.
    pub root: PathBuf,
    /// The folder for compiled SQL and artifacts.
    pub target_path: PathBuf,
    clean_targets: Vec<PathBuf>,
    sources: Vec<PathBuf>,
}

/// A folder or a file that `clean` found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cleaned {
    /// The path, relative to the project.
    pub path: PathBuf,
    /// Whether the path holds a lake or is in one, so that part of it or all of it stays.
    pub holds_lake: bool,
}

impl Workspace {
    /// Reads the project that `options` name, or else the one around the current folder.
    pub fn find(options: &ProjectOptions) -> Result<Self> {
        let project_file = ProjectFile::require(options)?;
        let (root, jinja) =
            (project_file.root.canonicalize().unwrap_or_else(|_| project_file.root.clone()), &project_file.jinja);
        let target_path = root.join(project_file.target_path(options, jinja)?);
        let folders = |key: &str| -> Result<Vec<_>> {
            Ok(project_file.yaml.strings(key, jinja)?.iter().map(|folder| root.join(folder)).collect())
        };
        let (mut clean_targets, mut sources) =
            (vec![target_path.clone()], SOURCES.map(|name| root.join(name)).to_vec());
        for (key, _) in project_file.yaml.entries(PROJECT_FILE)? {
            match key.as_str() {
                "clean-targets" => clean_targets = folders(&key)?,
                key if key.ends_with("-paths") && key != "asset-paths" => sources.extend(folders(key)?),
                _ => {}
            }
        }
        Ok(Self { root, target_path, clean_targets, sources })
    }

    /// Removes the project's `clean-targets`, but not `lake` and no table of any other lake.
    ///
    /// Nothing is removed if one of them is outside the project or holds its source files. Links are not followed.
    pub fn clean(&self, lake: &Path) -> Result<Vec<Cleaned>> {
        let targets: Vec<_> = self.clean_targets.iter().filter_map(|target| resolved(target)).collect();
        for target in &targets {
            let refusal = |why: &str| {
                Error::project(format!("will not remove {}, which {why}", target.display()))
                    .with_hint("correct `clean-targets` in dbt_project.yml")
            };
            if !target.starts_with(&self.root) {
                return Err(refusal("is outside the project"));
            }
            if self.sources.iter().filter_map(|source| resolved(source)).any(|source| source.starts_with(target)) {
                return Err(refusal("holds the project's own files"));
            }
        }
        // The lake may be named through a link, which must stay too.
        let named = std::path::absolute(lake).ok();
        let links =
            named.iter().flat_map(|lake| lake.ancestors()).filter(|part| part.is_symlink()).filter_map(resolved);
        let kept: Vec<_> = links.chain(lake.canonicalize().ok()).collect();
        let clean = |target: PathBuf| {
            let mut above = target.ancestors().skip(1).take_while(|folder| *folder != self.root);
            let is_in_lake = above.any(|folder| is_kept(folder, &kept));
            let failed = |error| Error::storage(format!("cannot remove {}: {error}", target.display()));
            let holds_lake = is_in_lake || !remove(&target, &kept).map_err(failed)?;
            Ok(Cleaned { path: target.strip_prefix(&self.root).unwrap_or(&target).to_owned(), holds_lake })
        };
        targets.into_iter().filter(|target| target.symlink_metadata().is_ok()).map(clean).collect()
    }
}

/// The real path of what exists at `path`, which may itself be a link.
fn resolved(path: &Path) -> Option<PathBuf> {
    let path: PathBuf = path.components().collect();
    match path.parent().zip(path.file_name()).filter(|_| path.is_symlink()) {
        Some((folder, name)) => Some(folder.canonicalize().ok()?.join(name)),
        None => path.canonicalize().ok(),
    }
}

fn is_kept(path: &Path, kept: &[PathBuf]) -> bool {
    kept.iter().any(|lake| lake == path) || path.ends_with(TABLE_METADATA) || path.join(TABLE_METADATA).is_dir()
}

/// Removes all but lakes and tables, and says whether that was everything.
fn remove(path: &Path, kept: &[PathBuf]) -> io::Result<bool> {
    if is_kept(path, kept) {
        return Ok(false);
    }
    if !path.symlink_metadata()?.is_dir() {
        return fs::remove_file(path).map(|()| true);
    }
    let mut is_empty = true;
    for entry in fs::read_dir(path)? {
        is_empty &= remove(&entry?.path(), kept)?;
    }
    if is_empty {
        fs::remove_dir(path)?;
    }
    Ok(is_empty)
}
