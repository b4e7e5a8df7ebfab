//! `asof` joins. The times of both sides are sorted together to find the closest, so that the join needs only `=`.

use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::utils::{split_conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    BinaryExpr, Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, WindowFrame, WindowFunctionDefinition,
    binary_expr, ident, lit, when,
};
use itertools::Itertools;

use super::Binder;
use super::nodes::{build, extend, filter_rows, numbered, project, union_of};
use crate::dialect::functions::{Clauses, Over};
use crate::dialect::refusal::{refuse_if, rejected};
use crate::{Error, Result};

impl Binder<'_> {
    /// The closest right row for each of the left's keys and times, and the further condition that pairs them.
    pub(super) fn closest(
        &self,
        left: &LogicalPlan,
        right: LogicalPlan,
        kind: JoinType,
        conditions: &[Expr],
    ) -> Result<(LogicalPlan, Expr)> {
        let Terms { own, op, other, equalities, filters } = Terms::of(conditions, &right)?;
        let keeps_right = matches!(kind, JoinType::Right | JoinType::Full);
        let terms = conditions.iter().flat_map(split_conjunction).count();
        refuse_if(keeps_right && terms > own.len(), "a filter in the `on` of a right or full `asof` join")?;
        let right = filters.into_iter().try_fold(right, filter_rows)?;
        let names = own.iter().map(|_| self.make_up("key")).collect_vec();
        let matched = self.make_up("closest");
        let wanted = LogicalPlanBuilder::from(project(left.clone(), own.clone(), &names)?);
        let wanted = build(wanted.filter(ident(&names[0]).is_not_null()).and_then(LogicalPlanBuilder::distinct))?;
        let times = self.closest_times(wanted, project(right.clone(), other.clone(), &names)?, op, &matched)?;

        // Of the right rows that share keys and a time, one is taken.
        let copy = self.make_up("copy");
        let offered = names.iter().map(|_| self.make_up("key")).collect_vec();
        let right = extend(right, other.into_iter().zip(&offered).map(|(value, name)| value.alias(name)))?;
        let right = numbered(right, offered.iter().map(ident).collect(), Vec::new(), &copy)?;
        let found = std::iter::once(&matched).chain(&names[1..]).zip(&offered);
        let found = found.zip(equalities).map(|((a, b), op)| binary_expr(ident(a), op, ident(b)));
        let found = found.chain([ident(copy).eq(lit(1_u64))]).collect_vec();
        let kind = if keeps_right { JoinType::Left } else { JoinType::Inner };
        let right = build(LogicalPlanBuilder::from(right).join_on(times, kind, found))?;
        Ok((right, own[0].clone().eq(ident(&names[0]))))
    }

    /// The rows of `wanted`, each with the closest time of `offered` as `matched`. Both have a time, and then the keys.
    fn closest_times(
        &self,
        wanted: LogicalPlan,
        offered: LogicalPlan,
        op: Operator,
        matched: &str,
    ) -> Result<LogicalPlan> {
        let mut keys = wanted.schema().fields().iter().map(|field| ident(field.name())).collect_vec();
        let (time, is_offered) = (keys.remove(0), self.make_up("side"));
        let marked = |rows, mark: bool| extend(rows, [lit(mark).alias(&is_offered)]);
        let both = LogicalPlanBuilder::from(union_of(vec![marked(wanted, false)?, marked(offered, true)?])?);
        let looks_back = matches!(op, Operator::Gt | Operator::GtEq);
        let is_strict = matches!(op, Operator::Gt | Operator::Lt);
        let order_by = vec![time.clone().sort(looks_back, false), ident(&is_offered).sort(is_strict, false)];
        let latest = WindowFunctionDefinition::AggregateUDF(if looks_back { max_udaf() } else { min_udaf() });
        let offer = when(ident(&is_offered), time).end().map_err(rejected)?;
        let over = Over { partition_by: keys, order_by, frame: None };
        let closest = over.call(latest, vec![offer], &Clauses::default(), WindowFrame::new(Some(true)));
        let is_answer = (!ident(is_offered)).and(ident(matched).is_not_null());
        build(both.window([closest.alias(matched)]).and_then(|rows| rows.filter(is_answer)))
    }
}

/// The two sides of the inequality, and then of each `=`.
struct Terms {
    own: Vec<Expr>,
    op: Operator,
    other: Vec<Expr>,
    /// The operator that matches each pair of sides, once the closest time is known.
    equalities: Vec<Operator>,
    /// What a right row must pass before it can be the closest.
    filters: Vec<Expr>,
}

impl Terms {
    fn of(conditions: &[Expr], right: &LogicalPlan) -> Result<Self> {
        let wrong = || Error::query("an `asof` join takes one inequality between its sides, and any number of `=`");
        let reads = |expr: &Expr, is_right: bool| {
            expr.any_column_refs()
                && expr.column_refs().iter().all(|column| right.schema().has_column(column) == is_right)
        };
        let (mut keys, mut inequality, mut filters) = (Vec::new(), None, Vec::new());
        for term in conditions.iter().cloned().flat_map(split_conjunction_owned) {
            if reads(&term, true) {
                filters.push(term);
                continue;
            }
            if reads(&term, false) || !term.any_column_refs() {
                continue;
            }
            let Expr::BinaryExpr(BinaryExpr { left: a, op, right: b }) = term else { return Err(wrong()) };
            let (own, op, other) = match op.swap() {
                _ if reads(&a, false) && reads(&b, true) => (*a, op, *b),
                Some(op) if reads(&a, true) && reads(&b, false) => (*b, op, *a),
                _ => return Err(wrong()),
            };
            match op {
                Operator::Eq | Operator::IsNotDistinctFrom => keys.push((own, other, op)),
                Operator::Gt | Operator::GtEq | Operator::Lt | Operator::LtEq if inequality.is_none() => {
                    inequality = Some((own, op, other));
                }
                _ => return Err(wrong()),
            }
        }
        let (own, op, other) = inequality.ok_or_else(wrong)?;
        let (own, other, equalities) = std::iter::once((own, other, Operator::Eq)).chain(keys).multiunzip();
        Ok(Self { own, op, other, equalities, filters })
    }
}
