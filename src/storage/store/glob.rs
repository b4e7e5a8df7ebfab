//! The files that a source's pattern names, without those that tools leave beside them.

use std::fs;
use std::path::Path;

use globset::{GlobBuilder, GlobMatcher};
use object_store::{ObjectMeta, ObjectStoreExt};
use walkdir::{DirEntry, WalkDir};

use super::backend::Request;
use super::listing::{identity, with_slashes};
use super::table_folders::Suspects;
use super::{Listed, Place, bucket, odd_keys};
use crate::{Error, Result};

const WILDCARDS: [char; 4] = ['*', '?', '[', '{'];

/// The markers, logs and uncommitted attempts of Spark, Hive and their kin. Not every name that starts with `_` is
/// one: loaders give tables such names as `_airbyte_raw_users`.
const JOB_NAMES: [&str; 14] = [
    "_temporary",
    "_tmp",
    "_staging",
    "_task_tmp",
    "_impala_insert_staging",
    "_SUCCESS",
    "_started",
    "_committed",
    "_metadata",
    "_common_metadata",
    "_spark_metadata",
    "_delta_log",
    "_symlink_format_manifest",
    "__MACOSX",
];
/// How the names of editors' copies, and of files that are still arriving, end.
const DRAFT_ENDINGS: [&str; 10] =
    ["~", "#", ".bak", ".orig", ".swp", ".tmp", ".crc", ".crdownload", "._COPYING_", "_$folder$"];

/// Whether a file or a folder of this name holds no rows of a source. A Hive folder may have any name.
fn is_leftover(name: &str) -> bool {
    let is_jobs =
        |job: &&str| name.strip_prefix(job).is_some_and(|rest| rest.is_empty() || rest.starts_with(['_', '.', '-']));
    let is_draft = || DRAFT_ENDINGS.iter().any(|ending| name.ends_with(ending));
    name.starts_with('.')
        || name.starts_with("~$")
        || (!name.contains('=') && (JOB_NAMES.iter().any(is_jobs) || is_draft()))
}

/// A pattern, split at the last folder that has no wildcard.
struct Glob {
    folder: Vec<String>,
    rest: String,
    matcher: GlobMatcher,
    depth: usize,
    /// The parts of the pattern that ask for leftovers, such as `.*.csv`.
    asked_for: Vec<GlobMatcher>,
    /// Whether a folder that matches stands for its files, as Spark's `sales.parquet` does.
    takes_folders: bool,
}

impl Glob {
    fn new(mut parts: Vec<String>) -> Result<Self> {
        let plain = parts.iter().take_while(|part| !part.contains(WILDCARDS)).count();
        let wild = parts.split_off(plain.min(parts.len().saturating_sub(1)));
        let rest = wild.join("/");
        let compiled =
            |pattern: &str| GlobBuilder::new(pattern).literal_separator(true).build().map(|it| it.compile_matcher());
        let matcher = compiled(&rest).map_err(|error| Error::query(error.to_string()))?;
        let depth = if rest.contains("**") { usize::MAX } else { wild.len() };
        let asked_for = wild.iter().filter(|part| is_leftover(part)).filter_map(|part| compiled(part).ok()).collect();
        let takes_folders = wild.last().is_some_and(|name| name.contains('.') && !name.ends_with('*'));
        Ok(Self { folder: parts, rest, matcher, depth, asked_for, takes_folders })
    }

    /// Every file in or below the folder that this pattern, which has no wildcard, names.
    fn of_folder(&self) -> Result<Self> {
        let folder = self.folder.iter().chain([&self.rest]).filter(|name| !name.is_empty()).cloned();
        Self::new(folder.chain(["**".to_owned()]).collect())
    }

    fn is_plain(&self) -> bool {
        !self.rest.contains(WILDCARDS)
    }

    fn skips(&self, name: &str) -> bool {
        is_leftover(name) && !self.asked_for.iter().any(|part| part.is_match(name))
    }

    /// Whether a path from the folder matches, or is within a folder that does.
    fn covers(&self, path: &str) -> bool {
        let mut folders = path.match_indices('/').map(|(end, _)| &path[..end]);
        self.matcher.is_match(path) || (self.takes_folders && folders.any(|folder| self.matcher.is_match(folder)))
    }
}

impl Place {
    /// The files that match a path, a URL or a glob, in name order, reached with this lake's settings.
    /// A relative pattern starts at `base_dir`, and a folder stands for its files.
    pub async fn find(&self, pattern: &str, base_dir: &Path) -> Result<Vec<Listed>> {
        let (folder, files, suspects) = match bucket::split_url(pattern)? {
            Some((bucket, key)) => {
                self.find_objects(&bucket, Glob::new(key.split('/').map(str::to_owned).collect())?).await?
            }
            None => {
                let glob =
                    Glob::new(Path::new(pattern).iter().map(|part| part.to_string_lossy().into_owned()).collect())?;
                let (lake, base_dir) = (self.clone(), base_dir.to_owned());
                tokio::task::spawn_blocking(move || lake.find_files(&base_dir, glob)).await??
            }
        };
        if let Some(suspects) = suspects {
            suspects.refuse_tables(&folder, &files).await?;
        }
        Ok(files)
    }

