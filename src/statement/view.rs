//! A view's definition: its query, and all that gives the query's names their meaning.

use std::path::{Component, PathBuf};

use crate::engine::{Scope, Session};
use crate::{Error, Result};
use incx_storage::format::{Definition, Query, View};

/// The view of a query that the session has resolved.
pub fn view_definition(session: &Session, query: Query) -> Result<Definition> {
    let Scope { dialect, namespace, base_dir, .. } = session.scope.clone();
    let base_dir = std::path::absolute(base_dir.join(".")).map_err(|error| Error::storage(error.to_string()))?;
    let base_dir = session.catalog.used_base_dir.then(|| seen_from_lake(session, base_dir));
    Ok(Definition::View(View { query, dialect, namespace, base_dir }))
}

/// A folder that holds the lake is recorded as steps up from it, so that the two can be copied or moved together.
fn seen_from_lake(session: &Session, folder: PathBuf) -> PathBuf {
    let steps_up = || {
        let (lake, folder) = (session.engine.lake.root().local_path()?, folder.canonicalize().ok()?);
        Some(lake.strip_prefix(folder).ok()?.components().map(|_| Component::ParentDir).collect())
    };
    steps_up().unwrap_or(folder)
}
