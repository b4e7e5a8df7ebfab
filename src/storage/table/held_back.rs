//! A stage that is not published can be saved, so that its rows can be looked at. A lake keeps only the last.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::chain::{Chain, discard_drafts};
use super::stage::Contents;
use super::{Lake, log};
use crate::format::{Commit, RelationName, TableState, envelope};
use crate::store::Place;
use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
struct Held {
    table: RelationName,
    base: Arc<TableState>,
    commits: Vec<Commit>,
    /// The files that were written for the commits.
    drafts: Vec<String>,
}

impl Lake {
    fn held_back_place(&self) -> Place {
        self.root.join("_incx/held_back.json")
    }

    /// Empties the stage and saves it. Gives the number of tables and views that it would have changed.
    pub async fn hold_back(&self) -> Result<usize> {
        let chains: Vec<_> =
            self.take_staged().1.chains.into_values().filter(|chain| !chain.commits.is_empty()).collect();
        let held = |Chain { folder, base, commits, .. }: &Chain| Held {
            table: folder.name().clone(),
            base: base.clone(),
            commits: commits.clone(),
            drafts: folder.drafts(),
        };
        let bytes = envelope::seal(&chains.iter().map(held).collect::<Vec<_>>())?;
        if !chains.is_empty()
            && let Err(error) = self.held_back_place().put(bytes.into()).await
        {
            discard_drafts(&chains).await;
            return Err(error);
        }
        Ok(chains.len())
    }

    /// This lake as it would be, had the saved stage been published. It cannot be written.
    pub async fn with_held_back(&self) -> Result<Self> {
        let (place, mut contents) = (self.held_back_place(), Contents::default());
        let bytes = place.get_if_exists().await?.ok_or_else(|| {
            Error::query("no rows are held back").with_hint(
                "a build with `--atomic` that fails holds its rows back, until the next such build or a vacuum",
            )
        })?;
        for Held { table, base, commits, .. } in log::open::<Vec<Held>>(&place, &bytes)? {
            contents.chains.insert(table.clone(), Chain::new(self.folder(&table)?, base, commits));
        }
        Ok(self.with_stage(contents, true))
    }

    pub async fn discard_held_back(&self) -> Result<()> {
        let place = self.held_back_place();
        let Some(bytes) = place.get_if_exists().await? else { return Ok(()) };
        place.delete().await?;
        // The files of a damaged list are left to a vacuum.
        for Held { table, drafts, .. } in envelope::open::<Vec<Held>>(&bytes).unwrap_or_default() {
            self.folder(&table)?.discard(drafts).await;
        }
        Ok(())
    }
}
