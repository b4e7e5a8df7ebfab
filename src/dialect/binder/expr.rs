//! Expressions.

use arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, Operator};
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, CastKind, CeilFloorKind, DateTimeField, Expr as Sql, Ident, TrimWhereField, UnaryOperator,
    ValueWithSpan,
};
use itertools::Itertools;

use super::Binder;
use super::arguments::positionals_of;
use super::operator::{comparison, invert, with_items};
use super::scope::Scope;
use crate::dialect::functions::nested::access::subscript;
use crate::dialect::functions::nested::list::concat_operator;
use crate::dialect::kernels::per_row::{Cell, PerRow};
use crate::dialect::limits::check_expr;
use crate::dialect::meaning::arithmetic::negate;
use crate::dialect::meaning::compare::{comparable, compare, in_list, like};
use crate::dialect::meaning::unify::case;
use crate::dialect::meaning::{Typed, chain};
use crate::dialect::refusal::{excerpt, locate, unsupported};
use crate::dialect::types::TEXT;
use crate::{Error, Result};
use incx_storage::format::Dialect;

impl Binder<'_> {
    pub(super) fn expr(&self, written: &Sql, scope: &Scope) -> Result<Typed> {
        let value = self.value(written, scope).and_then(|value| match written {
            // These forms can repeat an operand, so nesting them multiplies the expression's size.
            Sql::Function(_)
            | Sql::Cast { .. }
            | Sql::CompoundFieldAccess { .. }
            | Sql::Between { .. }
            | Sql::InList { .. }
            | Sql::InSubquery { .. } => check_expr(&value.expr).map(|()| value),
            _ => Ok(value),
        });
        value.map_err(|error| locate(error, written))
    }

    pub(super) fn exprs<'e>(&self, written: impl IntoIterator<Item = &'e Sql>, scope: &Scope) -> Result<Vec<Typed>> {
        written.into_iter().map(|expr| self.expr(expr, scope)).collect()
    }

    pub(super) fn condition(&self, written: &Sql, scope: &Scope) -> Result<Expr> {
        let condition = self.expr(written, scope)?.cast(&DataType::Boolean, self.dialect);
        Ok(condition.map_err(|error| locate(error, written))?.expr)
    }

    fn value(&self, written: &Sql, scope: &Scope) -> Result<Typed> {
        let bind = |expr: &Sql| self.expr(expr, scope);
        match written {
            Sql::Identifier(name) => self.column(std::slice::from_ref(name), scope),
            Sql::CompoundIdentifier(parts) => self.column(parts, scope),
            Sql::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain, scope),
            Sql::JsonAccess { value, path } => self.path(value, path, scope),
            Sql::Value(ValueWithSpan { value: ast::Value::Placeholder(place), span })
                if self.dialect == Dialect::Snowflake =>
            {
                self.column(&[Ident::with_span(*span, place)], scope)
            }
            Sql::Value(literal) => self.literal(&literal.value),
            Sql::TypedString(typed) => self.cast_to(self.literal(&typed.value.value)?, &typed.data_type, false),
            Sql::Interval(interval) => self.interval(interval, scope),
            Sql::Array(list) => self.list(&list.elem, scope),
            Sql::Dictionary(fields) => self.structure(fields, scope),
            Sql::Map(map) => self.map(&map.entries, scope),
            Sql::Tuple(values) if self.dialect == Dialect::DuckDb => Typed::tuple(self.exprs(values, scope)?),
            Sql::UnaryOp { op: UnaryOperator::BitwiseNot, expr } if self.dialect == Dialect::DuckDb => {
                invert(bind(expr)?)
            }
            Sql::AnyOp { left, compare_op, right, .. } | Sql::AllOp { left, compare_op, right } => {
                let op = comparison(compare_op).ok_or_else(|| unsupported(excerpt(written)))?;
                let is_any = matches!(written, Sql::AnyOp { .. });
                match right.as_ref() {
                    Sql::Subquery(query) if is_any => self.is_any(left, op, query, scope),
                    Sql::Subquery(query) => self.is_all(left, op, query, scope),
                    list if self.dialect == Dialect::DuckDb => with_items(bind(left)?, op, bind(list)?, is_any),
                    _ => Err(unsupported(excerpt(written))),
                }
            }
            Sql::Nested(inner) | Sql::UnaryOp { op: UnaryOperator::Plus, expr: inner } => bind(inner),
            Sql::UnaryOp { op: UnaryOperator::Minus, expr } => negate(bind(expr)?, self.dialect),
            Sql::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                let operator = if *op == BinaryOperator::And { Operator::And } else { Operator::Or };
                self.chain(self.exprs(terms(written, op), scope)?, operator, &DataType::Boolean)
            }
            Sql::BinaryOp { op: op @ BinaryOperator::StringConcat, .. } => {
                self.concat(self.exprs(terms(written, op), scope)?)
            }
            Sql::BinaryOp { left, op, right } => self.binary(left, op, right, scope),
            Sql::Cast { kind, expr, data_type, array: false, format: None } => {
                self.cast_to(bind(expr)?, data_type, *kind == CastKind::TryCast)
            }
            Sql::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref(), scope)
            }
            Sql::Collate { .. } => Err(unsupported("`collate` here").with_hint(
                "DuckDB's goes on an operand of a comparison, `between`, `in` or `like`, or on a key of `order by`",
            )),
            Sql::Function(call) => self.call_on(None, call, scope),
            Sql::Subquery(query) => self.scalar_subquery(query, scope),
            Sql::Extract { field, expr, .. } => {
                self.apply("date_part", vec![Typed::text(field.to_string().trim_matches(['\'', '"'])), bind(expr)?])
            }
            Sql::AtTimeZone { timestamp, time_zone } => {
                self.apply("timezone", vec![bind(time_zone)?, bind(timestamp)?])
            }
            Sql::Ceil { expr, field } => self.rounding("ceil", bind(expr)?, field),
            Sql::Floor { expr, field } => self.rounding("floor", bind(expr)?, field),
            Sql::Position { expr, r#in } => {
                self.apply("position", self.operands([expr.as_ref(), r#in.as_ref()], scope)?)
            }
            Sql::Substring { expr, substring_from, substring_for, .. } => {
                let start = substring_from.as_deref().map_or(Ok(Typed::literal(1)), bind)?;
                let args = [vec![bind(expr)?, start], self.exprs(substring_for.as_deref(), scope)?];
                self.apply("substring", args.concat())
            }
            Sql::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
                let args = [expr, overlay_what, overlay_from].into_iter().chain(overlay_for);
                self.apply("overlay", self.exprs(args.map(AsRef::as_ref), scope)?)
            }
            Sql::Trim { expr, trim_where, trim_what, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    _ => "trim",
                };
                let characters = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                self.apply(name, self.exprs(std::iter::once(expr.as_ref()).chain(characters), scope)?)
            }
            other => self.test(other, scope).map(Typed::boolean),
        }
    }

    /// The expressions that give a boolean.
    fn test(&self, written: &Sql, scope: &Scope) -> Result<Expr> {
        let bind = |expr: &Sql| self.expr(expr, scope);
        let compared = |left: &Sql, op, right: &Sql| self.compared(left, op, right, scope);
        let (test, negated) = match written {
            Sql::UnaryOp { op: UnaryOperator::Not, expr } => (self.condition(expr, scope)?, true),
            Sql::IsNull(expr) => (bind(expr)?.expr.is_null(), false),
            Sql::IsNotNull(expr) => (bind(expr)?.expr.is_not_null(), false),
            Sql::IsTrue(expr) => (self.condition(expr, scope)?.is_true(), false),
            Sql::IsNotTrue(expr) => (self.condition(expr, scope)?.is_not_true(), false),
            Sql::IsFalse(expr) => (self.condition(expr, scope)?.is_false(), false),
            Sql::IsNotFalse(expr) => (self.condition(expr, scope)?.is_not_false(), false),
            Sql::IsUnknown(expr) => (self.condition(expr, scope)?.is_null(), false),
            Sql::IsNotUnknown(expr) => (self.condition(expr, scope)?.is_not_null(), false),
            Sql::IsDistinctFrom(left, right) => (compared(left, Operator::IsDistinctFrom, right)?, false),
            Sql::IsNotDistinctFrom(left, right) => (compared(left, Operator::IsNotDistinctFrom, right)?, false),
            Sql::Between { expr, negated, low, high } => {
                let operands = self.operands([expr, low, high].map(AsRef::as_ref), scope)?;
                let within = |value: Typed| {
                    let above = compare(value.clone(), Operator::GtEq, operands[1].clone(), self.dialect)?.expr;
                    Ok(above.and(compare(value, Operator::LtEq, operands[2].clone(), self.dialect)?.expr))
                };
                (tested_once(operands[0].clone(), within)?, *negated)
            }
            Sql::InList { expr, list, negated }
                if matches!(**expr, Sql::Tuple(_)) && self.dialect == Dialect::Snowflake =>
            {
                let tests = list.iter().map(|row| compared(expr, Operator::Eq, row).map(Typed::boolean));
                (chain(tests.try_collect()?, Operator::Or).expr, *negated)
            }
            Sql::InUnnest { expr, array_expr, negated } if self.dialect == Dialect::DuckDb => {
                (self.apply("contains", vec![bind(array_expr)?, bind(expr)?])?.expr, *negated)
            }
            Sql::InList { expr, list, negated } => {
                let mut list = self.operands(std::iter::once(expr.as_ref()).chain(list), scope)?;
                let value = list.remove(0);
                let listed = |value| comparable(value, list, self.dialect).map(|(value, list)| in_list(value, list));
                (tested_once(value, listed)?, *negated)
            }
            Sql::InSubquery { expr, subquery, negated } => {
                (self.is_any(expr, Operator::Eq, subquery, scope)?.expr, *negated)
            }
            Sql::Exists { subquery, negated } => (self.exists(subquery, scope)?, *negated),
            Sql::Like { negated, any, expr, pattern, escape_char }
            | Sql::ILike { negated, any, expr, pattern, escape_char } => {
                if escape_char.as_ref().is_some_and(|escape| escape.value == ast::Value::Null)
                    && self.dialect == Dialect::DuckDb
                {
                    return Ok(Typed::null().plain_cast(&DataType::Boolean).expr);
                }
                let (escape, ignore_case) =
                    (escape_character(escape_char.as_ref())?, matches!(written, Sql::ILike { .. }));
                let is_collated = self.collation(expr).1.or(self.collation(pattern).1).is_some();
                // A collation could change any other escape character.
                if is_collated && !*any && escape.is_none_or(|escape| escape.is_ascii_punctuation()) {
                    let mut sides = self.operands([expr.as_ref(), pattern.as_ref()], scope)?;
                    let test = like(sides.remove(0), sides.remove(0), escape, ignore_case, self.dialect)?;
                    return Ok(if *negated { !test } else { test });
                }
                // The parser takes the `all (...)` of `like all` for a call.
                let all = positionals_of(pattern, "all").filter(|all| !all.is_empty());
                let (patterns, joiner) = match (pattern.as_ref(), all) {
                    (Sql::Tuple(patterns), _) if *any => (self.exprs(patterns, scope)?, Operator::Or),
                    (_, Some(patterns)) if self.dialect == Dialect::Snowflake => {
                        (self.exprs(patterns, scope)?, Operator::And)
                    }
                    (pattern, _) => (vec![bind(pattern)?], Operator::Or),
                };
                let text = bind(expr)?;
                let tests =
                    patterns.into_iter().map(|pattern| like(text.clone(), pattern, escape, ignore_case, self.dialect));
                (chain(tests.map_ok(Typed::boolean).try_collect()?, joiner).expr, *negated)
            }
            Sql::RLike { negated, expr, pattern, .. } => {
                (self.apply("rlike", vec![bind(expr)?, bind(pattern)?])?.expr, *negated)
            }
            Sql::SimilarTo { negated, expr, pattern, escape_char: None } => {
                (self.apply("regexp_full_match", vec![bind(expr)?, bind(pattern)?])?.expr, *negated)
            }
            other => return Err(unsupported(excerpt(other))),
        };
        Ok(if negated { Expr::Not(Box::new(test)) } else { test })
    }

    fn chain(&self, terms: Vec<Typed>, operator: Operator, to: &DataType) -> Result<Typed> {
        Ok(chain(terms.into_iter().map(|term| term.cast(to, self.dialect)).try_collect()?, operator))
    }

    /// `||`, of text, binary or lists.
    fn concat(&self, terms: Vec<Typed>) -> Result<Typed> {
        let is_list = |term: &Typed| matches!(term.data_type, DataType::List(_));
        let is_bytes = |term: &Typed| term.data_type == DataType::BinaryView;
        match (self.dialect, terms.iter().any(is_bytes)) {
            (Dialect::DuckDb, _) if terms.iter().any(is_list) => concat_operator(terms),
            (Dialect::Snowflake, true) => self.apply("concat", terms),
            (_, true) if terms.iter().all(|term| is_bytes(term) || term.data_type.is_null()) => {
                let joined = PerRow::nullable("concat_bytes", |row| {
                    Some(Cell::Bytes((0..row.width()).map(|at| row.bytes(at)).collect::<Option<Vec<_>>>()?.concat()))
                });
                Ok(Typed::kernel(joined, terms, DataType::BinaryView))
            }
            _ => self.chain(terms, Operator::StringConcat, &TEXT),
        }
    }

    pub(super) fn case(
        &self,
        operand: Option<&Sql>,
        branches: &[ast::CaseWhen],
        otherwise: Option<&Sql>,
        scope: &Scope,
    ) -> Result<Typed> {
        let tests = branches.iter().map(|branch| &branch.condition);
        let (operand, tests) = match operand {
            Some(operand) => {
                let (operand, tests) = (self.expr(operand, scope)?, self.exprs(tests, scope)?);
                let has_floats = tests.iter().chain([&operand]).any(|value| value.data_type.is_floating());
                let (operand, tests) = comparable(operand, tests, self.dialect)?;
                // DataFusion looks an operand up by its bits, and zero has two signs.
                match has_floats && !operand.is_volatile() {
                    true => (None, tests.into_iter().map(|test| operand.clone().eq(test)).collect()),
                    false => (Some(operand), tests),
                }
            }
            None => (None, tests.map(|test| self.condition(test, scope)).try_collect()?),
        };
        let results = self.exprs(branches.iter().map(|branch| &branch.result), scope)?;
        let otherwise = otherwise.map_or(Ok(Typed::null()), |value| self.expr(value, scope))?;
        case(operand, tests.into_iter().zip(results).collect(), otherwise, self.dialect)
    }

    fn rounding(&self, name: &str, value: Typed, to: &CeilFloorKind) -> Result<Typed> {
        match to {
            CeilFloorKind::Scale(places) => self.apply(name, vec![value, self.literal(&places.value)?]),
            CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) => self.apply(name, vec![value]),
            CeilFloorKind::DateTimeField(_) => Err(unsupported(format!("`{name}` to a date part"))),
        }
    }
}

/// A test that may repeat its value. A random value is drawn once, and given to the test as the item of a list.
fn tested_once(value: Typed, test: impl FnOnce(Typed) -> Result<Expr>) -> Result<Expr> {
    if !value.expr.is_volatile() {
        return test(value);
    }
    let tests = Typed::list(vec![value], Dialect::DuckDb)?.map_items(|item| test(item).map(Typed::boolean))?;
    Ok(subscript(tests, Typed::literal(1_i64))?.expr)
}

/// The operands of `a op b op c`, in order.
pub(super) fn terms<'e>(mut chain: &'e Sql, wanted: &BinaryOperator) -> Vec<&'e Sql> {
    let mut terms = Vec::new();
    while let Sql::BinaryOp { left, op, right } = chain
        && op == wanted
    {
        terms.push(right.as_ref());
        chain = left;
    }
    terms.push(chain);
    terms.reverse();
    terms
}

fn escape_character(written: Option<&ValueWithSpan>) -> Result<Option<char>> {
    let text = written.and_then(|written| written.value.clone().into_string()).unwrap_or_default();
    text.chars().at_most_one().map_err(|_| Error::query("`escape` takes one character"))
}
