//! What binding a query took in that its plan may not show. It becomes part of the query's identity.

use std::collections::BTreeSet;

use crate::engine::Scope;
use crate::scan::Digest;

#[derive(Clone, Default)]
pub struct Trace {
    /// A hash of each text, with the scope that gave it its meaning.
    pub texts: BTreeSet<String>,
    pub read_clock: bool,
}

impl Trace {
    pub fn add_text(&mut self, sql: &str, scope: &Scope, read_clock: bool) {
        // The folder only picks files, which are inputs.
        self.texts.insert(Digest::of(&(sql, Scope { base_dir: Default::default(), ..scope.clone() })).finish());
        self.read_clock |= read_clock;
    }

    pub fn add(&mut self, view: &Self) {
        self.texts.extend(view.texts.iter().cloned());
        self.read_clock |= view.read_clock;
    }
}
