//! The change of a step whose own expressions have changed, since the clock or a subquery's value has.

use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, binary_expr};

use super::keys::KeyValues;
use super::lookup::Ask;
use super::rows::{Era, Part, Rows, then};
use super::rules::Change;
use super::tree::Node;
use super::{Outcome, Propagation};

impl Propagation<'_> {
    /// The input's change through the step as it was, and then the new rows for which the step itself makes a difference.
    pub(super) async fn moved_change(&mut self, node: &Node) -> Outcome<Change> {
        let everything = Ok(Change::Touched(KeyValues::default()));
        let [leaves, enters] = match (&node.earlier, &node.plan) {
            (Some(LogicalPlan::Filter(then)), LogicalPlan::Filter(now)) => {
                [only(&then.predicate, &now.predicate), only(&now.predicate, &then.predicate)]
            }
            (Some(LogicalPlan::Projection(then)), LogicalPlan::Projection(now)) => {
                let pairs = then.expr.iter().zip(&now.expr).filter(|(then, now)| then != now);
                let differs = pairs.map(|(then, now)| {
                    binary_expr(then.clone().unalias(), Operator::IsDistinctFrom, now.clone().unalias())
                });
                // A constant differs in every row.
                let is_plain = |(then, (now, field)): (&Expr, (&Expr, &arrow::datatypes::FieldRef))| {
                    then == now || (now.any_column_refs() && !field.data_type().is_nested())
                };
                match differs.reduce(Expr::or) {
                    Some(test) if then.expr.iter().zip(now.expr.iter().zip(now.schema.fields())).all(is_plain) => {
                        [test.clone(), test]
                    }
                    _ => return everything,
                }
            }
            (_, LogicalPlan::Sort(sort)) if sort.fetch.is_none() => return self.change(&node.inputs[0]).await,
            _ => return everything,
        };
        let input = &node.inputs[0];
        let change = self.change(input).await?;
        let change = self.exact(input, change).await?.map(|rows| node.apply(Era::Old, vec![rows]))?;
        let rows = match input.any(&|below| below.is_unstable || !below.ties.is_empty()) {
            true => self.lookup(input, &KeyValues::default(), Ask::NEW).await?.kept,
            false => self.current(input).await?,
        };
        let is_one_test = leaves == enters;
        let leaving = self.hold(self.passing(&rows, leaves)?).await?;
        let entering = if is_one_test { leaving.clone() } else { self.passing(&rows, enters)? };
        let like = node.plan.schema();
        let old = Part::all(&[change.old, then(&leaving, |rows| node.apply(Era::Old, vec![rows]))?], like)?;
        let new = Part::all(&[change.new, then(&entering, |rows| node.apply(Era::New, vec![rows]))?], like)?;
        Ok(Change::Exact(self.net(Rows::change(old, new)).await?))
    }
}

/// The test that a row passes one filter and not another, in a form that prunes if only their bounds differ.
fn only(passed: &Expr, failed: &Expr) -> Expr {
    let known = split_conjunction(passed);
    let fails = split_conjunction(failed).into_iter().filter(|test| !known.contains(test)).map(|test| {
        let opposite =
            bound(test).filter(|(value, _)| known.iter().any(|own| bound(own).is_some_and(|own| own.0 == *value)));
        opposite.map_or_else(|| test.clone().is_not_true(), |(_, opposite)| opposite)
    });
    passed.clone().and(fails.reduce(Expr::or).unwrap_or(datafusion::logical_expr::lit(false)))
}

/// For a comparison with a constant, the value that it proves not NULL and the opposite comparison.
fn bound(test: &Expr) -> Option<(&Expr, Expr)> {
    use Operator::{Gt, GtEq, Lt, LtEq};
    let Expr::BinaryExpr(BinaryExpr { left, op: op @ (Gt | GtEq | Lt | LtEq), right }) = test else { return None };
    right.as_literal().filter(|limit| !limit.is_null() && !limit.data_type().is_nested())?;
    Some((left, binary_expr(*left.clone(), op.negate()?, *right.clone())))
}
