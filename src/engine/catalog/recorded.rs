//! Inputs as they stood when a table was last built. Where that state is gone, the current one stands in, with a note.

use std::sync::Arc;

use crate::Result;
use crate::scan::Dataset;
use incx_storage::format::{Input, Moment, TableState};
use incx_storage::table::Snapshot;

pub struct Recorded {
    /// The table whose last build recorded the inputs.
    table: Snapshot,
    pub notes: Vec<String>,
    /// Whether an input has rows, or changes, that are left out.
    pub is_behind: bool,
    /// Whether files have both gone and come, so that rows may only have moved.
    pub has_replaced_files: bool,
}

impl Recorded {
    pub fn of(table: &Snapshot) -> Self {
        Self { table: table.clone(), notes: Vec::new(), is_behind: false, has_replaced_files: false }
    }

    fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// An input table as it was. A view stays as it is, since a build that changes nothing leaves no record of it.
    pub(super) async fn table(&mut self, latest: &Snapshot) -> Result<Snapshot> {
        let (name, TableState { id: own, changed, oldest, time, .. }) = (latest.folder.name(), &*latest.state);
        let fault = match self.table.state.inputs.0.get(&name.quoted()) {
            _ if name == self.table.folder.name() => None,
            _ if latest.state.schema().is_none() => {
                (*time > self.table.state.time).then_some("is a view that is newer than the table")
            }
            Some(Input::Table { id, version }) if id == own && version == changed => None,
            Some(&Input::Table { id, version }) if version <= latest.state.version => {
                // A version that has expired lives on in those that differ from it only by upkeep.
                let then = latest.at(Moment::Version(version.max(oldest.version).0)).await?;
                if (then.state.id, then.state.changed) == (id, version) {
                    self.is_behind = true;
                    self.note(format!("`{name}` has changed since the last build, and is read at version {version}"));
                    return Ok(then);
                }
                Some(if id == *own { "has expired as it was at the last build" } else { "has been rewritten" })
            }
            Some(_) => Some("has been rewritten since the last build"),
            None => Some("was not read by the last build"),
        };
        if let Some(fault) = fault {
            self.note(format!("`{name}` {fault}, so the current one is used"));
        }
        Ok(latest.clone())
    }

    /// A Delta or an Iceberg table as it was.
    pub(super) async fn external(&mut self, now: &Dataset) -> Result<Dataset> {
        let (name, then) = (&now.name, self.table.state.inputs.0.get(&now.name).cloned());
        let fault = match then {
            Some(then) if then == *now.state => return Ok(now.clone()),
            Some(then) => match now.external_changes(&then).await? {
                Some(changes) => {
                    self.is_behind = true;
                    self.note(format!("`{name}` has changed since the last build, and is read as it was then"));
                    return Ok(Dataset { state: Arc::new(then), external: None, ..now.of_changed(&changes.earlier) });
                }
                None => "cannot be read as it was at the last build",
            },
            None => "was not read by the last build",
        };
        self.note(format!("`{name}` {fault}, so the current one is used"));
        Ok(now.clone())
    }

    /// A source without the files that have landed since.
    pub(super) fn source(&mut self, source: &Dataset) -> Dataset {
        let name = &source.name;
        let (Some(Input::Files(then)), Input::Files(now)) = (self.table.state.inputs.0.get(name), &*source.state)
        else {
            self.note(format!("`{name}` was not read by the last build, so the current files are used"));
            return source.clone();
        };
        let mut kept = now.clone();
        kept.retain(|path, _| then.contains_key(path));
        let rewritten = kept.iter().filter(|(path, identity)| then.get(*path) != Some(identity)).count();
        let (gone, landed) = (then.len() - kept.len(), now.len() - kept.len());
        if kept.is_empty() {
            self.note(format!("`{name}` has been rewritten since the last build, so the current files are used"));
            return source.clone();
        }
        for (files, what) in [
            (rewritten, "been rewritten since the last build, so the current content is used"),
            (gone, "been removed since the last build, so those rows count as extra"),
            (landed, "landed since the last build, so those rows are left out"),
        ] {
            match files {
                0 => {}
                1 => self.note(format!("1 file of `{name}` has {what}")),
                _ => self.note(format!("{files} files of `{name}` have {what}")),
            }
        }
        self.is_behind |= landed > 0;
        self.has_replaced_files |= landed > 0 && gone + rewritten > 0;
        let state = Arc::new(Input::Files(kept));
        Dataset { state: state.clone(), ..source.keeping(|file| source.had(&state, file)) }
    }
}
