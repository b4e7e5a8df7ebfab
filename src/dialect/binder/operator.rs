//! Binary operators, and comparisons of rows and with lists.

use arrow::datatypes::DataType::{self, Boolean, Date32, Int64};
use datafusion::logical_expr::{Expr, Operator};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr as Sql};
use itertools::Itertools;

use super::Binder;
use super::scope::Scope;
use crate::dialect::date_part::DatePart;
use crate::dialect::functions::nested::list::{as_list, concat_operator};
use crate::dialect::kernels::arithmetic::Checked;
use crate::dialect::kernels::numbers;
use crate::dialect::kernels::per_row::{Cell, PerRow, Row};
use crate::dialect::meaning::arithmetic::arithmetic;
use crate::dialect::meaning::compare::{compare, like};
use crate::dialect::meaning::declared::{all_bits, unsigned_result};
use crate::dialect::meaning::unify::unify;
use crate::dialect::meaning::{Typed, chain, mismatch};
use crate::dialect::refusal::unsupported;
use crate::dialect::types::{INTERVAL, MAX_DIGITS, TIMESTAMP, decimal, digits};
use crate::{Error, Result};
use incx_storage::format::Dialect::{DuckDb, Snowflake};

impl Binder<'_> {
    pub(super) fn binary(&self, left: &Sql, op: &BinaryOperator, right: &Sql, scope: &Scope) -> Result<Typed> {
        if let Some(operator) = comparison(op) {
            return self.compared(left, operator, right, scope).map(Typed::boolean);
        }
        match (left, op, right, self.dialect) {
            (time, BinaryOperator::Plus, interval @ Sql::Interval(_), Snowflake)
            | (interval @ Sql::Interval(_), BinaryOperator::Plus, time, Snowflake) => {
                return self.shifted(time, Checked::Add, interval, scope);
            }
            (_, BinaryOperator::Minus, Sql::Interval(_), Snowflake) => {
                return self.shifted(left, Checked::Subtract, right, scope);
            }
            _ => {}
        }
        let (written, dialect) = ([left, right].map(|side| matches!(side, Sql::Value(_))), self.dialect);
        let (mut left, mut right) = (self.expr(left, scope)?, self.expr(right, scope)?);
        match (written, dialect) {
            ([true, false], DuckDb) => left = fitted(left, &right.data_type),
            ([false, true], DuckDb) => right = fitted(right, &left.data_type),
            _ => {}
        }
        let checked = match op {
            BinaryOperator::Plus if dialect == DuckDb && matches!(left.data_type, DataType::List(_)) => {
                return concat_operator(vec![left, right]);
            }
            BinaryOperator::Plus => Checked::Add,
            BinaryOperator::Minus => Checked::Subtract,
            BinaryOperator::Multiply => Checked::Multiply,
            BinaryOperator::Divide => Checked::Divide,
            BinaryOperator::DuckIntegerDivide => Checked::Quotient,
            BinaryOperator::Modulo => Checked::Remainder,
            _ if dialect == DuckDb => return self.duckdb_operator(left, &op.to_string(), right),
            other => return Err(unsupported(format!("the operator `{other}`"))),
        };
        arithmetic(left, checked, right, dialect)
    }

    /// Snowflake applies the parts of `interval '1 day, 1 year'` in their order. With `interval '1' day`, whose unit is
    /// outside the quotes, only years and months leave a date a date.
    fn shifted(&self, time: &Sql, op: Checked, interval: &Sql, scope: &Scope) -> Result<Typed> {
        let (mut time, whole) = (self.expr(time, scope)?, self.expr(interval, scope)?);
        let Sql::Interval(written) = interval else { return arithmetic(time, op, whole, Snowflake) };
        if let Some(unit) = &written.leading_field {
            if time.data_type == Date32 && DatePart::parse(&unit.to_string(), Snowflake)?.unit()?.months == 0 {
                time = time.cast(&TIMESTAMP, Snowflake)?;
            }
        } else if let Some(parts) = self.expr(&written.value, scope)?.as_text() {
            return parts.split_terminator(',').try_fold(time, |time, part| {
                arithmetic(time, op, Typed::text(part).cast(&INTERVAL, Snowflake)?, Snowflake)
            });
        }
        arithmetic(time, op, whole, Snowflake)
    }

    fn duckdb_operator(&self, left: Typed, symbol: &str, right: Typed) -> Result<Typed> {
        let function = match symbol {
            "->" => "json_extract",
            "->>" => "json_extract_string",
            "^" => "pow",
            "^@" => "starts_with",
            "~" => "regexp_matches",
            "&&" => "list_has_any",
            "@>" => "list_has_all",
            "<@" => return self.duckdb_operator(right, "@>", left),
            "~~" | "~~*" => return like(left, right, None, symbol == "~~*", DuckDb).map(Typed::boolean),
            "~*" => return self.apply("regexp_matches", vec![left, right, Typed::text("i")]),
            "not glob" => return Ok(Typed::boolean(!self.duckdb_operator(left, "glob", right)?.expr)),
            "!~" | "!~*" | "!~~" | "!~~*" => {
                return Ok(Typed::boolean(!self.duckdb_operator(left, &symbol[1..], right)?.expr));
            }
            "&" | "|" | "<<" | ">>" => return bitwise(left, symbol, right),
            "glob" => {
                let pattern =
                    right.as_text().ok_or_else(|| unsupported("`glob` with a pattern that is not a literal"))?;
                return self.apply("regexp_full_match", vec![left, Typed::text(&glob_as_regex(pattern))]);
            }
            other => return Err(unsupported(format!("the operator `{other}`"))),
        };
        self.apply(function, vec![left, right])
    }

    /// Snowflake compares rows by SQL's rules, where a NULL can leave the answer unknown. DuckDB's rows are structs.
    pub(super) fn compared(&self, left: &Sql, op: Operator, right: &Sql, scope: &Scope) -> Result<Expr> {
        let (Sql::Tuple(left), Sql::Tuple(right), Snowflake) = (left, right, self.dialect) else {
            let mut sides = self.operands([left, right], scope)?;
            return Ok(compare(sides.remove(0), op, sides.remove(0), self.dialect)?.expr);
        };
        if left.len() != right.len() {
            let (own, other) = (left.len(), right.len());
            return Err(Error::query(format!("a row of {own} values is compared with one of {other}")));
        }
        let each = |op| -> Result<Vec<_>> {
            left.iter().zip(right).map(|(a, b)| self.compared(a, op, b, scope).map(Typed::boolean)).collect()
        };
        match op {
            Operator::Eq | Operator::IsNotDistinctFrom => Ok(chain(each(op)?, Operator::And).expr),
            Operator::NotEq | Operator::IsDistinctFrom => Ok(chain(each(op)?, Operator::Or).expr),
            _ => Err(unsupported(format!("`{op}` between rows"))),
        }
    }
}