    async fn find_objects(&self, bucket: &str, mut glob: Glob) -> Result<Matches> {
        let folder_of = |glob: &Glob| Self::in_bucket(&self.store.shared, bucket, &glob.folder.join("/"), None);
        if glob.is_plain() {
            let folder = folder_of(&glob)?;
            // The reply to a HEAD gives no cause, so after a failure the listing must tell.
            if !glob.rest.is_empty()
                && let Ok(object) =
                    folder.store.call(Request::Read, folder.store.files.head(&folder.below(&glob.rest)?.path)).await
            {
                return Ok((folder.clone(), vec![folder.pinned(object)], None));
            }
            glob = glob.of_folder()?;
        }
        let (folder, mut suspects, mut objects) = (folder_of(&glob)?, Suspects::default(), None);
        if glob.depth == 1 {
            let children = folder.children().await?;
            let mut names = children.common_prefixes.iter().filter_map(|path| path.filename());
            names.clone().for_each(|name| suspects.see(name));
            objects = (!(glob.takes_folders && names.any(|name| glob.covers(name)))).then_some(children.objects);
        }
        let mut objects = match objects {
            Some(objects) => objects,
            None => folder.objects().await?,
        };
        // An empty object is a folder's marker, or at least has no rows.
        objects.retain(|object| {
            let Some(path) = folder.path_to(object) else { return false };
            suspects.see(&path);
            object.size > 0 && glob.covers(&path) && !path.split('/').any(|name| glob.skips(name))
        });
        if let Some(key) = objects.iter().find_map(|object| odd_keys::original(&object.location)) {
            return Err(Error::storage(format!(
                "`{bucket}/{key}` cannot be read: a part of its key is empty, `.` or `..`, or has a control character"
            ))
            .with_hint("rename it, or use a pattern that leaves it out"));
        }
        objects.sort_by(|a, b| a.location.parts().cmp(b.location.parts()));
        let files = objects.into_iter().map(|object| folder.pinned(object)).collect();
        Ok((folder, files, Some(suspects)))
    }

    fn pinned(&self, ObjectMeta { location, size, e_tag, last_modified, .. }: ObjectMeta) -> Listed {
        let version = e_tag.as_ref().map_or_else(|| last_modified.to_rfc3339(), |e_tag| e_tag.replace('"', ""));
        let place = Self { e_tag: e_tag.map(Into::into), ..self.at(location) };
        Listed { place, size, identity: format!("{size}-{version}") }
    }

    fn local_file(&self, relative: &str, file: &fs::Metadata) -> Result<Listed> {
        Ok(Listed { place: self.below(relative)?, size: file.len(), identity: identity(file) })
    }

    fn find_files(&self, base_dir: &Path, mut glob: Glob) -> Result<Matches> {
        let path_of = |glob: &Glob| glob.folder.iter().fold(base_dir.to_owned(), |folder, name| folder.join(name));
        if glob.is_plain() {
            let path = path_of(&glob);
            // A shell may have expanded a glob to thousands of names, and each must not cost a walk of their folder.
            if let Ok(file) = fs::metadata(path.join(&glob.rest))
                && file.is_file()
            {
                let folder = Self::local(&self.store.shared, &path)?;
                return Ok((folder.clone(), vec![folder.local_file(&glob.rest, &file)?], None));
            }
            glob = glob.of_folder()?;
        }
        let (path, mut suspects, mut files) = (path_of(&glob), Suspects::default(), Vec::new());
        if !path.is_dir() {
            return Ok((self.clone(), files, None));
        }
        let folder = Self::local(&self.store.shared, &path)?;
        let relative = |entry: &DirEntry| with_slashes(entry.path().strip_prefix(&path).unwrap_or(entry.path()));
        let mut walk = WalkDir::new(&path).min_depth(1).follow_links(true).into_iter();
        while let Some(entry) = walk.next() {
            let is_skipped = |path: &Path| glob.skips(&path.file_name().unwrap_or_default().to_string_lossy());
            let entry = match entry {
                // An editor's lock is a link to nothing.
                Err(error) if error.path().is_some_and(is_skipped) => continue,
                entry => entry.map_err(|error| folder.failed("list", &error))?,
            };
            let relative = relative(&entry);
            if entry.file_type().is_dir() {
                suspects.see(&relative);
                let may_hold = entry.depth() < glob.depth || (glob.takes_folders && glob.covers(&relative));
                if is_skipped(entry.path()) || !may_hold {
                    walk.skip_current_dir();
                }
            } else if entry.file_type().is_file() && !is_skipped(entry.path()) && glob.covers(&relative) {
                let metadata = entry.metadata().map_err(|error| folder.failed("list", &error))?;
                files.push(folder.local_file(&relative, &metadata)?);
            }
        }
        files.sort_unstable_by(|a, b| a.place.path.cmp(&b.place.path));
        Ok((folder, files, Some(suspects)))
    }
}

/// The folder that was searched, the files, and what may be tables in it, unless one file was named.
type Matches = (Place, Vec<Listed>, Option<Suspects>);
