//! The files of a Delta log. It is kept so short that one request lists it.

use itertools::Itertools;
use serde::de::IgnoredAny;

use crate::Result;
use crate::format::Version;
use crate::store::{Entry, Place};
use crate::table::expiry::delete_all;

const FOLDER: &str = "_delta_log";
/// Names the newest checkpoint. Some readers find no table without it.
const POINTER: &str = "_last_checkpoint";
const PARQUET_MAGIC: &[u8] = b"PAR1";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Entry,
    Checkpoint,
}

impl Kind {
    fn name(self, version: Version) -> String {
        format!("{:020}.{}", version.0, if self == Self::Entry { "json" } else { "checkpoint.parquet" })
    }
}

pub struct Listing {
    folder: Place,
    /// In order. What has no number, such as the pointer, counts as version 0.
    files: Vec<(Version, Entry)>,
}

impl Listing {
    pub async fn of(table: &Place) -> Result<Self> {
        let folder = table.join(FOLDER);
        let number = |file: &Entry| Version(file.relative.get(..20).and_then(|text| text.parse().ok()).unwrap_or(0));
        let files = folder.list().await?.into_iter().map(|file| (number(&file), file));
        Ok(Self { files: files.sorted_by_key(|(version, _)| *version).collect(), folder })
    }

    pub fn place(&self, kind: Kind, version: Version) -> Place {
        self.folder.child(&kind.name(version))
    }

    pub fn last(&self) -> Version {
        self.files.last().map(|(version, _)| *version).unwrap_or_default()
    }

    fn find(&self, kind: Kind, version: Version) -> Option<&Entry> {
        let name = kind.name(version);
        self.files.iter().map(|(_, file)| file).find(|file| file.relative == name)
    }

    /// The checkpoint from which a reader of a version starts.
    pub fn checkpoint_by(&self, last: Version) -> Option<Version> {
        let mut versions = self.files.iter().rev().map(|(version, _)| *version).filter(|version| *version <= last);
        versions.find(|version| self.find(Kind::Checkpoint, *version).is_some())
    }

    /// Whether a version can be read. These files are not synced, so a power cut can leave one empty.
    pub fn is_whole_at(&self, last: Version) -> bool {
        let has = |kind, version| self.find(kind, version).is_some_and(|file| file.size > 0);
        let has_pointer = self.files.iter().any(|(_, file)| file.relative == POINTER && file.size > 0);
        self.checkpoint_by(last).filter(|_| has_pointer).is_some_and(|first| {
            has(Kind::Checkpoint, first) && (first.0..=last.0).all(|version| has(Kind::Entry, Version(version)))
        })
    }

    pub fn has_version_before(&self, first: Version) -> bool {
        self.files.iter().any(|(version, _)| (1..first.0).contains(&version.0))
    }

    /// Tells readers to start from a checkpoint, which has so many actions.
    pub async fn point_at(&self, version: Version, actions: usize) -> Result<()> {
        let pointer = serde_json::json!({ "version": version, "size": actions });
        self.folder.child(POINTER).put_unsynced(format!("{pointer}\n").into()).await
    }

    /// Reads every file, and gives those that are not whole.
    pub async fn torn(&self) -> Result<Vec<Place>> {
        let mut torn = Vec::new();
        for (version, file) in &self.files {
            let kind = [Kind::Entry, Kind::Checkpoint].into_iter().find(|kind| kind.name(*version) == file.relative);
            let Some(kind) = kind.or((file.relative == POINTER).then_some(Kind::Entry)) else { continue };
            let Some(bytes) = file.place.get_if_exists().await? else { continue };
            let mut lines = serde_json::Deserializer::from_slice(&bytes).into_iter::<IgnoredAny>();
            let is_whole = match kind {
                Kind::Entry => bytes.ends_with(b"}\n") && lines.all(|line| line.is_ok()),
                Kind::Checkpoint => bytes.starts_with(PARQUET_MAGIC) && bytes.ends_with(PARQUET_MAGIC),
            };
            torn.extend((!is_whole).then(|| file.place.clone()));
        }
        Ok(torn)
    }

    fn places(&self, is_chosen: impl Fn(Version, &Entry) -> bool) -> Vec<Place> {
        let chosen = self.files.iter().filter(|(version, file)| is_chosen(*version, file));
        chosen.map(|(_, file)| file.place.clone()).collect()
    }

    /// Removes the versions before `first`.
    pub async fn prune(&self, first: Version) -> Result<()> {
        delete_all(self.places(|version, file| version < first && file.relative != POINTER)).await
    }

    pub async fn remove_after(&mut self, last: Version) -> Result<()> {
        if self.last() > last {
            let goes = |version, file: &Entry| version > last || file.relative == POINTER;
            delete_all(self.places(goes)).await?;
            self.files.retain(|(version, file)| !goes(*version, file));
        }
        Ok(())
    }

    /// The pointer and the checkpoints go first, from the oldest, so that no reader is taken back to an earlier version.
    pub async fn remove_up_to(&self, last: Version) -> Result<()> {
        if self.files.is_empty() {
            return Ok(());
        }
        let is_checkpoint =
            |version, file: &Entry| file.relative == Kind::Checkpoint.name(version) || file.relative == POINTER;
        for checkpoint in self.places(|version, file| version <= last && is_checkpoint(version, file)) {
            checkpoint.delete().await?;
        }
        delete_all(self.places(|version, file| version <= last && !is_checkpoint(version, file))).await?;
        self.folder.discard_if_empty().await;
        Ok(())
    }
}
