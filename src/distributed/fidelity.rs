//! Whether operators and expressions came through serialisation unchanged.

use std::fmt::Display;
use std::sync::Arc;

use arrow::datatypes::FieldRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::physical_expr::expressions::{CastExpr, DynamicFilterPhysicalExpr};
use datafusion::physical_expr::window::{PlainAggregateWindowExpr, SlidingAggregateWindowExpr};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{ExecutionPlanProperties, WindowExpr, displayable};

use super::Plan;
use crate::{Error, Result};

type Expr = Arc<dyn PhysicalExpr>;

pub fn changed(what: &dyn Display) -> Error {
    Error::internal(format!("`{}` would not reach an executor unchanged", what.to_string().trim()))
}

pub fn check_same(sent: &Plan, received: &Plan) -> Result<()> {
    let shown = |plan: &Plan| displayable(plan.as_ref()).one_line().to_string();
    let keeps_order = match sent.equivalence_properties().output_ordering() {
        Some(order) => received.equivalence_properties().ordering_satisfy(order)?,
        None => true,
    };
    let is_same = shown(sent) == shown(received)
        && pairs_up(sent.schema().fields(), received.schema().fields(), same_column)
        && keeps_order
        && sent.fetch() == received.fetch()
        && pairs_up(&expressions(sent)?, &expressions(received)?, same_expr)
        && !windows(sent).iter().any(is_reversed_aggregate)
        && sent.children().len() == received.children().len();
    if !is_same {
        return Err(changed(&shown(sent)));
    }
    sent.children().into_iter().zip(received.children()).try_for_each(|(sent, received)| check_same(sent, received))
}

/// Equality, but for the session's settings that each function call holds, and the name that each cast does.
pub fn same_expr(sent: &Expr, received: &Expr) -> bool {
    let children = |expr: &Expr| expr.children().into_iter().cloned().collect::<Vec<_>>();
    let is_same_node = if let Some((sent, received)) = both::<ScalarFunctionExpr>(sent, received) {
        sent.fun() == received.fun() && sent.return_type() == received.return_type()
    } else if let Some((sent, received)) = both::<CastExpr>(sent, received) {
        sent.cast_type() == received.cast_type() && sent.cast_options() == received.cast_options()
    } else if sent.children().is_empty() || sent.children().len() != received.children().len() {
        sent == received
    } else {
        let on_sent = |expr: &Expr| expr.clone().with_new_children(children(sent)).ok();
        on_sent(sent).is_some_and(|sent| Some(sent) == on_sent(received))
    };
    is_same_node && pairs_up(&children(sent), &children(received), same_expr)
}

fn same_column(sent: &FieldRef, received: &FieldRef) -> bool {
    (sent.name(), sent.data_type()) == (received.name(), received.data_type())
}

fn both<'a, T: PhysicalExpr>(one: &'a Expr, other: &'a Expr) -> Option<(&'a T, &'a T)> {
    one.downcast_ref().zip(other.downcast_ref())
}

fn pairs_up<T>(these: &[T], those: &[T], is_same: fn(&T, &T) -> bool) -> bool {
    these.len() == those.len() && these.iter().zip(those).all(|(this, that)| is_same(this, that))
}

/// A node's expressions, but for the bound that a sort with a limit keeps for itself.
fn expressions(plan: &Plan) -> Result<Vec<Expr>> {
    let mut found = Vec::new();
    plan.apply_expressions(&mut |expr| {
        found.extend(expr.downcast_ref::<DynamicFilterPhysicalExpr>().is_none().then(|| expr.clone()));
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}

fn windows(plan: &Plan) -> &[Arc<dyn WindowExpr>] {
    let whole = plan.downcast_ref::<WindowAggExec>().map(WindowAggExec::window_expr);
    let bounded = plan.downcast_ref::<BoundedWindowAggExec>().map(BoundedWindowAggExec::window_expr);
    whole.or(bounded).unwrap_or_default()
}

/// Serialisation drops the flag that puts a reversed aggregate's items back in order.
fn is_reversed_aggregate(window: &Arc<dyn WindowExpr>) -> bool {
    let plain = window.as_any().downcast_ref().map(PlainAggregateWindowExpr::get_aggregate_expr);
    let aggregate =
        plain.or_else(|| window.as_any().downcast_ref().map(SlidingAggregateWindowExpr::get_aggregate_expr));
    aggregate.is_some_and(|aggregate| aggregate.is_reversed())
}
