//! The files that patterns match, and what their paths say of their rows.

use std::path::Path;

use futures::future::try_join_all;
use itertools::Itertools;
use percent_encoding::percent_decode_str;

use crate::{Error, Result};
use incx_storage::store::{Listed, Place};
use incx_storage::table::Lake;

const NULL_FOLDERS: [&str; 2] = ["__HIVE_DEFAULT_PARTITION__", "NULL"];

#[derive(Clone)]
pub struct Found {
    pub file: Listed,
    /// The file's path as the pattern spells it, so that the folders above a project add no columns.
    pub written: String,
}

impl Found {
    /// The files of each pattern in turn. A pattern that matches none is an error.
    pub async fn all(patterns: &[String], base_dir: &Path, lake: &Lake) -> Result<Vec<Self>> {
        let lists = try_join_all(patterns.iter().map(|pattern| lake.root().find(pattern, base_dir))).await?;
        // A shell may have expanded a glob over a table's folder.
        let named = lists.iter().filter_map(|files| files.iter().exactly_one().ok()).filter(|_| patterns.len() > 1);
        Place::refuse_table_files(&named.collect_vec()).await?;
        let mut found = Vec::new();
        for (pattern, files) in patterns.iter().zip(lists) {
            if files.is_empty() {
                let error = Error::query(format!("no file matches `{pattern}`"));
                let hint = format!("check the path; a relative one starts at `{}`", base_dir.display());
                return Err(if is_url(pattern) { error } else { error.with_hint(hint) });
            }
            let plain = pattern.split(['*', '?', '[', '{']).next().unwrap_or_default();
            let folder = &plain[..plain.rfind('/').map_or(0, |slash| slash + 1)];
            let resolved = std::path::absolute(base_dir.join(".").join(folder)).and_then(std::fs::canonicalize);
            let resolved = resolved.ok().filter(|_| !is_url(pattern)).map(|folder| format!("{}/", folder.display()));
            found.extend(files.into_iter().map(|file| {
                let path = file.place.to_string();
                let within = resolved.as_ref().and_then(|resolved| path.strip_prefix(resolved));
                Self { written: within.map(|rest| [folder, rest].concat()).unwrap_or(path), file }
            }));
        }
        Ok(found)
    }

    /// The names and values of the file's Hive folders, such as `day=2025-03-01`.
    pub fn partition(&self) -> impl Iterator<Item = (String, Option<String>)> {
        let decoded = |text: &str| percent_decode_str(text).decode_utf8().map_or_else(|_| text.into(), String::from);
        let folders = self.written.rsplit_once('/').map_or("", |(folders, _)| folders).split('/');
        let pairs = folders.filter_map(|folder| folder.split_once('=')).filter(|(name, _)| !name.is_empty());
        pairs.map(move |(name, value)| (decoded(name), (!NULL_FOLDERS.contains(&value)).then(|| decoded(value))))
    }
}

pub fn is_url(pattern: &str) -> bool {
    pattern.contains("://")
}
