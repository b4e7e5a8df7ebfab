//! What data tests and snapshots ask of a query's change. Neither has a table of the query's rows.

use datafusion::logical_expr::{Expr, LogicalPlan, lit};
use itertools::Itertools;

use super::lookup::Ask;
use super::patch::Edit;
use super::plans::no_rows;
use super::rules::Change;
use super::tree::Node;
use super::{Outcome, Propagation, Refusal};

impl Propagation<'_> {
    /// Whether a query that gave no row now gives one.
    pub async fn gains_rows(&mut self, node: &Node) -> Outcome<bool> {
        let edit = Edit::from(self.change(node).await?);
        let fresh = self.fresh(node, &edit.stale, &self.inputs.confined(&node.plan)).await?;
        Ok(fresh.is_some() || self.hold(edit.exact.new).await?.is_some())
    }

    /// The query's new rows for each key whose rows may have changed, and the test that another table's row has such a
    /// key. Each part of the key is given over the query, and then over that table.
    pub async fn rows_of_changed_keys(&mut self, node: &Node, key: &[(Expr, Expr)]) -> Outcome<(LogicalPlan, Expr)> {
        if self.inputs.confined(&node.plan).is_some() {
            return Err(Refusal::Other("a source file was removed or rewritten".into()));
        }
        let theirs = |part: &Expr| key.iter().find(|(own, _)| own == part).map(|(_, theirs)| theirs.clone());
        let keys = match self.change(node).await? {
            Change::Touched(keys) if keys.parts.iter().all(|part| theirs(part).is_some()) => Some(keys),
            change => {
                let rows = self.exact(node, change).await?;
                let rows = self.net(rows).await?;
                let own = key.iter().map(|(own, _)| (own.clone(), own.clone())).collect_vec();
                self.keys(&rows.parts(), &own, 0).await?
            }
        };
        let Some(keys) = keys else { return Ok((no_rows(&node.plan), lit(false))) };
        let rows = self.lookup(node, &keys, Ask::FRESH).await?.kept;
        let rows = self.hold(rows).await?.map_or_else(|| no_rows(&node.plan), |rows| rows.plan);
        Ok((rows, keys.moved(|_, part| theirs(part))?.test()))
    }
}
