//! The files that plans would open, and why statistics rule out no more of them.

use std::collections::HashMap;
use std::fmt;

use datafusion::common::DFSchema;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, not};
use itertools::Itertools;
use serde::Serialize;

use crate::Result;
use crate::analysis::scans;
use crate::analysis::window::conditions;
use crate::build::materializations::Reads;
use crate::engine::Session;
use crate::scan::{Dataset, Pruner, ScanFile, is_monotone};

/// Some files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Amount {
    /// How many there are.
    pub files: u64,
    /// Their whole size, of which a scan reads only the columns and pages that it needs.
    pub bytes: u64,
}

/// What a build would read of one table or source.
#[derive(Clone, Debug, Serialize)]
pub struct InputPlan {
    /// The table's name or the source's pattern.
    pub name: String,
    /// All its files.
    pub total: Amount,
    /// Those that would be opened.
    pub read: Amount,
    /// Those that statistics rule out or, for a maintained model, that no change reaches.
    pub pruned: Amount,
    /// Those inside the window whose rows are known to be stored.
    pub skipped: Amount,
    /// Why its filters prune nothing.
    pub obstacles: Vec<Obstacle>,
}

/// Why a filter rules out no file. Each names the columns that the filter is on.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case", tag = "kind", content = "columns")]
pub enum Obstacle {
    /// The `pruning` switch is off.
    SwitchedOff,
    /// No filter of an incremental run reaches the input.
    NoFilter,
    /// One side of an `or` cannot prune.
    Or(String),
    /// The column is inside an expression that does not keep its order.
    Unordered(String),
    /// The condition is of a kind that bounds cannot judge.
    NotComparison(String),
    /// Files have no bounds for the column.
    NoStatistics(String),
    /// Most files hold values on both sides of the filter.
    NotClustered(String),
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SwitchedOff => write!(f, "pruning is switched off"),
            Self::NoFilter => write!(f, "no filter reaches it; one that follows a join, a group or a window may not"),
            Self::Or(on) => write!(f, "the filter on `{on}` is an `or`, which prunes only if both its sides do"),
            Self::Unordered(on) => write!(f, "`{on}` is inside an expression that does not keep its order"),
            Self::NotComparison(on) => write!(f, "the filter on `{on}` is not =, <, > or `in` with constants"),
            Self::NoStatistics(on) => write!(f, "its files have no statistics for `{on}`"),
            Self::NotClustered(on) => write!(f, "it is not clustered on `{on}`, so most files span the filter's bound"),
        }
    }
}

/// `this` is the table that is built.
pub fn survey(session: &Session, this: &str, reads: &Reads, is_batch: bool) -> Result<Vec<InputPlan>> {
    let mut inputs = Vec::new();
    for input in session.catalog.datasets().sorted_by_key(|input| &input.name) {
        let (mut read, filters) = opened(session, &reads.plans, input)?;
        // Subqueries have been evaluated by now, and a full build counts what they read.
        if reads.has_begun || !is_batch {
            read.extend(input.opened().map(|file| (file.path(), file.size())));
        }
        if input.name == this && filters.is_empty() {
            continue;
        }
        let (mut skipped, _) = opened(session, reads.skipped.as_slice(), input)?;
        skipped.retain(|path, _| !read.contains_key(path));
        let all: HashMap<_, _> = input.files.iter().map(|file| (file.path(), file.size())).collect();
        let rest = all.iter().filter(|(path, _)| !read.contains_key(*path) && !skipped.contains_key(*path));
        let (pruned, mut obstacles) = (amount(rest), Vec::new());
        if pruned.files == 0 && !all.is_empty() {
            for conditions in &filters {
                let is_unfiltered = conditions.is_empty() && is_batch && all.len() > 1;
                obstacles.extend(is_unfiltered.then_some(Obstacle::NoFilter));
                for condition in conditions {
                    obstacles.extend(obstacle(session, input, condition)?);
                }
            }
        }
        let (total, read, skipped) = (amount(all.iter()), amount(read.iter()), amount(skipped.iter()));
        let obstacles = obstacles.into_iter().unique().collect();
        inputs.push(InputPlan { name: input.label(), total, read, pruned, skipped, obstacles });
    }
    Ok(inputs)
}

/// Sizes by path.
type Files = HashMap<String, u64>;

fn amount<'a>(files: impl Iterator<Item = (&'a String, &'a u64)>) -> Amount {
    files.fold(Amount::default(), |sum, (_, size)| Amount { files: sum.files + 1, bytes: sum.bytes + size })
}

/// The input's files that the plans open, and the conditions of each scan of it.
fn opened(session: &Session, plans: &[LogicalPlan], input: &Dataset) -> Result<(Files, Vec<Vec<Expr>>)> {
    let (mut files, mut filters) = (Files::new(), Vec::new());
    for scan in plans.iter().flat_map(scans) {
        let Some(part) = Dataset::behind(&scan.source).filter(|part| part.name == input.name) else { continue };
        let conditions = conditions(&scan);
        let pruner = Pruner::new(&session.state, &conditions, &DFSchema::try_from(part.schema.clone())?);
        files.extend(part.pruned(&pruner).files.iter().map(|file| (file.path(), file.size())));
        filters.push(conditions);
    }
    Ok((files, filters))
}

/// `None` if the condition could prune, and the files just do pass it.
fn obstacle(session: &Session, input: &Dataset, condition: &Expr) -> Result<Option<Obstacle>> {
    let schema = DFSchema::try_from(input.schema.clone())?;
    let on = condition.column_refs().into_iter().map(|column| &column.name).sorted().join(", ");
    let pruner = |condition: Option<Expr>| Pruner::new(&session.state, condition.as_slice(), &schema);
    let own = pruner(Some(condition.clone()));
    let lacks_bounds =
        |file: &ScanFile, at: usize| file.stats[at].max.is_none() && file.stats[at].nulls != Some(file.rows);
    Ok(Some(match condition {
        _ if on.is_empty() => return Ok(None),
        _ if !input.pruning => Obstacle::SwitchedOff,
        Expr::IsNotNull(_) => return Ok(None),
        Expr::BinaryExpr(BinaryExpr { op: Operator::Or, .. }) if own.is_empty() => Obstacle::Or(on),
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if own.is_empty() || !is_comparison(*op) => {
            let has_constant = left.as_literal().is_some() || right.as_literal().is_some();
            let is_ordered = is_monotone(left, &schema) || is_monotone(right, &schema);
            if is_comparison(*op) && has_constant && !is_ordered {
                Obstacle::Unordered(on)
            } else {
                Obstacle::NotComparison(on)
            }
        }
        _ if own.is_empty() => Obstacle::NotComparison(on),
        _ if own.columns().iter().any(|&at| input.files.iter().any(|file| lacks_bounds(file, at))) => {
            Obstacle::NoStatistics(on)
        }
        _ => {
            let mixed = input.pruned(&pruner(session.simplify(not(condition.clone()), &schema).ok())).files.len();
            return Ok((mixed > 1 && 2 * mixed > input.files.len()).then_some(Obstacle::NotClustered(on)));
        }
    }))
}

fn is_comparison(op: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, Or};
    matches!(op, Eq | Gt | GtEq | Lt | LtEq | Or)
}
