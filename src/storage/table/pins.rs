//! A clone pins the files that it borrows, with a note in the folder of the table that owns them.
//!
//! A clone writes its pin and then checks that its source version is still retained. A vacuum commits the new oldest
//! version and then reads the pins. So whichever comes second sees the other.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use chrono::{DateTime, Utc};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::expiry::ago;
use super::{Folder, log};
use crate::Result;
use crate::format::{RelationName, Version, envelope};
use crate::store::Place;

pub const PINS: &str = "_incx/pins";
/// After this long, a pin whose clone has not appeared is given up.
pub const ABANDONED_AFTER: Duration = Duration::from_hours(24);

#[derive(Serialize, Deserialize)]
pub struct Pin {
    pub clone: RelationName,
    /// The version of the clone that is to borrow the files.
    pub version: Version,
    pub time: DateTime<Utc>,
    pub paths: BTreeSet<String>,
}

/// What a table's clones need of it.
#[derive(Default)]
pub struct Pinned {
    pub needed: HashSet<String>,
    /// Every path in any pin.
    pub named: HashSet<String>,
    /// Pins that hold nothing any more.
    pub spent: Vec<Place>,
}

impl Pin {
    pub async fn write(&self, owner: &Folder) -> Result<()> {
        let place = owner.place().join(PINS).child(&format!("{}.json", Uuid::new_v4()));
        place.create(envelope::seal(self)?.into()).await.map(drop)
    }
}

async fn names(owner: &Folder) -> Result<BTreeSet<String>> {
    let names = owner.place().join(PINS).names_after("0").await?;
    Ok(names.into_iter().filter(|name| name.ends_with(".json")).collect())
}

/// Judges a table's pins, and again if they changed meanwhile: a clone of a clone may have taken over its files.
async fn settled<T, F: Future<Output = Result<T>>>(
    owner: &Folder,
    judge: impl Fn(Vec<(Place, Pin)>) -> F,
) -> Result<T> {
    let mut listed = names(owner).await?;
    loop {
        let mut pins = Vec::new();
        for name in &listed {
            let place = owner.place().join(PINS).child(name);
            if let Some(bytes) = place.get_if_exists().await? {
                let pin = log::open(&place, &bytes)?;
                pins.push((place, pin));
            }
        }
        let verdict = judge(pins).await?;
        if listed.is_empty() || std::mem::replace(&mut listed, names(owner).await?) == listed {
            return Ok(verdict);
        }
    }
}

/// Every pinned path, without asking the clones whether they still need it.
pub async fn all_paths(owner: &Folder) -> Result<HashSet<String>> {
    settled(owner, |pins| std::future::ready(Ok(pins.into_iter().flat_map(|(_, pin)| pin.paths).collect()))).await
}

/// Reads each clone's retained versions.
pub async fn survey(owner: &Folder) -> Result<Pinned> {
    settled(owner, |pins| ask_clones(owner, pins)).await
}

async fn ask_clones(owner: &Folder, pins: Vec<(Place, Pin)>) -> Result<Pinned> {
    let mut pinned = Pinned::default();
    let by_clone: HashMap<_, Vec<_>> = pins.into_iter().into_group_map_by(|(_, pin)| pin.clone.clone());
    for (name, mut pins) in by_clone {
        let (version, mut needs) = match owner.sibling(name).latest().await? {
            Some(clone) => {
                let needs = clone.needs_from(clone.state.oldest.version).await?;
                (clone.state.version, needs.iter().map(|path| owner.borrow(&clone.folder, path)).collect())
            }
            None => (Version::default(), HashSet::new()),
        };
        // The newest pin that names a file holds it, so cloning again and again leaves few pins.
        pins.sort_by_key(|(_, pin)| std::cmp::Reverse((pin.version, pin.time)));
        for (place, pin) in pins {
            let is_awaited = pin.version > version && pin.time > ago(ABANDONED_AFTER);
            let held = pin.paths.iter().filter(|path| is_awaited || needs.remove(*path)).cloned().collect_vec();
            if held.is_empty() {
                pinned.spent.push(place);
            }
            pinned.needed.extend(held);
            pinned.named.extend(pin.paths);
        }
    }
    Ok(pinned)
}