/// DuckDB's comparison with `any` or `all` of a list's items. One `decisive` answer settles it: true for `any`.
pub(super) fn with_items(value: Typed, op: Operator, list: Typed, decisive: bool) -> Result<Typed> {
    let tests = as_list(list)?.map_items(|item| compare(value, op, item, DuckDb))?;
    let decide = PerRow::nullable(format!("any is {decisive}"), move |row| {
        let tests = row.items(0).into_iter().flatten().map(|test| test.boolean(0)).collect_vec();
        let is_decided = tests.contains(&Some(decisive));
        (is_decided || !tests.contains(&None)).then_some(Cell::Boolean(is_decided == decisive))
    });
    Ok(Typed::kernel(decide, [tests], Boolean))
}

pub(super) fn comparison(op: &BinaryOperator) -> Option<Operator> {
    Some(match op {
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        _ => return None,
    })
}

/// DuckDB gives an integer literal the type of the other side, if it fits.
fn fitted(side: Typed, to: &DataType) -> Typed {
    let literal = side.expr.as_literal().filter(|_| side.data_type.is_integer() && to.is_integer());
    literal.and_then(|value| value.cast_to(to).ok()).map_or(side.clone(), Typed::literal)
}

/// `~value`.
pub(super) fn invert(value: Typed) -> Result<Typed> {
    match all_bits(&value.data_type) {
        Some(all) => Ok(all.operate(Operator::Minus, value.clone(), value.data_type)),
        None => bitwise(value, "~", Typed::literal(-1_i8)),
    }
}

