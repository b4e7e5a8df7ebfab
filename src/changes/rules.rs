//! The change of each kind of step, from the changes of its inputs.

use datafusion::logical_expr::LogicalPlan;
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;

use super::keys::KeyValues;
use super::lookup::Ask;
use super::plans::raised;
use super::rows::{Era, Rows};
use super::tree::{Kind, Node, unsupported};
use super::{Outcome, Propagation, Refusal};
use crate::engine::plans::scans;

#[expect(clippy::large_enum_variant, reason = "a tree has few of them at a time")]
pub enum Change {
    Exact(Rows),
    /// Only rows with these keys left or came.
    Touched(KeyValues),
}

impl Change {
    pub fn is_nothing(&self) -> bool {
        matches!(self, Self::Exact(rows) if !rows.differ())
    }
}

impl Propagation<'_> {
    pub(super) fn change<'f>(&'f mut self, node: &'f Node) -> BoxFuture<'f, Outcome<Change>> {
        async move {
            Ok(match node.kind {
                Kind::Scan => Change::Exact(self.scan_change(node).await?),
                Kind::Opaque(what) => {
                    if node.earlier.is_some() || scans(&node.plan).iter().any(|scan| self.inputs.of(scan).is_some()) {
                        return Err(Refusal::Other(unsupported(what)));
                    }
                    Change::Exact(Rows::default())
                }
                _ if node.earlier.is_some() => self.moved_change(node).await?,
                Kind::Constant => Change::Exact(Rows::default()),
                Kind::Join => self.join_change(node).await?,
                Kind::Union => self.union_change(node).await?,
                Kind::RowWise | Kind::Groups | Kind::Window | Kind::Top => {
                    let input = self.change(&node.inputs[0]).await?;
                    self.through(node, input).await?
                }
            })
        }
        .boxed()
    }

    /// The change of a step that has one input, from that input's.
    pub(super) async fn through(&mut self, node: &Node, input: Change) -> Outcome<Change> {
        if let Some(keys) = carried(node, 0, &input)? {
            return Ok(Change::Touched(keys));
        }
        let rows = self.exact(&node.inputs[0], input).await?;
        Ok(match node.kind {
            _ if matches!(node.plan, LogicalPlan::Sort(_)) && node.kind == Kind::RowWise => Change::Exact(rows),
            Kind::RowWise => Change::Exact(rows.map(|rows| node.apply(Era::New, vec![rows]))?),
            _ => {
                let rows = self.net(rows).await?;
                let Some(keys) = self.keys(&rows.parts(), &node.carried(0), 0).await? else {
                    return Ok(Change::Exact(Rows::default()));
                };
                self.running_change(node, &rows, &keys).await?.map_or(Change::Touched(keys), Change::Exact)
            }
        })
    }

    /// The rows that left and came. For touched keys, those are computed as they were and as they are.
    pub(super) async fn exact(&mut self, node: &Node, change: Change) -> Outcome<Rows> {
        match change {
            Change::Exact(rows) => Ok(rows),
            Change::Touched(keys) => {
                let rows = self.lookup(node, &keys, Ask::BOTH).await?;
                self.net(Rows { kept: None, ..rows }).await
            }
        }
    }

    async fn union_change(&mut self, node: &Node) -> Outcome<Change> {
        let mut changes = Vec::new();
        for (at, input) in node.inputs.iter().enumerate() {
            changes.extend(Some((at, self.change(input).await?)).filter(|(_, change)| !change.is_nothing()));
        }
        let keys: Option<Vec<_>> = changes.iter().map(|(at, change)| carried(node, *at, change)).try_collect()?;
        if let Some([first, rest @ ..]) = keys.as_deref()
            && rest.iter().all(|keys| keys.parts == first.parts)
        {
            return Ok(Change::Touched(rest.iter().try_fold(first.clone(), |all, keys| all.or(keys))?));
        }
        let mut all = Vec::new();
        for (at, change) in changes {
            all.push(self.exact(&node.inputs[at], change).await?);
        }
        Ok(Change::Exact(Rows::all(&all, node.plan.schema())?))
    }
}

/// An input's touched keys as keys of the step, if it has them all. Some will do if the input's old rows cannot be
/// computed again.
pub fn carried(node: &Node, input: usize, change: &Change) -> crate::Result<Option<KeyValues>> {
    let Change::Touched(keys) = change else { return Ok(None) };
    let values = node.carried(input);
    let own = keys.moved(|_, part| raised(part, &values))?;
    let will_do = own.has_all_parts_of(keys) || (!own.is_everything() && !node.inputs[input].is_stable());
    Ok(will_do.then_some(own))
}
