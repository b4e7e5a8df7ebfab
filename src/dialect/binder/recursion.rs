//! Recursive CTEs that are run round by round: DuckDB's `using key` and `recurring.t`, and steps that read the CTE twice.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, ident};
use datafusion::sql::sqlparser::ast::{self, SelectItem, SetExpr, SetOperator, SetQuantifier};
use itertools::Itertools;

use super::arguments::{arguments, positional};
use super::decorrelate::outer_columns;
use super::nodes::{numbered, project, scan_of};
use super::rows::{Rows, has_aggregate};
use super::scope::{Input, Scope, same_name, unknown_column};
use super::{Binder, Relation};
use crate::dialect::functions::Clauses;
use crate::dialect::refusal::{excerpt, refuse_if};
use crate::dialect::syntax::RECURRING;
use crate::engine::operators::recursion::{Keyed, Recursion, Slot};
use crate::{Error, Result};

/// The two halves of a recursive CTE, and the items of its `using key`.
pub(super) struct Halves<'a> {
    pub cte: &'a ast::Cte,
    pub start: &'a SetExpr,
    pub quantifier: SetQuantifier,
    pub step: &'a SetExpr,
    pub key: Option<&'a [SelectItem]>,
}

impl Binder<'_> {
    pub(super) fn rounds(&self, halves: &Halves, outer: Option<&Scope>) -> Result<Relation> {
        let Halves { cte, quantifier, key, .. } = *halves;
        refuse_if(self.open_steps.get() > 0, "`using key` within the step of another recursive CTE")?;
        let first = self.body(halves.start, outer)?;
        let start = first.clone().rename(&cte.alias)?;
        let names = start.names.clone();
        let start = start.into_result(self.dialect)?;
        let keyed = key.map(|key| self.keyed(key, &start, &names)).transpose()?;
        let result = keyed.as_ref().map_or(&start, |keyed| &keyed.merge);
        let is_distinct = quantifier != SetQuantifier::All;
        let (total, fresh) = (Slot::like(result), Slot::like(result));
        let working = Slot::like(if is_distinct { result } else { &start });

        let name = &cte.alias.name.value;
        let own = vec![
            (name.clone(), self.slot(&working, &names)?),
            (format!("{RECURRING}.{name}"), self.slot(&total, &names)?),
        ];
        let step = self.step(halves.step, own, outer)?;
        let recurs = working.is_read() || total.is_read();
        if keyed.is_none() && !recurs {
            return self.combine(vec![first, step], SetOperator::Union, quantifier);
        }
        let step = self.step_like(step, &start, quantifier)?;
        let is_correlated = !outer_columns(&start).is_empty() || !outer_columns(&step).is_empty();
        refuse_if(is_correlated, "a recursive CTE that reads an outer row")?;
        let changed = || -> Result<LogicalPlan> {
            let sides = vec![self.slot(&fresh, &names)?, self.slot(&total, &names)?];
            Ok(self.combine(sides, SetOperator::Except, SetQuantifier::None)?.plan)
        };
        let changed = is_distinct.then(changed).transpose()?;
        let rows = Recursion { start, step, recurs, working, total, fresh, changed, keyed }.table(self.state)?;
        Ok(Relation { plan: self.once(scan_of(self.make_up("rounds"), rows)?)?, names })
    }

    /// The second half of a recursive CTE, in which `own` are the CTE's names.
    pub(super) fn step(&self, step: &SetExpr, own: Vec<(String, Relation)>, outer: Option<&Scope>) -> Result<Relation> {
        let visible = self.ctes.borrow().len();
        self.ctes.borrow_mut().extend(own);
        self.open_steps.set(self.open_steps.get() + 1);
        let step = self.body(step, outer);
        self.open_steps.set(self.open_steps.get() - 1);
        self.ctes.borrow_mut().truncate(visible);
        step
    }

    /// A step's rows with the names and types of the start's.
    pub(super) fn step_like(
        &self,
        step: Relation,
        start: &LogicalPlan,
        quantifier: SetQuantifier,
    ) -> Result<LogicalPlan> {
        let fields = start.schema().fields();
        if step.names.len() != fields.len() || quantifier.to_string().contains("BY NAME") {
            return Err(Error::query("both halves of a recursive CTE must have the same columns, in the same order"));
        }
        let values = step.values().into_iter().zip(fields);
        let exprs: Vec<_> =
            values.map(|(v, field)| v.cast(field.data_type(), self.dialect).map(|v| v.expr)).try_collect()?;
        project(step.plan, exprs, &fields.iter().map(|field| field.name().clone()).collect_vec())
    }

    fn slot(&self, slot: &Slot, names: &[String]) -> Result<Relation> {
        Ok(Relation { plan: scan_of(self.make_up("slot"), slot.table()?)?, names: names.to_vec() })
    }

    /// Groups rows by the key. A column with no aggregate of its own takes its last value.
    fn keyed(&self, items: &[SelectItem], start: &LogicalPlan, names: &[String]) -> Result<Keyed> {
        let given = Slot::like(start);
        let rows = self.slot(&given, names)?;
        let inputs = names.iter().cloned().zip(rows.values());
        let inputs = inputs.map(|(name, value)| Input { table: [].into(), name, value, replaced: false }).collect_vec();
        let number = self.make_up("row");
        let rows = numbered(rows.plan, Vec::new(), Vec::new(), &number)?;
        let order = vec![(ident(number).sort(true, false), DataType::UInt64)];
        let scope = Scope { inputs: &inputs, order: &order, ..Scope::default() };

        let (mut keys, mut columns) = (Vec::new(), vec![None::<Expr>; names.len()]);
        for item in items {
            let wrong =
                || Error::query(format!("`using key` takes columns and their aggregates, not {}", excerpt(item)));
            let (written, name) = target(item).ok_or_else(wrong)?;
            let place = names.iter().position(|known| same_name(known, &name.value));
            let place = place.ok_or_else(|| unknown_column(name, names.iter().map(String::as_str)))?;
            let value = self.expr(written, &scope)?.expr;
            match (written, &columns[place]) {
                (ast::Expr::Identifier(_), _) if keys.contains(&inputs[place].value.expr) => continue,
                (_, Some(_)) => return Err(Error::query(format!("`using key` names `{}` twice", name.value))),
                (ast::Expr::Identifier(_), None) => keys.push(inputs[place].value.expr.clone()),
                _ if has_aggregate(&value) => {}
                _ => return Err(wrong()),
            }
            columns[place] = Some(if has_aggregate(&value) { value } else { inputs[place].value.expr.clone() });
        }
        if keys.is_empty() {
            return Err(Error::query("`using key` needs a column that is not aggregated"));
        }
        let keeps_last = columns.iter().flatten().count() == keys.len();
        let picked = |name: &'static str, input: &Input| -> Result<Expr> {
            let clauses = Clauses { order_by: order.clone(), ..Clauses::default() };
            Ok(self.apply_with(name, vec![input.value.clone()], clauses)?.expr)
        };
        let columns = columns.into_iter().zip(&inputs).map(|(column, input)| match column {
            // Grouping would take the sign from -0.0.
            Some(key) if input.value.data_type.is_floating() && keys.contains(&key) => picked("first", input),
            Some(column) => Ok(column),
            None => picked("last", input),
        });
        let columns: Vec<_> = columns.try_collect()?;
        let grouped = Rows::new(self, &inputs, rows).group(&keys.into(), columns.iter())?;
        Ok(Keyed { given, merge: grouped.project(columns, names)?, keeps_last })
    }
}

