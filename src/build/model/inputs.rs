//! What has happened to a table's inputs since its last build, and so whether its query need run at all.

use itertools::Itertools;

use crate::commit::TableWrite;
use crate::engine::Session;
use crate::scan::Digest;

/// A hash of everything but its inputs' rows that decides what a query puts in the table of a model.
pub fn identity(query: &Digest, fingerprint: &str) -> String {
    query.clone().and(fingerprint).finish()
}

/// Whether the queries that the session has resolved read the written table.
pub fn reads_itself(session: &Session, write: &TableWrite) -> bool {
    session.catalog.datasets().map(|input| &input.name).contains(&write.this())
}

/// Whether the table holds the rows of the query with this identity, provided that the same inputs give the same rows.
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
