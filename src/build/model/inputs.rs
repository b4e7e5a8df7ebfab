//! What has happened to a table's inputs since its last build, and so whether its query need run at all.

use itertools::Itertools;

use crate::Result;
use crate::analysis::Identified;
use crate::commit::TableWrite;
use crate::engine::Session;
use crate::scan::{Dataset, Digest};
use incx_storage::format::Input;

/// A hash of everything but its inputs' rows that decides what a query puts in the table of a model.
pub fn identity(query: &Digest, fingerprint: &str) -> String {
    query.clone().and(fingerprint).finish()
}

/// Whether the queries that the session has resolved read the written table.
pub fn reads_itself(session: &Session, write: &TableWrite) -> bool {
    session.catalog.datasets().map(|input| &input.name).contains(&write.this())
}

/// Why the same inputs might not give the table the same rows again, if there is a reason.
pub fn obstacle(query: &Identified, session: &Session, write: &TableWrite) -> Option<&'static str> {
    query.varies.or(reads_itself(session, write).then_some("the query reads its own table"))
}

/// Whether the table holds the rows of the query with this identity, which has no [`obstacle`].
pub fn is_current(session: &Session, write: &TableWrite, identity: &str) -> bool {
    session.engine.resources.tuning.skip_current
        && write.state().origin.computed.as_ref().is_some_and(|computed| computed.query == identity)
        && changed_inputs(session, write).is_none()
}

/// Names the inputs that are not as the last build read them.
pub fn changed_inputs(session: &Session, write: &TableWrite) -> Option<String> {
    let (recorded, this) = (&write.state().inputs.0, write.this());
    let inputs = session.catalog.datasets().filter(|input| input.name != this);
    let changed = inputs.filter(|input| recorded.get(&input.name) != Some(&*input.state));
    let names = changed.map(|input| format!("`{}`", input.label())).sorted().join(", ");
    (!names.is_empty()).then(|| format!("{names} changed"))
}

/// An input as it was, and the rows that have come and gone since.
pub async fn compare(session: &Session, now: &Dataset, then: &Input) -> Result<Option<[Dataset; 3]>> {
    let Input::Table { id, version } = then else {
        let [kept, new] = [true, false].map(|was_there| now.keeping(|file| now.had(then, file) == was_there));
        return Ok(Some([kept, new, now.selected(&[])]));
    };
    let Some(table) = session.catalog.pinned(&now.name).filter(|table| table.state.id == *id) else {
        return Ok(None);
    };
    Ok(table.changes_since(*version).await?.map(|changes| {
        let before = Dataset::of_table(now.name.clone(), &changes.before, now.pruning, now.progress.clone());
        [before.counted_in(now), now.of_parts(table, changes.added), now.of_parts(table, changes.removed)]
    }))
}