/// Whether a plan is sure to give a row.
pub(super) fn has_rows(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::EmptyRelation(rows) => rows.produce_one_row,
        LogicalPlan::Values(rows) => !rows.values.is_empty(),
        LogicalPlan::Projection(_) | LogicalPlan::SubqueryAlias(_) => plan.inputs().into_iter().all(has_rows),
        _ => false,
    }
}

/// Whether a plan is sure to give no rows when a table has none.
pub(super) fn needs_rows_of(plan: &LogicalPlan, table: &str) -> bool {
    let needs = |plan: &LogicalPlan| needs_rows_of(plan, table);
    match plan {
        LogicalPlan::TableScan(scan) => scan.table_name.table() == table,
        LogicalPlan::Join(join) => match join.join_type {
            JoinType::Inner | JoinType::LeftSemi | JoinType::RightSemi => needs(&join.left) || needs(&join.right),
            JoinType::Left | JoinType::LeftAnti | JoinType::LeftMark => needs(&join.left),
            JoinType::Right | JoinType::RightAnti | JoinType::RightMark => needs(&join.right),
            JoinType::Full => needs(&join.left) && needs(&join.right),
        },
        LogicalPlan::Aggregate(total) if matches!(total.group_expr[..], [] | [Expr::GroupingSet(_)]) => false,
        LogicalPlan::RecursiveQuery(inner) => needs(&inner.static_term),
        other => !other.inputs().is_empty() && other.inputs().into_iter().all(needs),
    }
}

/// An item of `using key`, and the column that it gives: an aggregate's is its alias, or else its first argument.
fn target(item: &SelectItem) -> Option<(&ast::Expr, &ast::Ident)> {
    match item {
        SelectItem::UnnamedExpr(written @ ast::Expr::Identifier(name)) => Some((written, name)),
        SelectItem::ExprWithAlias { expr: written @ ast::Expr::Function(_), alias } => Some((written, alias)),
        SelectItem::UnnamedExpr(written @ ast::Expr::Function(call)) => match positional(arguments(call).first()?)? {
            ast::Expr::Identifier(name) => Some((written, name)),
            _ => None,
        },
        _ => None,
    }
}
