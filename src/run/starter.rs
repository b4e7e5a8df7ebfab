//! A small working project, for `incx init`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::{Error, Result};

macro_rules! starter_files {
    ($($path:literal),*) => {
        [$(($path, include_str!(concat!("../../data/starter/", $path)))),*]
    };
}

/// The name that the files have for the project.
const PLACEHOLDER: &str = "my_project";

const FILES: [(&str, &str); 7] = starter_files![
    "dbt_project.yml",
    "profiles.yml",
    "raw/orders_1.csv",
    "models/schema.yml",
    "models/stg_orders.sql",
    "models/orders.sql",
    "models/daily_revenue.sql"
];

const IGNORED: &str = "lake/\ntarget/\ndbt_packages/\n";

/// Writes a project with a source, an incremental model and tests into `folder`, and gives its files.
///
/// Nothing is written if one of them exists. A `.gitignore` that is there stays as it is.
pub fn create(folder: &Path, name: &str) -> Result<Vec<PathBuf>> {
    let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_word || !name.starts_with(|c: char| c.is_ascii_alphabetic()) || name == "dbt" {
        return Err(Error::project(format!("`{name}` cannot be a project's name"))
            .with_hint("use letters, digits and underscores, and start with a letter; `dbt` is taken"));
    }
    let exists = |path: &Path| path.symlink_metadata().is_ok();
    let mut files: Vec<_> =
        FILES.iter().map(|(path, text)| (folder.join(path), text.replace(PLACEHOLDER, name))).collect();
    if let Some((path, _)) = files.iter().find(|(path, _)| exists(path)) {
        return Err(Error::project(format!("{} exists, so nothing was written", path.display()))
            .with_hint("`incx init NAME` makes a project in a new folder"));
    }
    files.extend(Some((folder.join(".gitignore"), IGNORED.to_owned())).filter(|(path, _)| !exists(path)));
    let write = |path: &Path, text: &str| -> io::Result<()> {
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        File::create_new(path)?.write_all(text.as_bytes())
    };
    for (path, text) in &files {
        write(path, text).map_err(|error| Error::storage(format!("cannot write {}: {error}", path.display())))?;
    }
    Ok(files.into_iter().map(|(path, _)| path).collect())
}
