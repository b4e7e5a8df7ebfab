//! Values that are written out: numbers, text, intervals, lists and structs.

use arrow::datatypes::DataType;
use datafusion::functions::core;
use datafusion::functions_nested::{extract, make_array};
use datafusion::sql::sqlparser::ast::{self, Value};
use itertools::Itertools;

use super::Binder;
use super::scope::{Scope, matching};
use crate::format::Dialect;
use crate::sql::dialect::date_part::DatePart;
use crate::sql::dialect::meaning::Typed;
use crate::sql::dialect::meaning::arithmetic::units;
use crate::sql::dialect::meaning::unify::{number, unify};
use crate::sql::dialect::refusal::{excerpt, refuse_present, unsupported};
use crate::sql::dialect::types::{INTERVAL, describe};
use crate::{Error, Result};

impl Binder<'_> {
    pub(super) fn literal(&self, value: &Value) -> Result<Typed> {
        match value {
            Value::Number(digits, false) => number(digits, self.dialect),
            Value::SingleQuotedString(text) | Value::EscapedStringLiteral(text) => Ok(Typed::text(text)),
            Value::DollarQuotedString(text) => Ok(Typed::text(&text.value)),
            Value::Boolean(value) => Ok(Typed::literal(*value)),
            Value::Null => Ok(Typed::null()),
            other => Err(unsupported(excerpt(other))),
        }
    }

    pub(super) fn interval(&self, interval: &ast::Interval, scope: &Scope) -> Result<Typed> {
        refuse_present(&[(interval.last_field.is_some(), "an interval with `to`")])?;
        let amount = self.expr(&interval.value, scope)?;
        let Some(unit) = interval.leading_field.as_ref().map(ToString::to_string) else {
            return amount.cast(&INTERVAL, self.dialect);
        };
        let part = DatePart::parse(&unit, self.dialect)?;
        match (self.dialect, amount.as_text()) {
            (Dialect::Snowflake, Some(count)) => Typed::text(&format!("{count} {unit}")).cast(&INTERVAL, self.dialect),
            (Dialect::Snowflake, None) => Err(unsupported("an interval whose amount is not in quotes")),
            (Dialect::DuckDb, _) if amount.data_type.is_integer() => units(part, amount, self.dialect),
            (Dialect::DuckDb, _) => {
                self.apply(&format!("to_{}s", part.name()), vec![amount.cast(&DataType::Float64, self.dialect)?])
            }
        }
    }

    pub(super) fn list(&self, items: &[ast::Expr], scope: &Scope) -> Result<Typed> {
        refuse_present(&[(self.dialect == Dialect::Snowflake, "Snowflake's arrays")])?;
        Typed::builtin(make_array::make_array_udf(), unify(self.exprs(items, scope)?, self.dialect)?)
    }

    pub(super) fn structure(&self, fields: &[ast::DictionaryField], scope: &Scope) -> Result<Typed> {
        refuse_present(&[(self.dialect == Dialect::Snowflake, "Snowflake's objects")])?;
        let pairs = fields.iter().map(|field| Ok([Typed::literal(&*field.key.value), self.expr(&field.value, scope)?]));
        Typed::builtin(core::named_struct(), pairs.flatten_ok().collect::<Result<_>>()?)
    }

    /// `list[1]` or `struct['field']`. Snowflake counts from 0 and gives a variant, which incx lacks.
    pub(super) fn subscript(&self, value: Typed, index: Typed) -> Result<Typed> {
        match (&value.data_type, index.as_text()) {
            (DataType::Struct(_), Some(name)) => field(value, name),
            (DataType::List(_), _) if self.dialect == Dialect::DuckDb => {
                Typed::builtin(extract::array_element_udf(), vec![value, index.cast(&DataType::Int64, self.dialect)?])
            }
            (other, _) => Err(unsupported(format!("a subscript of {} in this dialect", describe(other)))),
        }
    }
}

pub(super) fn field(value: Typed, name: &str) -> Result<Typed> {
    let DataType::Struct(fields) = &value.data_type else {
        return Err(Error::query(format!("{} has no field `{name}`", describe(&value.data_type))));
    };
    let names = fields.iter().map(|field| field.name().as_str());
    let Some(stored) = matching(names.clone(), name, |name| name).first().map(|name| Typed::literal(*name)) else {
        return Err(Error::query(format!("unknown field `{name}`")).with_suggestion(name, names));
    };
    Typed::builtin(core::get_field(), vec![value, stored])
}
