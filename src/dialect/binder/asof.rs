//! `asof` joins. Each right row holds from its own time until the next one of its keys, so a left row meets at most one.

use datafusion::functions_window::lead_lag::lead_udwf;
use datafusion::logical_expr::utils::{split_conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    BinaryExpr, Expr, JoinType, LogicalPlan, LogicalPlanBuilder, Operator, WindowFrame, WindowFunctionDefinition,
    binary_expr, ident, lit,
};
use itertools::Itertools;

use super::Binder;
use super::nodes::{build, filter_rows};
use crate::dialect::functions::{Clauses, Over};
use crate::dialect::refusal::refuse_if;
use crate::{Error, Result};

impl Binder<'_> {
    /// The right rows with the end of each one's period, and the condition that a left row's time comes before that.
    pub(super) fn closest(
        &self,
        right: LogicalPlan,
        kind: JoinType,
        conditions: &[Expr],
    ) -> Result<(LogicalPlan, Expr)> {
        let Terms { times: [own, other], op, keys, filters } = Terms::of(conditions, &right)?;
        let keeps_right = matches!(kind, JoinType::Right | JoinType::Full);
        let terms = conditions.iter().flat_map(split_conjunction).count();
        refuse_if(keeps_right && terms > keys.len() + 1, "a filter in the `on` of a right or full `asof` join")?;
        let (right, until) = (filters.into_iter().try_fold(right, filter_rows)?, self.make_up("until"));
        let order_by = vec![other.clone().sort(matches!(op, Operator::Gt | Operator::GtEq), false)];
        let over = Over { partition_by: keys.into_iter().unique().collect(), order_by, frame: None };
        let (lead, args) = (WindowFunctionDefinition::WindowUDF(lead_udwf()), vec![other, lit(1_i64)]);
        let next = over.call(lead, args, &Clauses::default(), WindowFrame::new(Some(true))).alias(&until);
        let is_before = binary_expr(own, op.negate().unwrap_or(op), ident(&until));
        Ok((build(LogicalPlanBuilder::from(right).window([next]))?, is_before.or(ident(until).is_null())))
    }
}

struct Terms {
    /// The left and the right side of the inequality.
    times: [Expr; 2],
    op: Operator,
    /// The right side of each `=`.
    keys: Vec<Expr>,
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
                Operator::Eq | Operator::IsNotDistinctFrom => keys.push(other),
                Operator::Gt | Operator::GtEq | Operator::Lt | Operator::LtEq if inequality.is_none() => {
                    inequality = Some((own, op, other));
                }
                _ => return Err(wrong()),
            }
        }
        let (own, op, other) = inequality.ok_or_else(wrong)?;
        Ok(Self { times: [own, other], op, keys, filters })
    }
}
