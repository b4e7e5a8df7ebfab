//! Packages from git. Nothing is checked out: the files come from `git archive`, and are unpacked like any archive's.

use std::fs;
use std::io::{self, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use super::{archive, disk};
use crate::{Error, Result};

/// A bare repository to fetch into.
pub(super) struct Repository<'a> {
    folder: &'a Path,
    /// What a relative URL starts from.
    base: &'a Path,
}

impl<'a> Repository<'a> {
    pub fn create(folder: &'a Path, base: &'a Path) -> Result<Self> {
        let repository = Self { folder, base };
        repository.run(&["init", "--quiet", "--bare", "--template="])?;
        // dbt installs a checkout, which has the files that a repository keeps out of its archives.
        let info = folder.join("info");
        fs::create_dir_all(&info)
            .and_then(|()| fs::write(info.join("attributes"), "* -export-ignore -export-subst\n"))
            .map_err(disk("set up a git repository"))?;
        Ok(repository)
    }

    /// Fetches a branch, a tag or a commit, and gives the commit's id.
    pub fn fetch(&self, url: &str, revision: &str) -> Result<String> {
        let commit =
            |name: &str| self.run(&["rev-parse", "--verify", "--end-of-options", &format!("{name}^{{commit}}")]);
        if self.run(&["fetch", "--quiet", "--depth=1", "--", url, revision]).is_ok() {
            return commit("FETCH_HEAD");
        }
        // A server need not give out one commit, and none knows a shortened id.
        self.run(&["fetch", "--quiet", "--tags", "--", url, "refs/heads/*:refs/heads/*"])
            .map_err(|error| Error::storage(error.message().replace(url, "its URL")))?;
        commit(revision).map_err(|_| {
            Error::project(format!("it has no branch, tag or commit `{revision}`"))
                .with_hint("correct `revision`; if package-lock.yml names this commit, run `incx deps --upgrade`")
        })
    }

    /// Unpacks a commit's files, or those in one of its folders.
    pub fn unpack(&self, commit: &str, subdirectory: Option<&str>, into: &Path) -> Result<Vec<Error>> {
        let subdirectory = subdirectory.unwrap_or_default();
        let tree = format!("{commit}:{subdirectory}");
        if !self.run(&["cat-file", "-t", &tree]).is_ok_and(|kind| kind == "tree") {
            return Err(Error::project(format!("it has no folder `{subdirectory}`")));
        }
        let mut command = self.command(&["archive", "--format=tar", &tree]);
        let mut git = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().map_err(cannot_start)?;
        let unpacked = git.stdout.take().map(|packed| archive::unpack(BufReader::new(packed), into));
        let status = git.wait().map_err(cannot_start)?;
        unpacked.transpose()?.filter(|_| status.success()).ok_or_else(|| Error::storage("`git archive` failed"))
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("git");
        command.arg("--git-dir").arg(self.folder).args(["-c", "protocol.ext.allow=never"]).args(arguments);
        // A git hook that runs incx has these set for the project's own repository.
        for name in ["GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"] {
            command.env_remove(name);
        }
        command.current_dir(self.base).stdin(Stdio::null());
        command
    }

    fn run(&self, arguments: &[&str]) -> Result<String> {
        let output = self.command(arguments).output().map_err(cannot_start)?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned());
        }
        let said = String::from_utf8_lossy(&output.stderr);
        Err(Error::storage(format!("git failed: {}", said.split("\n\n").next().unwrap_or_default().trim())))
    }
}

fn cannot_start(error: io::Error) -> Error {
    Error::project(format!("cannot run git: {error}")).with_hint("install git, and put it on the PATH")
}
