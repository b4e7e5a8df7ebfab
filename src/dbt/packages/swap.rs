//! Puts the chosen packages in place of the installed ones, all or none. What is not a package is left alone.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::disk;
use super::resolve::Chosen;
use crate::project::Dependencies;
use crate::{Error, Result};

const PREFIX: &str = ".incx-deps-";

/// A scratch folder. For an install it is inside the packages' folder, so that moving them there is a rename.
pub(super) struct Staging {
    scratch: TempDir,
    packages: PathBuf,
}

impl Staging {
    pub fn new(project: &Dependencies, lock_only: bool) -> Result<Self> {
        let folder = if lock_only { std::env::temp_dir() } else { project.packages_path()? };
        let cannot_write = || disk(format!("write in {}", folder.display()));
        let packages = fs::create_dir_all(&folder).and_then(|()| folder.canonicalize()).map_err(cannot_write())?;
        if !lock_only && project.root().canonicalize().is_ok_and(|root| root.starts_with(&packages)) {
            return Err(Error::project("`packages-install-path` is the project's own folder, or holds it")
                .with_hint("name a folder that is only for packages, since `incx deps` replaces those in it"));
        }
        let scratch = tempfile::Builder::new().prefix(PREFIX).tempdir_in(&packages).map_err(cannot_write())?;
        Ok(Self { scratch, packages })
    }

    /// A new, empty folder.
    pub fn scratch(&self) -> Result<PathBuf> {
        let folder = self.scratch.path().join(uuid::Uuid::new_v4().to_string());
        fs::create_dir(&folder).map_err(disk("make a scratch folder"))?;
        Ok(folder)
    }

    pub fn install(&self, chosen: &[Chosen]) -> Result<()> {
        let cannot_install = || disk(format!("install in {}", self.packages.display()));
        let (old, links) = (self.scratch()?, self.scratch()?);
        let mut moves = Vec::new();
        for entry in fs::read_dir(&self.packages).map_err(cannot_install())? {
            let entry = entry.map_err(cannot_install())?;
            let (path, name) = (entry.path(), entry.file_name());
            let is_leftover = name.to_string_lossy().starts_with(PREFIX) && path != self.scratch.path();
            let is_in_the_way = chosen.iter().any(|chosen| name == *chosen.package.name);
            if is_leftover || is_in_the_way || Dependencies::is_project(&path) || !path.exists() {
                moves.push((path, old.join(name)));
            }
        }
        for package in chosen {
            let mut from = package.folder.clone();
            if package.is_local() {
                if from.starts_with(&self.packages) {
                    let error = Error::project("it is in the folder whose packages `incx deps` replaces");
                    return Err(package.requirement.blame(error.with_hint("keep it somewhere else")));
                }
                from = links.join(&package.package.name);
                std::os::unix::fs::symlink(&package.folder, &from).map_err(cannot_install())?;
            }
            moves.push((from, self.packages.join(&package.package.name)));
        }
        move_all(&moves).map_err(cannot_install())
    }
}

/// Makes all the moves, or takes back those that it has made.
fn move_all(moves: &[(impl AsRef<Path>, impl AsRef<Path>)]) -> io::Result<()> {
    for (done, (from, to)) in moves.iter().enumerate() {
        if let Err(error) = fs::rename(from, to) {
            return moves[..done].iter().rev().try_for_each(|(from, to)| fs::rename(to, from)).and(Err(error));
        }
    }
    Ok(())
}
