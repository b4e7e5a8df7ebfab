//! An optimised plan as the steps that change rules know, each beside what it was at the last build.

use std::mem::discriminant;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::logical_expr::{
    Aggregate, Expr, ExprSchemable, FetchType, GroupingSet, JoinType, LogicalPlan, SkipType, Window,
};
use itertools::Itertools;

use super::plans::{all_of, columns, over, raised};
use super::rows::Era;
use super::{Outcome, Refusal};
use crate::dialect::sensitivity::{Sensitivity, of_aggregate, of_window};
use crate::engine::optimizer::joins::{swapped, with_inputs};
use crate::engine::optimizer::sources;
use crate::engine::plans::{any_node, has_subquery, scans, under_projections};
use crate::scan::Dataset;
use crate::{Error, Result};

#[derive(Clone)]
pub struct Node {
    /// Steps are numbered from the top, each before its inputs.
    pub(super) number: usize,
    pub(super) kind: Kind,
    pub(super) plan: LogicalPlan,
    /// The step at the last build, if the clock or a subquery gave its own expressions other constants.
    pub(super) earlier: Option<LogicalPlan>,
    pub(super) inputs: Vec<Node>,
    /// The rows of all the scans under it.
    pub rows: u64,
    /// Where tied rows would make the step's result depend on their order.
    pub(super) ties: Vec<Ties>,
    /// Whether the same rows could give another result even with no ties.
    pub(super) is_unstable: bool,
    pub(super) follows_order: bool,
    /// The step that keeps state if this one needs it: for a window, the last of those that pick its winners.
    pub(super) keeper: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Scan,
    /// Its rows are its own, and not a table's.
    Constant,
    RowWise,
    Union,
    Join,
    Groups,
    Window,
    /// A limit, with the sort under it.
    Top,
    /// A part of the plan that has no rule, by its name in a message.
    Opaque(&'static str),
}

/// Rows that agree in `keys`, and pass `filter`, must agree in `values`.
#[derive(Clone, PartialEq)]
pub(super) struct Ties {
    pub keys: Vec<Expr>,
    pub filter: Option<Expr>,
    pub values: Vec<Expr>,
}

impl Node {
    /// `earlier` is the plan at the last build, if that is not the same.
    pub fn of(plan: &LogicalPlan, earlier: Option<&LogicalPlan>) -> Outcome<Self> {
        let earlier = earlier.map(facing_left).transpose()?;
        Self::new(&facing_left(plan)?, earlier.as_ref(), &mut (0..))
    }

    fn new(
        plan: &LogicalPlan,
        earlier: Option<&LogicalPlan>,
        numbers: &mut std::ops::RangeFrom<usize>,
    ) -> Outcome<Self> {
        let (number, kind) = (numbers.next().unwrap_or_default(), kind_of(plan));
        let (own, inputs) = parts(plan, kind);
        let (mut has_moved, mut earlier_inputs) = (false, vec![None; inputs.len()]);
        if let Some(earlier) = earlier {
            let (then, inputs_then) = parts(earlier, kind_of(earlier));
            let is_alike = own.len() == then.len() && own.iter().zip(&then).all(|(own, then)| is_alike(own, then));
            if !is_alike || inputs.len() != inputs_then.len() {
                return Err(Refusal::Other("the clock or a subquery has given it another plan".into()));
            }
            has_moved = match kind {
                Kind::Opaque(_) => plan != earlier,
                _ => own.iter().zip(&then).any(|(own, then)| own.expressions() != then.expressions()),
            };
            earlier_inputs = inputs_then.into_iter().map(Some).collect();
        }
        let inputs = inputs.into_iter().zip(earlier_inputs).map(|(input, earlier)| Self::new(input, earlier, numbers));
        let inputs: Vec<_> = inputs.try_collect()?;
        let rows = match inputs[..] {
            [] => scans(plan).iter().filter_map(|scan| Dataset::behind(&scan.source)).map(Dataset::live_rows).sum(),
            _ => inputs.iter().map(|input| input.rows).sum(),
        };
        let (earlier, ties) = (earlier.filter(|_| has_moved).cloned(), Vec::new());
        let (plan, keeper, is_unstable, follows_order) = (plan.clone(), number, kind == Kind::Top, false);
        let mut node = Self { number, kind, plan, earlier, inputs, rows, ties, is_unstable, follows_order, keeper };
        node.note_sensitivity()?;
        Ok(node)
    }

