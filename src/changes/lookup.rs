//! A step's rows that have some keys, computed from only the input rows that they come from.

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::filter_record_batch;
use datafusion::logical_expr::{LogicalPlan, lit};
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;

use super::keys::KeyValues;
use super::plans::{filtered, lowered, no_rows, raised};
use super::rows::{Era, Part, Rows, count, then};
use super::tree::{Kind, Node, Ties};
use super::{DEPENDS_ON_ORDER, Outcome, Propagation, Refusal};
use crate::scan::KeySet;
use crate::write::whole_rows;

/// Which rows a lookup is for.
#[derive(Clone, Copy)]
pub struct Ask {
    /// With one era, all the rows are given as `kept`.
    pub era: Option<Era>,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The rows must be the very ones that the stored rows came from.
    Reproduce,
    /// They replace stored rows, so floats may come out a little differently.
    Refresh,
    /// They replace every stored row that came from them, so ties may fall differently too.
    Replace,
}

impl Ask {
    pub const BOTH: Self = Self { era: None, purpose: Purpose::Reproduce };
    pub const OLD: Self = Self { era: Some(Era::Old), ..Self::BOTH };
    pub const NEW: Self = Self { era: Some(Era::New), ..Self::BOTH };
    pub const FRESH: Self = Self { era: Some(Era::New), purpose: Purpose::Replace };

    /// The same for an input, which may be asked for more rows than those that are replaced come from.
    pub fn below(self, is_for_same_rows: bool) -> Self {
        if self.purpose == Purpose::Replace && !is_for_same_rows {
            Self { purpose: Purpose::Refresh, ..self }
        } else {
            self
        }
    }
}

/// Rows of a step, among them all that have the keys.
pub struct Found {
    pub rows: Rows,
    /// Whether there are no others.
    pub is_exact: bool,
}

