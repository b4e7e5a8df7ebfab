//! A maintained model leaves a note with each table that it reads, so that the versions which it has yet to follow do
//! not expire. A note that is lost costs that model a rebuild, and nothing else.

use std::time::Duration;

use super::expiry::ago;
use super::{Folder, Snapshot};
use crate::Result;
use crate::format::{Input, RelationName, Version, envelope};

const FOLLOWERS: &str = "_incx/followers";
/// A model that has not been built for this long holds nothing back.
const GIVEN_UP_AFTER: Duration = Duration::from_hours(35 * 24);

impl Folder {
    pub async fn add_follower(&self, model: &RelationName) -> Result<()> {
        if self.name().is_foreign() {
            return Ok(());
        }
        let name = format!("f{:032x}.json", xxhash_rust::xxh3::xxh3_128(model.quoted().as_bytes()));
        self.place().join(FOLLOWERS).child(&name).put_unsynced(envelope::seal(model)?.into()).await
    }
}

impl Snapshot {
    /// The earliest version from `retained` on that a maintained model has read and has not moved on from.
    pub(super) async fn oldest_followed(&self, retained: Version) -> Result<Option<Version>> {
        let (notes, mut followed) = (self.folder.place().join(FOLLOWERS), Vec::new());
        for name in notes.names_after("0").await? {
            let note = notes.child(&name).get_if_exists().await?;
            let Some(model) = note.and_then(|note| envelope::open::<RelationName>(&note).ok()) else { continue };
            let Ok(Some(Snapshot { state, .. })) = self.folder.sibling(model).latest().await else { continue };
            let is_maintained = state.origin.computed.as_ref().is_some_and(|computed| computed.shape.is_some());
            let is_recent = state.origin.clock.is_some_and(|built| built > ago(GIVEN_UP_AFTER));
            if let Some(Input::Table { id, version }) = state.inputs.0.get(&self.folder.name().quoted())
                && (is_maintained && is_recent && *id == self.state.id && *version < self.state.changed)
            {
                followed.push(*version);
            }
        }
        Ok(followed.into_iter().filter(|read| *read >= retained).min())
    }
}