    fn note_sensitivity(&mut self) -> Result<()> {
        let mut found = Vec::new();
        match (&self.plan, self.kind) {
            (_, Kind::Opaque(_)) => {
                let is_sensitive = &mut |node: &LogicalPlan| {
                    kind_of(node) == Kind::Top || sensitivities(node).is_ok_and(|all| !all.is_empty())
                };
                self.is_unstable = any_node(&self.plan, is_sensitive);
            }
            (_, Kind::RowWise) => self.keep_winners(),
            (plan, _) => found = sensitivities(plan)?,
        }
        for (sensitivity, mut ties) in found {
            self.follows_order |= sensitivity == Sensitivity::Order;
            match sensitivity {
                Sensitivity::Ties(keys) => {
                    ties.keys.extend(keys);
                    self.ties.extend((!self.ties.contains(&ties)).then_some(ties));
                }
                _ => self.is_unstable = true,
            }
        }
        Ok(())
    }

    /// Makes this step the keeper of a window under it, if only steps that narrow its rows lie between, and it has
    /// the partition's keys.
    fn keep_winners(&mut self) {
        let (mut path, mut below) = (Vec::new(), &*self);
        while below.only_narrows() {
            path.push(below);
            below = &below.inputs[0];
        }
        let filters = path.iter().any(|node| matches!(node.plan, LogicalPlan::Filter(_)));
        let has_key = |(key, _): &(Expr, Expr)| {
            path.iter().rev().try_fold(key.clone(), |key, node| raised(&key, &node.carried(0))).is_some()
        };
        if below.kind == Kind::Window && filters && below.carried(0).iter().all(has_key) {
            let (number, depth) = (self.number, path.len());
            (0..depth).fold(self, |node, _| &mut node.inputs[0]).keeper = number;
        }
    }

    fn only_narrows(&self) -> bool {
        match &self.plan {
            _ if self.kind != Kind::RowWise => false,
            LogicalPlan::Projection(own) => own.expr.len() <= own.input.schema().fields().len(),
            other => matches!(other, LogicalPlan::Filter(_) | LogicalPlan::SubqueryAlias(_)),
        }
    }

    /// Whether this is the keeper of a window that it filters.
    pub(super) fn has_winners(&self) -> bool {
        let window = std::iter::successors(Some(self), |node| node.only_narrows().then(|| &node.inputs[0])).last();
        self.kind == Kind::RowWise
            && window.is_some_and(|window| window.kind == Kind::Window && window.keeper == self.number)
    }

    pub(super) fn any(&self, test: &dyn Fn(&Self) -> bool) -> bool {
        test(self) || self.inputs.iter().any(|input| input.any(test))
    }

    /// Whether the order in which rows come decides the result of a function.
    pub fn depends_on_order(&self) -> bool {
        self.any(&|node| node.follows_order)
    }

    /// For a `limit` with no `order by`, the most rows that its input can have without their order deciding.
    pub(super) fn most_unordered_rows(&self) -> Option<usize> {
        let [LogicalPlan::Limit(limit)] = parts(&self.plan, self.kind).0[..] else { return None };
        let is_constant =
            under_projections(&limit.input).is_some_and(|(_, values)| !values.iter().any(Expr::any_column_refs));
        let rows = match (limit.get_skip_type(), limit.get_fetch_type()) {
            (Ok(SkipType::Literal(0)), Ok(FetchType::Literal(rows))) => rows.unwrap_or(usize::MAX),
            _ => 0,
        };
        Some(rows).filter(|_| !is_constant && self.kind == Kind::Top)
    }

    /// Why a change to its inputs would make it rebuild, if a step has no rule.
    pub fn gap(&self) -> Option<String> {
        match self.kind {
            Kind::Opaque(what) if self.rows > 0 => Some(unsupported(what)),
            _ => self.inputs.iter().find_map(Self::gap),
        }
    }

    /// Whether the same inputs give the same rows, unless some tie.
    pub(super) fn is_stable(&self) -> bool {
        !self.any(&|node| node.is_unstable)
    }