fn bitwise(left: Typed, symbol: &str, right: Typed) -> Result<Typed> {
    let unsigned = unsigned_result(&left, &right);
    let (left, right) = match (&unsigned, symbol) {
        (Some(to), "&" | "|") => {
            let operator = if symbol == "&" { Operator::BitwiseAnd } else { Operator::BitwiseOr };
            return Ok(left.plain_cast(to).operate(operator, right.plain_cast(to), to.clone()));
        }
        (Some(to), _) => return bitwise(left.undeclared(), symbol, right.undeclared())?.cast(to, DuckDb),
        (None, _) => (left.undeclared(), right.undeclared()),
    };
    if ![&left, &right].iter().all(|side| side.data_type.is_integer() || side.data_type.is_null()) {
        return wide_bitwise(left, symbol, right);
    }
    let sides = match (left.expr.as_literal().is_some(), right.expr.as_literal().is_some()) {
        (false, _) => vec![left.clone(), fitted(right, &left.data_type), Typed::literal(0_i8)],
        (_, false) => vec![fitted(left, &right.data_type), right, Typed::literal(0_i8)],
        _ => vec![left, right, Typed::literal(0_i8)],
    };
    let sides = unify(sides, DuckDb)?;
    let (left, right, returns) = (sides[0].clone(), sides[1].clone(), sides[0].data_type.clone());
    let bits = 8 * returns.primitive_width().unwrap_or(8) as i64;
    let shift = match symbol {
        "&" => return Ok(left.operate(Operator::BitwiseAnd, right, returns)),
        "|" => return Ok(left.operate(Operator::BitwiseOr, right, returns)),
        "~" => return Ok(left.operate(Operator::BitwiseXor, right, returns)),
        ">>" => PerRow::nullable(">>", move |row| {
            let (value, by) = (row.integer(0)?, row.integer(1)?);
            Some(Cell::Integer(if (0..bits).contains(&by) { value >> by } else { 0 }))
        }),
        _ => PerRow::nullable("<<", move |row| match (row.integer(0)?, row.integer(1)?) {
            (0, 0..) => Some(Cell::Integer(0)),
            (value @ 0.., by @ 0..) if by < bits && value >> (bits - 1 - by) == 0 => Some(Cell::Integer(value << by)),
            (value, by) => Cell::fail(Error::data(format!("overflow: cannot shift {value} left by {by}"))),
        }),
    };
    Ok(Typed::kernel(shift, [left.plain_cast(&Int64), right.plain_cast(&Int64)], returns))
}

/// Of a `hugeint`, which is a whole decimal here. `~` is refused, since it may have been a `uhugeint`.
fn wide_bitwise(left: Typed, symbol: &str, right: Typed) -> Result<Typed> {
    let is_whole = |side: &Typed| side.data_type.is_null() || matches!(digits(&side.data_type), Some((_, 0)));
    let function: fn(Row) -> Result<i128> = match symbol {
        _ if symbol == "~" || !is_whole(&left) || !is_whole(&right) => return Err(mismatch(symbol, [&left, &right])),
        "&" => |row| numbers::bits(row, |a, b| a & b),
        "|" => |row| numbers::bits(row, |a, b| a | b),
        ">>" => |row| if (0..128).contains(&row.unscaled(1)) { numbers::shift_right(row) } else { Ok(0) },
        _ => numbers::checked_shift_left,
    };
    let whole = decimal(MAX_DIGITS, 0);
    let sides = [left, right].map(|side| side.plain_cast(&whole));
    Ok(Typed::kernel(PerRow::new(symbol, DuckDb, function), sides, whole))
}

fn glob_as_regex(pattern: &str) -> String {
    let (mut regex, mut chars, mut class_start) = (String::from("(?s)"), pattern.chars().peekable(), None);
    while let Some(c) = chars.next() {
        match (c, class_start) {
            ('*', None) => regex.push_str(".*"),
            ('?', None) => regex.push('.'),
            ('[', None) => {
                regex.push_str(if chars.next_if_eq(&'!').is_some() { "[^" } else { "[" });
                class_start = Some(regex.len());
            }
            (']', Some(start)) if regex.len() > start => {
                regex.push(']');
                class_start = None;
            }
            ('-', Some(_)) => regex.push('-'),
            ('\\', None) => regex.push_str(&regex::escape(&chars.next().unwrap_or(c).to_string())),
            _ => regex.push_str(&regex::escape(&c.to_string())),
        }
    }
    regex
}
