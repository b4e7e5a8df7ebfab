//! The versions that a table retains, from its oldest to its latest.

use std::collections::HashSet;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use futures::TryStreamExt;

use super::{Snapshot, log};
use crate::format::{Moment, TableState, Version};
use crate::{Error, ErrorKind, Result};

impl Snapshot {
    /// The table as it was at a moment up to this version.
    pub async fn at(&self, moment: Moment) -> Result<Self> {
        self.check_retained(moment)?;
        let read = async {
            let version = match moment {
                Moment::Version(version) => Version(version),
                Moment::Time(time) => self.version_at(time).await?,
            };
            self.state_at(version).await
        };
        let state = read.await;
        // Had the version expired meanwhile, a slow writer's entry could have been read in place of its own.
        self.folder.existing().await?.check_retained(moment)?;
        Ok(Self { folder: self.folder.clone(), state: Arc::new(state?) })
    }

    pub fn check_retained(&self, moment: Moment) -> Result<()> {
        let (TableState { oldest, version: latest, .. }, name) = (&*self.state, self.folder.name());
        let message = match moment {
            Moment::Version(version) if !(oldest.version.0..=latest.0).contains(&version) => {
                format!("`{name}` has no version {version}: it retains versions {} to {latest}", oldest.version)
            }
            Moment::Time(time) if time < oldest.time => {
                format!("`{name}` has no version as early as {time}: its oldest is from {}", oldest.time)
            }
            _ => return Ok(()),
        };
        Err(Error::query(message).with_hint("`incx history` lists a table's versions"))
    }

    async fn version_at(&self, time: DateTime<Utc>) -> Result<Version> {
        let (mut early, mut late) = (self.state.oldest.version.0, self.state.version.0);
        while early < late {
            let middle = (early + late).div_ceil(2);
            let commit = log::commits(&self.folder, Version(middle), Version(middle)).try_next().await?;
            if commit.is_some_and(|commit| commit.time <= time) { early = middle } else { late = middle - 1 }
        }
        Ok(Version(early))
    }

    /// The state at a retained version.
    pub async fn state_at(&self, version: Version) -> Result<TableState> {
        let table = self.folder.place();
        let sure = Some(self.state.oldest.version).filter(|oldest| oldest.0 > 1).unwrap_or_default();
        let near = log::checkpoint_due_by(version.min(self.folder.last_stored().unwrap_or(version))).max(sure);
        let mut state = match log::read_checkpoint(table, near).await {
            // A writer can be killed between its commit and its checkpoint.
            Err(error) if error.kind() == ErrorKind::Damaged && near != sure => log::read_checkpoint(table, sure).await,
            read => read,
        }?;
        log::replay(&self.folder, &mut state, version).await?;
        Ok(state)
    }

    /// The size of the files in the table's folder that this version does not need, which is what history costs.
    pub async fn retained_bytes(&self) -> Result<u64> {
        let (files, needed) = (self.folder.place().list().await?, self.state.paths().collect::<HashSet<_>>());
        let holds_rows = |path: &str| path.starts_with("data/") || path.starts_with("_incx/index/");
        Ok(files
            .iter()
            .filter(|file| holds_rows(&file.relative) && !needed.contains(&file.relative))
            .map(|file| file.size)
            .sum())
    }

    /// The path of every file that a version from `first` to this one needs.
    pub(super) async fn needs_from(&self, first: Version) -> Result<HashSet<String>> {
        let mut paths: HashSet<_> = self.state_at(first).await?.paths().cloned().collect();
        let mut commits = log::commits(&self.folder, first.next(), self.state.version);
        while let Some(commit) = commits.try_next().await? {
            paths.extend(commit.paths().cloned());
        }
        Ok(paths)
    }
}