    /// The step as it is in an era, over other inputs.
    pub(super) fn apply(&self, era: Era, mut inputs: Vec<LogicalPlan>) -> Result<LogicalPlan> {
        let plan = self.earlier.as_ref().filter(|_| era == Era::Old).unwrap_or(&self.plan);
        match plan {
            _ if self.inputs.is_empty() => Ok(plan.clone()),
            LogicalPlan::Join(join) => Ok(with_inputs(join, inputs.remove(0).into(), inputs.remove(0).into())?),
            LogicalPlan::Union(_) => all_of(inputs, plan.schema()),
            _ => parts(plan, self.kind).0.into_iter().rev().try_fold(inputs.remove(0), |input, own| over(own, input)),
        }
    }

    /// The step's first columns as expressions over one input, where the rows with a value come from just those with it.
    pub(super) fn definitions(&self, input: usize) -> Vec<Option<Expr>> {
        let of = |plan: &LogicalPlan| match plan {
            LogicalPlan::Aggregate(groups) => shared_keys(groups),
            LogicalPlan::Filter(filter) => columns(&filter.input).into_iter().map(Some).collect(),
            other => sources(other).and_then(|all| all.into_iter().nth(input)).unwrap_or_default(),
        };
        let now = of(&self.plan).into_iter().map(|value| value.map(|value| value.unalias_nested().data));
        match self.earlier.as_ref().map(of) {
            None => now.collect(),
            Some(then) => {
                let same = |(now, then): (Option<Expr>, Option<Expr>)| {
                    now.filter(|now| then.is_some_and(|then| then.unalias_nested().data == *now))
                };
                now.zip(then).map(same).collect()
            }
        }
    }

