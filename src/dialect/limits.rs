//! How large and deep SQL may be. Plans are walked recursively on threads with small stacks, and a name that is used
//! twice doubles what it stands for, so both are bounded before DataFusion sees them.

use std::marker::PhantomData;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion, TreeNodeVisitor};
use datafusion::logical_expr::{Expr, LogicalPlan};

use super::refusal::rejected;
use crate::{Error, Result};

/// The most levels of brackets within brackets.
pub(super) const MAX_BRACKETS: usize = 64;
/// The most terms in one chain of `and`, `or`, `||` or `union`, which is flattened when it is planned.
pub(super) const MAX_CHAIN: usize = 2_000;
/// The most levels of one expression or plan.
pub(super) const MAX_DEPTH: usize = 400;
/// The most turns from a computation to a `case` within it. DataFusion works out the type of each such `case` twice.
const MAX_DOUBLINGS: usize = 14;
/// The most nodes of one expression, once aliases are written out.
const MAX_EXPR_NODES: usize = 100_000;
/// The most nodes of one plan, once CTEs and views are written out.
pub(crate) const MAX_PLAN_NODES: usize = 20_000;

/// Runs `work` on a stack that is enough for any recursion over `tokens` tokens. Only the pages touched cost anything.
pub(super) fn with_stack<T>(tokens: usize, work: impl FnOnce() -> T) -> T {
    stacker::grow((64 << 20) + tokens * 512, work)
}

pub(super) fn too_deep(limit: usize, what: &str) -> Error {
    Error::query(format!("the SQL is nested too deeply: the limit is {limit} {what}"))
        .with_hint("move part of it into a model that is materialized as a table")
}

pub(super) fn check_expr(expr: &Expr) -> Result<()> {
    let mut size = Size::new(MAX_EXPR_NODES);
    expr.visit(&mut size).map_err(rejected)?;
    size.check("an expression")?;
    if doublings(expr, false) > MAX_DOUBLINGS {
        return Err(too_deep(MAX_DOUBLINGS, "conditions within computations within conditions"));
    }
    Ok(())
}

/// `coalesce` counts twice, since it becomes a `case` with two copies of its arguments.
fn doublings(expr: &Expr, in_call: bool) -> usize {
    let (own, in_call) = match expr {
        Expr::ScalarFunction(call) if call.name() == "coalesce" => (2, false),
        Expr::ScalarFunction(_) => (0, true),
        Expr::Case(_) => (usize::from(in_call), false),
        _ => (0, in_call),
    };
    let mut deepest = 0;
    let visited = expr.apply_children(|child| {
        deepest = deepest.max(doublings(child, in_call));
        Ok(TreeNodeRecursion::Continue)
    });
    visited.map_or(own, |_| own + deepest)
}

pub(super) fn check_plan(plan: &LogicalPlan) -> Result<()> {
    let mut size = Size::new(MAX_PLAN_NODES);
    plan.visit_with_subqueries(&mut size).map_err(rejected)?;
    size.check("a query")
}

/// Measures a tree, and stops at the first limit that it passes.
struct Size<Node> {
    max_nodes: usize,
    nodes: usize,
    depth: usize,
    node: PhantomData<Node>,
}

impl<Node> Size<Node> {
    fn new(max_nodes: usize) -> Self {
        Self { max_nodes, nodes: 0, depth: 0, node: PhantomData }
    }

    fn check(&self, what: &str) -> Result<()> {
        if self.depth > MAX_DEPTH {
            return Err(too_deep(MAX_DEPTH, &format!("levels in {what}")));
        }
        if self.nodes > self.max_nodes {
            return Err(Error::query(format!(
                "{what} has over {} parts once its names are written out",
                self.max_nodes
            ))
            .with_hint("compute a repeated part once, in a subquery or in a model that is a table"));
        }
        Ok(())
    }
}

impl<'n, Node: TreeNode> TreeNodeVisitor<'n> for Size<Node> {
    type Node = Node;

    fn f_down(&mut self, _: &'n Node) -> datafusion::error::Result<TreeNodeRecursion> {
        self.nodes += 1;
        self.depth += 1;
        let within = self.nodes <= self.max_nodes && self.depth <= MAX_DEPTH;
        Ok(if within { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
    }

    fn f_up(&mut self, _: &'n Node) -> datafusion::error::Result<TreeNodeRecursion> {
        self.depth -= 1;
        Ok(TreeNodeRecursion::Continue)
    }
}
