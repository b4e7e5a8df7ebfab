//! A change as one query. Each of its rows has the place of a stored row, the number of the clause that acts on it, and
//! then the values of every clause, which are NULL for the other clauses' rows.
//!
//! The query is put together from the statement's own expressions, so it means what they would in any query, and its
//! errors point into the statement. Columns that an update leaves alone are not part of it.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, Distinct, Expr, Ident, Join, JoinOperator, SelectItem, SetExpr, TableFactor,
    TableWithJoins,
};
use datafusion::sql::sqlparser::tokenizer::{Location, Span};
use itertools::Itertools;

use super::Name;
use super::change::{Change, Clause, Effect, Rows, Side, Values};
use super::compose::{
    alias, alone, binary, case, column_of, default_of, derived, fragment, number, or_default, quoted, select,
};
use crate::dialect::limits::with_stack;
use crate::dialect::syntax::{Parsed, visit_outside_subqueries};
use crate::dialect::types;
use crate::scan::Dataset;
use crate::{Error, Result};
use incx_storage::format::{Column, Dialect, TableSchema, find_name};

/// The name under which the query reads the table that is being changed.
pub(crate) const TARGET_TABLE: &str = "__incx_target";
const SOURCE_TABLE: &str = "__incx_source";
const SOURCE_MARK: &str = "__incx_in_source";
const CLAUSE_COLUMN: &str = "__incx_clause";

pub(crate) struct Lowered {
    pub query: Parsed,
    /// A step for each clause that does something, in the order of their values.
    pub steps: Vec<Step>,
}

pub(crate) struct Step {
    /// The clause's number.
    pub clause: i64,
    pub effect: Effect,
    /// The table's columns that the clause has values for.
    pub columns: Vec<usize>,
    /// What the error says, if that is its effect.
    pub message: String,
}

impl Change {
    /// A query with the columns of the source, if they must be known before the change can be lowered.
    pub(crate) fn source(&self, dialect: Dialect) -> Result<Option<Parsed>> {
        let source = match &self.rows {
            Rows::New(query) => derived(query.clone(), None),
            Rows::Paired { source, .. } => TableFactor::clone(source),
            Rows::Stored { .. } => return Ok(None),
        };
        let mut query = select("select *", dialect, |select| select.from = vec![alone(source)])?;
        query.with.clone_from(&self.with);
        Parsed::of(query, dialect).map(Some)
    }

    /// The number of values in each row of an `insert ... values`.
    pub(crate) fn listed_width(&self) -> Option<usize> {
        let Rows::New(query) = &self.rows else { return None };
        let SetExpr::Values(values) = query.body.as_ref() else { return None };
        values.rows.first().map(|row| row.content.len())
    }

    /// The query for a table that is to have the columns `table`, given the names of the source's columns.
    pub(crate) fn lower(&self, table: &TableSchema, source: &[String], dialect: Dialect) -> Result<Lowered> {
        let target = self.alias.clone().unwrap_or_else(|| quoted(self.table.last()));
        let (source_name, source_columns) = match &self.rows {
            Rows::Paired { source: factor, .. } => (name_of(factor), source.to_vec()),
            _ => (None, (1..=source.len()).map(|at| format!("column{at}")).collect()),
        };
        let source_name = source_name.unwrap_or_else(|| Ident::new(SOURCE_TABLE));
        let lowering = Lowering { change: self, table, target, source_name, source, source_columns, dialect };
        with_stack(0, || lowering.lower()).map_err(|error| self.table.blame(error))
    }
}

fn name_of(factor: &TableFactor) -> Option<Ident> {
    match factor {
        TableFactor::Table { alias: Some(alias), .. }
        | TableFactor::Derived { alias: Some(alias), .. }
        | TableFactor::Function { alias: Some(alias), .. }
        | TableFactor::TableFunction { alias: Some(alias), .. }
        | TableFactor::UNNEST { alias: Some(alias), .. } => Some(alias.name.clone()),
        TableFactor::Table { name, .. } => name.0.last()?.as_ident().cloned(),
        _ => None,
    }
}

struct Lowering<'a> {
    change: &'a Change,
    table: &'a TableSchema,
    target: Ident,
    source_name: Ident,
    /// The source's names for its columns, and the query's. An insert's source may repeat a name.
    source: &'a [String],
    source_columns: Vec<String>,
    dialect: Dialect,
}