    /// Values of an input's rows, each with the expression that has it in the step's own rows.
    pub(super) fn carried(&self, input: usize) -> Vec<(Expr, Expr)> {
        if let LogicalPlan::Window(window) = &self.plan {
            let then = self
                .earlier
                .iter()
                .filter_map(|plan| if let LogicalPlan::Window(own) = plan { Some(partition(own)) } else { None });
            let keys =
                then.fold(partition(window), |keys, then| keys.into_iter().filter(|key| then.contains(key)).collect());
            return keys.into_iter().map(|key| (key.clone(), key)).collect();
        }
        let pairs = self.definitions(input).into_iter().zip(columns(&self.plan));
        pairs.filter_map(|(value, column)| Some((value.filter(Expr::any_column_refs)?, column))).collect()
    }
}

pub(super) fn unsupported(what: &str) -> String {
    format!("incx cannot maintain {what}")
}

fn kind_of(plan: &LogicalPlan) -> Kind {
    match plan {
        _ if plan.expressions().iter().any(has_subquery) && !matches!(plan, LogicalPlan::TableScan(_)) => {
            Kind::Opaque("this kind of subquery")
        }
        LogicalPlan::TableScan(scan) if Dataset::behind(&scan.source).is_some() => Kind::Scan,
        LogicalPlan::TableScan(_) | LogicalPlan::Values(_) | LogicalPlan::EmptyRelation(_) => Kind::Constant,
        LogicalPlan::Sort(sort) if sort.fetch.is_none() => Kind::RowWise,
        LogicalPlan::Sort(_) | LogicalPlan::Limit(_) => Kind::Top,
        LogicalPlan::Filter(_)
        | LogicalPlan::Projection(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Unnest(_) => Kind::RowWise,
        LogicalPlan::Union(_) => Kind::Union,
        LogicalPlan::Join(_) => Kind::Join,
        LogicalPlan::Aggregate(_) => Kind::Groups,
        LogicalPlan::Window(_) => Kind::Window,
        LogicalPlan::RecursiveQuery(_) => Kind::Opaque("a recursive CTE"),
        _ => Kind::Opaque("a step of this query"),
    }
}

/// The plan nodes that make one step, from the top, and the step's inputs.
fn parts(plan: &LogicalPlan, kind: Kind) -> (Vec<&LogicalPlan>, Vec<&LogicalPlan>) {
    let mut own = vec![plan];
    if let (LogicalPlan::Limit(limit), Kind::Top) = (plan, kind) {
        let mut below = vec![&*limit.input];
        while let Some(node @ (LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_))) = below.last().copied()
            && kind_of(node) == Kind::RowWise
        {
            below.extend(node.inputs());
        }
        if matches!(below.last(), Some(LogicalPlan::Sort(_))) {
            own.extend(below);
        }
    }
    let inputs = if matches!(kind, Kind::Opaque(_)) { Vec::new() } else { own[own.len() - 1].inputs() };
    (own, inputs)
}

/// Whether two plan nodes differ at most in their expressions and their inputs.
fn is_alike(one: &LogicalPlan, other: &LogicalPlan) -> bool {
    let is_same = match (one, other) {
        (LogicalPlan::Join(a), LogicalPlan::Join(b)) => {
            (a.join_type, a.null_equality, a.null_aware, a.on.len())
                == (b.join_type, b.null_equality, b.null_aware, b.on.len())
        }
        (LogicalPlan::Sort(a), LogicalPlan::Sort(b)) => a.fetch == b.fetch,
        (LogicalPlan::EmptyRelation(a), LogicalPlan::EmptyRelation(b)) => a.produce_one_row == b.produce_one_row,
        (LogicalPlan::TableScan(a), LogicalPlan::TableScan(b)) => std::sync::Arc::ptr_eq(&a.source, &b.source),
        _ => discriminant(one) == discriminant(other),
    };
    let types = |plan: &LogicalPlan| plan.schema().fields().iter().map(|field| field.data_type().clone()).collect_vec();
    is_same && one.schema().columns() == other.schema().columns() && types(one) == types(other)
}

/// Makes each join that keeps its right side one that keeps its left.
fn facing_left(plan: &LogicalPlan) -> Result<LogicalPlan> {
    use JoinType::{Right, RightAnti, RightMark, RightSemi};
    let mirrored = plan.clone().transform_up(|node| match &node {
        LogicalPlan::Join(join) if matches!(join.join_type, Right | RightSemi | RightAnti | RightMark) => {
            swapped(join).map(Transformed::yes)
        }
        _ => Ok(Transformed::no(node)),
    });
    Ok(mirrored?.data)
}

/// An aggregate's key columns, each with its expression if every grouping set has it.
fn shared_keys(groups: &Aggregate) -> Vec<Option<Expr>> {
    match &groups.group_expr[..] {
        [Expr::GroupingSet(all @ GroupingSet::GroupingSets(sets))] => {
            let is_shared = |key: &&Expr| sets.iter().all(|set| set.contains(key));
            all.distinct_expr().into_iter().map(|key| Some(key).filter(is_shared).cloned()).collect()
        }
        [Expr::GroupingSet(_), ..] => Vec::new(),
        keys => keys.iter().cloned().map(Some).collect(),
    }
}

/// What all of a window's calls partition by.
fn partition(window: &Window) -> Vec<Expr> {
    let each = window.window_expr.iter().map(|call| match call.clone().unalias_nested().data {
        Expr::WindowFunction(call) => call.params.partition_by,
        _ => Vec::new(),
    });
    each.reduce(|keys, other| keys.into_iter().filter(|key| other.contains(key)).collect()).unwrap_or_default()
}

/// Each call of a plan node that depends on order, with the rows among which that order counts.
fn sensitivities(plan: &LogicalPlan) -> Result<Vec<(Sensitivity, Ties)>> {
    let (calls, input, keys) = match plan {
        LogicalPlan::Aggregate(groups) => (&groups.aggr_expr, &groups.input, shared_keys(groups)),
        LogicalPlan::Window(window) => (&window.window_expr, &window.input, Vec::new()),
        _ => return Ok(Vec::new()),
    };
    let keys = keys.into_iter().flatten().collect_vec();
    let each = calls.iter().map(|call| {
        let returns = call.get_type(input.schema())?;
        Ok(match call.clone().unalias_nested().data {
            Expr::AggregateFunction(call) => {
                let (args, filter) = (call.params.args, call.params.filter.map(|filter| *filter));
                let own = of_aggregate(&call.func, &args, filter.is_some(), &returns);
                (own, Ties { keys: keys.clone(), filter, values: args.into_iter().take(1).collect() })
            }
            Expr::WindowFunction(call) => {
                let (keys, values) = (call.params.partition_by.clone(), columns(input));
                // Set operations number the copies of a row, in any order.
                let has_copies = values
                    .iter()
                    .all(|value| keys.iter().any(|key| key.exists(|part| Ok(part == value)).unwrap_or(false)));
                let own = match of_window(&call, &returns) {
                    Sensitivity::Order if has_copies => Sensitivity::Ties(Vec::new()),
                    own => own,
                };
                (own, Ties { keys, filter: None, values })
            }
            _ => return Err(Error::internal("an aggregate or a window has a call of another kind")),
        })
    });
    each.filter_ok(|(own, _)| *own != Sensitivity::None).collect()
}
