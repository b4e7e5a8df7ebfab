//! A model's query as a full build has it, rendered without the lake, for telling whether it was edited.

use std::collections::HashMap;

use super::Renderer;
use crate::project::node::Body;
use crate::project::{NodeId, Project};

pub struct Outline<'a> {
    /// The model's file.
    pub written: &'a str,
    /// The query, with one word for every `ref()` and `source()`, so that it is the same on every target.
    pub sql: String,
    /// What the `ref()` and `source()` calls refer to, in order.
    pub references: String,
}

impl Project {
    #[doc(hidden)]
    pub fn outline(&self, id: NodeId) -> Option<Outline<'_>> {
        let (node, dialect) = (self.node(id), self.target().dialect);
        let Body::Sql(written) = &node.body else { return None };
        let session = Renderer { jinja: &self.jinja, dialect }.session(node, false, HashMap::new());
        let sql = session.render(written).ok()?.0.replace(&node.stored(dialect).sql(), "relation");
        Some(Outline { written: written.text(), sql, references: format!("{:?}", session.take_observed().references) })
    }
}