impl Lowering<'_> {
    fn lower(&self) -> Result<Lowered> {
        let Change { rows, clauses, with, .. } = self.change;
        let is_paired = matches!(rows, Rows::Paired { .. });
        let row = if matches!(rows, Rows::New(_)) { number(0) } else { self.place() };
        let tests = clauses.iter().enumerate().map(|(at, clause)| (self.test(clause), number(at)));
        let chosen = if is_paired { case(tests) } else { number(0) };
        let mut items = vec![(row, "__incx_place".to_owned()), (chosen, CLAUSE_COLUMN.to_owned())];
        let mut steps = Vec::new();
        for (at, clause) in clauses.iter().enumerate() {
            let Some(effect) = clause.effect else { continue };
            let (columns, values): (Vec<_>, Vec<_>) = self.values(clause)?.into_iter().unzip();
            // A value is computed only for its own clause's rows, since it may fail for others.
            let is_chosen = binary(Expr::Identifier(Ident::new(CLAUSE_COLUMN)), BinaryOperator::Eq, number(at));
            for value in values {
                let value = if is_paired { case([(is_chosen.clone(), value)]) } else { value };
                items.push((value, format!("__incx_value_{}", items.len())));
            }
            let message = if let Values::Message(text) = &clause.values { text.clone() } else { String::new() };
            steps.push(Step { clause: at as i64, effect, columns, message });
        }
        let from = self.from(&steps)?;
        let mut query = select("select 1", self.dialect, |select| {
            let item = |(expr, name): (Expr, String)| SelectItem::ExprWithAlias { expr, alias: Ident::new(name) };
            (select.projection, select.from) = (items.into_iter().map(item).collect(), from);
            if let Rows::Stored { others, condition } = rows {
                select.selection = condition.as_deref().cloned();
                // Several matches that give a row the same values are as good as one.
                let updates = steps.iter().any(|step| step.effect == Effect::Update);
                select.distinct = (updates && !others.is_empty()).then_some(Distinct::Distinct);
            }
        })?;
        query.with.clone_from(with);
        Ok(Lowered { query: Parsed::of(query, self.dialect)?, steps })
    }

    /// The stored row's place. An error about that column points at the table's name, since the user did not write it.
    fn place(&self) -> Expr {
        let start = self.change.table.position.map(|at| Location::new(at.line as u64, at.column as u64));
        let span = start.map_or(Span::empty(), |start| start.span_to(start));
        Expr::CompoundIdentifier(vec![self.target.clone(), Ident { span, ..quoted(Dataset::PLACE_COLUMN) }])
    }

    fn has_side(&self, side: Side) -> bool {
        self.change.clauses.iter().any(|clause| clause.side == side)
    }

    /// The table comes last, since a join holds its left side in memory.
    fn from(&self, steps: &[Step]) -> Result<Vec<TableWithJoins>> {
        let mut target = fragment(TARGET_TABLE, self.dialect, |parser| parser.parse_table_factor())?;
        if let TableFactor::Table { alias: named, .. } = &mut target {
            *named = alias(self.target.clone(), &[]);
        }
        Ok(match &self.change.rows {
            Rows::New(query) => {
                let mut query = query.clone();
                if let (SetExpr::Values(values), [step]) = (query.body.as_mut(), steps) {
                    for (at, &column) in step.columns.iter().enumerate().take(self.source.len()) {
                        let values = values.rows.iter_mut().filter_map(|row| row.content.get_mut(at));
                        self.type_values(values.collect(), &self.table.columns[column])?;
                    }
                }
                vec![alone(derived(query, alias(self.source_name.clone(), &self.source_columns)))]
            }
            Rows::Stored { others, .. } => others.iter().cloned().chain([alone(target)]).collect(),
            Rows::Paired { source, on } => {
                let (mut source, on) = (TableFactor::clone(source), on.as_ref().clone());
                if self.has_side(Side::TargetOnly) || name_of(&source).is_none() {
                    let marked = format!("select *, true as {SOURCE_MARK}");
                    let marked = select(&marked, self.dialect, |select| select.from = vec![alone(source.clone())])?;
                    source = derived(marked, alias(self.source_name.clone(), &[]));
                }
                let join_operator = match (self.has_side(Side::SourceOnly), self.has_side(Side::TargetOnly)) {
                    (true, true) => JoinOperator::FullOuter(on),
                    (true, false) => JoinOperator::Left(on),
                    (false, true) => JoinOperator::Right(on),
                    (false, false) => JoinOperator::Inner(on),
                };
                vec![TableWithJoins {
                    relation: source,
                    joins: vec![Join { relation: target, global: false, join_operator }],
                }]
            }
        })
    }

    /// Each value of `insert ... values` goes straight to its column's type, whatever the values in other rows are.
    fn type_values(&self, values: Vec<&mut Expr>, column: &Column) -> Result<()> {
        let spelt = fragment(&column.kind.to_string(), self.dialect, |parser| parser.parse_data_type()).ok();
        let spelt =
            spelt.filter(|spelt| !column.kind.arrow().is_nested() && types::resolve(spelt, self.dialect).is_ok());
        for value in values {
            let expr = Box::new(or_default(std::mem::replace(value, number(0)), column, self.dialect)?);
            *value = match spelt.clone() {
                Some(data_type) => Expr::Cast { kind: CastKind::Cast, expr, data_type, array: false, format: None },
                None => *expr,
            };
        }
        Ok(())
    }

    /// Whether a pair of rows is one that the clause acts on, unless an earlier clause does.
    fn test(&self, clause: &Clause) -> Expr {
        let row = Box::new(column_of(&self.target, Dataset::PLACE_COLUMN));
        let mark = Box::new(column_of(&self.source_name, SOURCE_MARK));
        let side = match clause.side {
            Side::SourceOnly => Expr::IsNull(row),
            Side::TargetOnly => Expr::IsNull(mark),
            Side::Both if self.has_side(Side::TargetOnly) => {
                binary(Expr::IsNotNull(row), BinaryOperator::And, Expr::IsNotNull(mark))
            }
            Side::Both => Expr::IsNotNull(row),
        };
        let Some(more) = &clause.condition else { return side };
        binary(side, BinaryOperator::And, self.seen_from(clause.side, more))
    }

    /// Qualifies the bare names of one table's columns, in a clause that cannot see the other table.
    fn seen_from(&self, side: Side, written: &Expr) -> Expr {
        let (table, columns): (_, Vec<_>) = match side {
            Side::Both => return written.clone(),
            Side::SourceOnly => (&self.source_name, self.source.iter().map(String::as_str).collect()),
            Side::TargetOnly => (&self.target, self.table.names().collect()),
        };
        let mut expr = written.clone();
        visit_outside_subqueries(&mut expr, |part| {
            if let Expr::Identifier(name) = part
                && find_name(columns.iter().copied(), &name.value).is_some()
            {
                *part = Expr::CompoundIdentifier(vec![table.clone(), name.clone()]);
            }
        });
        expr
    }

    /// The columns that a clause gives values to, each with its value.
    fn values(&self, clause: &Clause) -> Result<Vec<(usize, Expr)>> {
        let sent = || self.source_columns.iter().map(|name| column_of(&self.source_name, name)).collect_vec();
        let (columns, values) = match &clause.values {
            Values::None | Values::Message(_) => (Vec::new(), Vec::new()),
            Values::Listed(names, values) => {
                (self.places(names)?, values.iter().map(|value| self.seen_from(clause.side, value)).collect())
            }
            Values::ByPosition(names) => (self.places(names)?, sent()),
            Values::ByName => {
                let names = self.source.iter().map(|name| Name { parts: vec![name.clone()], position: None });
                (self.places(&names.collect_vec())?, sent())
            }
        };
        if columns.len() != values.len() {
            return Err(Error::query(format!("there are {} values for {} columns", values.len(), columns.len()))
                .with_hint("give one value for each column, or list the columns"));
        }
        let mut pairs = Vec::new();
        for (&at, value) in columns.iter().zip(values) {
            pairs.push((at, or_default(value, &self.table.columns[at], self.dialect)?));
        }
        for (at, column) in self.table.columns.iter().enumerate() {
            if clause.effect == Some(Effect::Insert) && column.default.is_some() && !columns.contains(&at) {
                pairs.push((at, default_of(column, self.dialect)?));
            }
        }
        Ok(pairs)
    }

    fn places(&self, names: &[Name]) -> Result<Vec<usize>> {
        let mut places = (0..self.table.columns.len()).filter(|_| names.is_empty()).collect_vec();
        for name in names {
            let at = name.column_in(self.table)?;
            if places.contains(&at) {
                return Err(name.blame(Error::query(format!("column `{}` is given two values", name.last()))));
            }
            places.push(at);
        }
        Ok(places)
    }
}
