//! Finds and reads a project's files: `dbt_project.yml`, the folders of its packages, and YAML. No node is made here.

pub(super) mod dependencies;
pub(super) mod package;
pub(super) mod project_file;
pub(super) mod workspace;
pub(super) mod yaml;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use globset::{GlobBuilder, GlobMatcher};
use walkdir::WalkDir;

use crate::template::SourceFile;
use crate::{Error, Result};

/// Reads a text file, if it exists. Its path in messages is relative to `root` where it is inside it.
pub(super) fn read_optional(root: &Path, path: &Path) -> Result<Option<SourceFile>> {
    let shown = path.strip_prefix(root).unwrap_or(path);
    let bytes = match std::fs::read(root.join(path)) {
        Ok(bytes) => bytes,
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(unreadable(shown, error)),
    };
    let text = std::str::from_utf8(&bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
        unreadable(shown, format!("line {line} is not UTF-8")).with_hint("save the file as UTF-8")
    })?;
    Ok(Some(SourceFile {
        path: shown.to_owned(),
        text: text.trim_start_matches('\u{feff}').into(),
        holds_secrets: false,
    }))
}

pub(super) fn read(root: &Path, path: &Path) -> Result<Arc<SourceFile>> {
    read_optional(root, path)?.map(Arc::new).ok_or_else(|| unreadable(path, "there is no such file"))
}

fn unreadable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::project(format!("cannot read {}: {cause}", path.display()))
}

/// A file in one of the project's folders.
#[derive(Debug)]
pub(super) struct FoundFile {
    /// Relative to the root project.
    pub path: PathBuf,
    /// The folders between the one that was searched and the file.
    pub folders: Vec<String>,
}

impl FoundFile {
    pub fn stem(&self) -> String {
        self.path.file_stem().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn is_yaml(&self) -> bool {
        self.is("yml") || self.is("yaml")
    }

    pub fn is(&self, extension: &str) -> bool {
        self.path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
    }
}

/// Lists files, leaving out hidden ones and those that `.dbtignore` names.
struct Finder<'a> {
    /// The package's folder, as an absolute path and from the root project.
    root: PathBuf,
    folder: &'a Path,
    /// Each pattern, and whether it ignores. The last that matches decides.
    rules: Vec<(GlobMatcher, bool)>,
}

impl<'a> Finder<'a> {
    pub fn new(root: &Path, folder: &'a Path) -> Result<Self> {
        let text = read_optional(root, &folder.join(".dbtignore"))?.map(|file| file.text).unwrap_or_default();
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
        let rules = lines.map(|line| {
            let pattern = line.trim_start_matches('!').trim_end_matches('/');
            let depth = if pattern.contains('/') { "" } else { "**/" };
            let glob =
                GlobBuilder::new(&[depth, pattern.trim_start_matches('/')].concat()).literal_separator(true).build();
            let glob = glob.map_err(|error| Error::project(format!("in .dbtignore: {error}")))?;
            Ok((glob.compile_matcher(), !line.starts_with('!')))
        });
        Ok(Self { root: root.join(folder), folder, rules: rules.collect::<Result<_>>()? })
    }

    fn ignores(&self, path: &Path) -> bool {
        let rule = self.rules.iter().rfind(|(glob, _)| path.ancestors().any(|part| glob.is_match(part)));
        rule.is_some_and(|&(_, ignores)| ignores)
    }

    /// The files under `folders`, in order of name. A folder need not exist.
    pub fn find(&self, folders: &[String]) -> Result<Vec<FoundFile>> {
        let mut found = Vec::new();
        for top in folders.iter().map(|folder| self.root.join(folder)).filter(|top| top.is_dir()) {
            let mut walk = WalkDir::new(&top).min_depth(1).follow_links(true).sort_by_file_name().into_iter();
            while let Some(entry) = walk.next() {
                let entry = match entry {
                    Ok(entry) => entry,
                    // An editor's lock file is a hidden link to nothing.
                    Err(error) if error.path().is_some_and(is_hidden) => continue,
                    Err(error) if error.loop_ancestor().is_some() => continue,
                    Err(error) => return Err(unreadable(&top, error)),
                };
                let path: PathBuf =
                    entry.path().strip_prefix(&self.root).unwrap_or(entry.path()).components().collect();
                match (entry.file_type().is_dir(), is_hidden(&path)) {
                    (true, true) => walk.skip_current_dir(),
                    (false, false) if !self.ignores(&path) => {
                        let below = entry.path().strip_prefix(&top).unwrap_or(&path).iter().take(entry.depth() - 1);
                        let folders = below.map(|folder| folder.to_string_lossy().into_owned()).collect();
                        found.push(FoundFile { path: self.folder.join(path), folders });
                    }
                    _ => {}
                }
            }
        }
        Ok(found)
    }
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(['.', '#', '~']))
}