impl Propagation<'_> {
    pub(super) async fn lookup(&mut self, node: &Node, keys: &KeyValues, ask: Ask) -> Outcome<Rows> {
        let Found { rows, is_exact } = self.find(node, keys, ask).await?;
        Ok(if is_exact || keys.is_everything() { rows } else { rows.map(|rows| filtered(rows, keys.test()))? })
    }

    pub(super) fn find<'f>(
        &'f mut self,
        node: &'f Node,
        keys: &'f KeyValues,
        ask: Ask,
    ) -> BoxFuture<'f, Outcome<Found>> {
        async move {
            if node.is_unstable && ask.purpose == Purpose::Reproduce {
                return Err(Refusal::NeedsState(
                    node.keeper,
                    "a step of it can give other rows when it is computed again",
                ));
            }
            let inner = |input: usize| {
                let definitions = node.definitions(input);
                keys.moved(|_, part| lowered(part, node.plan.schema(), &definitions))
            };
            let (rows, is_exact) = match node.kind {
                Kind::Scan => (self.scan_rows(node, keys, Some(ask)).await?, false),
                Kind::Constant | Kind::Opaque(_) => {
                    self.budget.charge(node.rows)?;
                    (self.combine(node, Vec::new(), ask).await?, false)
                }
                Kind::Join => return self.find_joined(node, keys, ask).await,
                Kind::RowWise | Kind::Union => {
                    let (mut all, mut is_exact) = (Vec::new(), true);
                    for (at, input) in node.inputs.iter().enumerate() {
                        let inner = inner(at)?;
                        let found = self.find(input, &inner, ask.below(inner.has_all_parts_of(keys))).await?;
                        is_exact &= found.is_exact && inner.has_all_parts_of(keys);
                        all.push(found.rows);
                    }
                    (self.row_wise(node, all, ask).await?, is_exact)
                }
                Kind::Groups | Kind::Top | Kind::Window => {
                    let carried = node.carried(0);
                    let mut inner = match node.kind {
                        Kind::Window => keys.moved(|_, part| raised(part, &carried))?,
                        _ => inner(0)?,
                    };
                    let is_exact = inner.has_all_parts_of(keys);
                    let (input, ask) = (&node.inputs[0], ask.below(is_exact));
                    let own = keys.moved(|_, part| {
                        part.column_refs()
                            .iter()
                            .all(|column| input.plan.schema().has_column(column))
                            .then(|| part.clone())
                    })?;
                    // A window's rows have their input's columns, so those lead to the partitions.
                    if node.kind == Kind::Window && inner.is_everything() && !own.is_everything() && !carried.is_empty()
                    {
                        let rows = self.lookup(input, &own, ask).await?;
                        let Some(partitions) = self.keys(&rows.parts(), &carried, 0).await? else {
                            return Ok(Found { rows: Rows::default(), is_exact: true });
                        };
                        inner = partitions;
                    }
                    let mut rows = self.lookup(input, &inner, ask).await?;
                    if let Some(most_rows) = node.most_unordered_rows() {
                        // Holding stops at the first row too many.
                        rows.kept =
                            self.hold_up_to(rows.kept, most_rows as u64).await.map_err(|refusal| match refusal {
                                Refusal::TooMuch => Refusal::Other(DEPENDS_ON_ORDER.into()),
                                other => other,
                            })?;
                        if rows.kept.as_ref().is_some_and(|rows| count(rows.batches()) > most_rows as u64) {
                            return Err(Refusal::Other(DEPENDS_ON_ORDER.into()));
                        }
                    }
                    (self.combine(node, vec![rows], ask).await?, is_exact)
                }
            };
            Ok(Found { rows, is_exact })
        }
        .boxed()
    }

    async fn row_wise(&mut self, node: &Node, mut inputs: Vec<Rows>, ask: Ask) -> Outcome<Rows> {
        Ok(match &node.plan {
            LogicalPlan::Union(union) => Rows::all(&inputs, &union.schema)?,
            LogicalPlan::Sort(_) => inputs.remove(0),
            _ if node.earlier.is_some() => self.combine(node, inputs, ask).await?,
            _ => inputs[0].map(|rows| node.apply(Era::New, vec![rows]))?,
        })
    }

    /// The step's rows from these rows of its inputs, for each era apart where they differ.
    pub(super) async fn combine(&mut self, node: &Node, mut inputs: Vec<Rows>, ask: Ask) -> Outcome<Rows> {
        let differs = ask.era.is_none() && (node.earlier.is_some() || inputs.iter().any(Rows::differ));
        let checks_ties = ask.purpose != Purpose::Replace && !node.ties.is_empty();
        for rows in &mut inputs {
            if checks_ties {
                *rows = self.hold_all(std::mem::take(rows)).await?;
            } else if differs {
                rows.kept = self.hold(rows.kept.take()).await?;
            }
        }
        let eras = if differs { vec![Era::Old, Era::New] } else { vec![ask.era.unwrap_or(Era::New)] };
        let mut results = Vec::new();
        for era in eras {
            let parts = inputs.iter().zip(&node.inputs).map(|(rows, input)| rows.in_era(era, input.plan.schema()));
            let parts: Vec<_> = parts.try_collect()?;
            for ties in node.ties.iter().filter(|_| checks_ties) {
                if self.has_ties(&parts[0], ties).await? {
                    return Err(Refusal::NeedsState(node.keeper, "rows tie in an order that its result depends on"));
                }
            }
            results.push(applied(node, era, &parts)?);
        }
        let (new, old) = (results.pop().flatten(), results.pop().flatten());
        Ok(if differs { Rows::change(old, new) } else { Rows::of(new) })
    }

    async fn has_ties(&mut self, rows: &Option<Part>, Ties { keys, filter, values }: &Ties) -> Outcome<bool> {
        let mut counts = Vec::new();
        for exprs in [keys.clone(), [&keys[..], values].concat()] {
            let exprs = [filter.clone().unwrap_or(lit(true))].into_iter().chain(exprs).collect_vec();
            let Some(arrays) = self.values(&[rows], &exprs).await? else { return Ok(false) };
            let all = RecordBatch::try_from_iter(arrays.iter().map(|array| ("", array.clone())))?;
            let counted = filter_record_batch(&all, arrays[0].as_boolean())?;
            let compared = counted.project(&(1..counted.num_columns()).collect_vec())?;
            counts.push(KeySet::new(whole_rows(&[compared])?).distinct);
            if counts == [counted.num_rows()] {
                return Ok(false);
            }
        }
        Ok(counts[0] != counts[1])
    }

    /// All of a step's new rows, as a plan that a filter can be pushed down.
    pub(super) fn current<'f>(&'f mut self, node: &'f Node) -> BoxFuture<'f, Outcome<Option<Part>>> {
        async move {
            if node.kind == Kind::Scan {
                return Ok(self.scan_rows(node, &KeyValues::default(), None).await?.kept);
            }
            let mut inputs = Vec::new();
            for input in &node.inputs {
                inputs.push(self.current(input).await?);
            }
            Ok(applied(node, Era::New, &inputs)?)
        }
        .boxed()
    }

    /// The rows that pass a test, from a plan that has been optimised for it.
    pub(super) fn passing(
        &self,
        rows: &Option<Part>,
        test: datafusion::logical_expr::Expr,
    ) -> crate::Result<Option<Part>> {
        then(rows, |rows| Ok(self.session.state.optimize(&filtered(rows, test)?)?))
    }
}

/// A step over some rows of each input. `None` if it plainly gives no row.
pub fn applied(node: &Node, era: Era, inputs: &[Option<Part>]) -> crate::Result<Option<Part>> {
    use datafusion::logical_expr::JoinType::{Full, Inner, LeftSemi};
    let is_empty = match (&node.plan, inputs) {
        (_, []) => false,
        (LogicalPlan::Join(join), [left, right]) if join.join_type != Full => {
            left.is_none() || (right.is_none() && matches!(join.join_type, Inner | LeftSemi))
        }
        // A total has a row even when its input has none.
        (LogicalPlan::Aggregate(_), _) if node.definitions(0).iter().all(Option::is_none) => false,
        _ => inputs.iter().all(Option::is_none),
    };
    let plans = inputs.iter().zip(&node.inputs).map(|(rows, input)| match rows {
        Some(rows) => rows.plan.clone(),
        None => no_rows(&input.plan),
    });
    let unpaid = inputs.iter().flatten().map(|rows| rows.unpaid).sum();
    (!is_empty).then(|| Ok(Part::lazy(node.apply(era, plans.collect())?).owing(unpaid))).transpose()
}
