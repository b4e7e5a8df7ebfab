//! The rows that a query gains and loses, when it only filters, projects, unites and joins.

use datafusion::logical_expr::{Join, JoinType, LogicalPlan};

use super::{InputChanges, all_of, facing_left, is_row_wise, joined, over, reading};
use crate::Result;

/// The new rows are the old ones, plus `added`, minus `removed`. A row may be in both.
#[derive(Default)]
pub struct Exact {
    pub added: Option<LogicalPlan>,
    pub removed: Option<LogicalPlan>,
}

impl Exact {
    fn map(&self, each: impl Fn(&LogicalPlan) -> Result<LogicalPlan>) -> Result<Self> {
        let [added, removed] = [&self.added, &self.removed].map(|rows| rows.as_ref().map(&each).transpose());
        Ok(Self { added: added?, removed: removed? })
    }

    fn sum(parts: Vec<Self>, like: &LogicalPlan) -> Result<Self> {
        let (added, removed): (Vec<_>, Vec<_>) = parts.into_iter().map(|part| (part.added, part.removed)).unzip();
        let [added, removed] = [added, removed].map(|rows| all_of(rows.into_iter().flatten(), like));
        Ok(Self { added: added?, removed: removed? })
    }

    /// The added and the removed rows together.
    pub(super) fn either(self, like: &LogicalPlan) -> Result<Option<LogicalPlan>> {
        all_of(self.added.into_iter().chain(self.removed), like)
    }
}

impl InputChanges {
    /// The plan's exact change. `None` if a node has no such rule, or if some old rows cannot be read.
    pub fn exact(&self, plan: &LogicalPlan) -> Result<Option<Exact>> {
        match plan {
            _ if !self.reaches(plan) => Ok(Some(Exact::default())),
            LogicalPlan::TableScan(scan) => {
                let change = self.of_scan(scan).filter(|change| change.lost.is_empty() && scan.fetch.is_none());
                Ok(change.map(|change| {
                    let [added, removed] =
                        [&change.added, &change.removed].map(|rows| Some(reading(scan, rows.as_ref()?)));
                    Exact { added, removed }
                }))
            }
            LogicalPlan::Union(union) => {
                let parts: Option<_> = union.inputs.iter().map(|side| self.exact(side)).collect::<Result<_>>()?;
                parts.map(|parts| Exact::sum(parts, plan)).transpose()
            }
            LogicalPlan::Join(join) => match facing_left(join)? {
                Some(mirrored) => self.exact(&mirrored),
                None => self.exact_join(join, plan),
            },
            _ if is_row_wise(plan) => {
                self.exact(plan.inputs()[0])?.map(|input| input.map(|rows| over(plan, rows.clone()))).transpose()
            }
            _ => Ok(None),
        }
    }

    /// The left side's change against the new right side, and then the right side's against the old left side.
    fn exact_join(&self, join: &Join, plan: &LogicalPlan) -> Result<Option<Exact>> {
        let (kind, sides) = (join.join_type, self.exact(&join.left)?.zip(self.exact(&join.right)?));
        let Some((left, right)) = sides.filter(|_| kind != JoinType::Full && !join.null_aware) else { return Ok(None) };
        let (mut parts, old_left) =
            (vec![left.map(|rows| joined(join, kind, rows, &join.right))?], self.before(&join.left)?);
        if kind == JoinType::Inner {
            parts.push(right.map(|rows| joined(join, kind, &old_left, rows))?);
        } else if let Some(changed) = right.either(&join.right)? {
            // Whether a left row has any match can change, so those that a change matches are joined afresh.
            let affected = joined(join, JoinType::LeftSemi, &old_left, &changed)?;
            let against = |right: &LogicalPlan| joined(join, kind, &affected, right).map(Some);
            parts.push(Exact { added: against(&join.right)?, removed: against(&self.before(&join.right)?)? });
        }
        Exact::sum(parts, plan).map(Some)
    }
}
