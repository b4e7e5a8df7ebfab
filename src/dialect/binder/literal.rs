//! Values that are written out: numbers, text, intervals, lists, structs and maps.

use arrow::datatypes::DataType;
use datafusion::sql::sqlparser::ast::{self, Value};

use super::Binder;
use super::scope::Scope;
use crate::Result;
use crate::dialect::date_part::DatePart;
use crate::dialect::kernels::arithmetic::Rounding;
use crate::dialect::meaning::Typed;
use crate::dialect::meaning::arithmetic::units;
use crate::dialect::meaning::unify::number;
use crate::dialect::refusal::{excerpt, refuse_if, unsupported};
use crate::dialect::syntax::TableRef;
use crate::dialect::types::{INTERVAL, narrowing, resolve_among};
use incx_storage::format::Dialect;

impl Binder<'_> {
    pub(super) fn literal(&self, value: &Value) -> Result<Typed> {
        match value {
            Value::Number(digits, false) => number(digits, self.dialect),
            Value::SingleQuotedString(text) | Value::EscapedStringLiteral(text) => Ok(Typed::text(text)),
            Value::DollarQuotedString(text) => Ok(Typed::text(&text.value)),
            Value::HexStringLiteral(digits) if self.dialect == Dialect::Snowflake => {
                Typed::text(digits).cast(&DataType::BinaryView, self.dialect)
            }
            Value::Boolean(value) => Ok(Typed::literal(*value)),
            Value::Null => Ok(Typed::null()),
            other => Err(unsupported(excerpt(other))),
        }
    }

    pub(super) fn interval(&self, interval: &ast::Interval, scope: &Scope) -> Result<Typed> {
        let amount = self.expr(&interval.value, scope)?;
        if let (Some(first), Some(last), Some(text), Dialect::Snowflake) =
            (&interval.leading_field, &interval.last_field, amount.as_text(), self.dialect)
        {
            return Typed::text(&with_units(text, first, last)?).cast(&INTERVAL, self.dialect);
        }
        refuse_if(interval.last_field.is_some(), "an interval with `to`")?;
        let Some(unit) = interval.leading_field.as_ref().map(ToString::to_string) else {
            return amount.cast(&INTERVAL, self.dialect);
        };
        let part = DatePart::parse(&unit, self.dialect)?;
        match (self.dialect, amount.as_text()) {
            (Dialect::Snowflake, Some(count)) => Typed::text(&format!("{count} {unit}")).cast(&INTERVAL, self.dialect),
            (Dialect::Snowflake, None) => Err(unsupported("an interval whose amount is not in quotes")),
            (Dialect::DuckDb, _) if amount.data_type.is_integer() => units(part, amount, self.dialect),
            (Dialect::DuckDb, _) => {
                let function = match part {
                    DatePart::Century => "to_centuries".to_owned(),
                    DatePart::Millennium => "to_millennia".to_owned(),
                    _ => format!("to_{}s", part.name()),
                };
                self.apply(&function, vec![amount.cast(&DataType::Float64, self.dialect)?])
            }
        }
    }

    pub(super) fn list(&self, items: &[ast::Expr], scope: &Scope) -> Result<Typed> {
        match self.dialect {
            Dialect::Snowflake => self.apply("array_construct", self.exprs(items, scope)?),
            Dialect::DuckDb => Typed::list(self.exprs(items, scope)?, self.dialect),
        }
    }

    pub(super) fn structure(&self, fields: &[ast::DictionaryField], scope: &Scope) -> Result<Typed> {
        let members = fields.iter().map(|field| Ok((field.key.value.clone(), self.expr(&field.value, scope)?)));
        let members = members.collect::<Result<Vec<_>>>()?;
        if self.dialect == Dialect::DuckDb {
            return Typed::structure(members, None);
        }
        let args = members.into_iter().flat_map(|(key, value)| [Typed::text(&key), value]);
        self.apply("object_construct", args.collect())
    }

    pub(super) fn map(&self, entries: &[ast::MapEntry], scope: &Scope) -> Result<Typed> {
        let keys = self.exprs(entries.iter().map(|entry| entry.key.as_ref()), scope)?;
        let values = self.exprs(entries.iter().map(|entry| entry.value.as_ref()), scope)?;
        self.apply("map", vec![Typed::list(keys, self.dialect)?, Typed::list(values, self.dialect)?])
    }

    /// A cast to a type as it is written, which may hold less than the type that stores it.
    pub(super) fn cast_to(&self, value: Typed, written: &ast::DataType, or_null: bool) -> Result<Typed> {
        let defined =
            &mut |view| Some(self.tables.get(&TableRef::Named(view))?.schema().fields().first()?.data_type().clone());
        let to = resolve_among(written, self.dialect, defined)?;
        let value = match written {
            ast::DataType::HugeInt | ast::DataType::UHugeInt if value.data_type.is_floating() => {
                value.round(Rounding::HalfToEven, 0)
            }
            // Items can be narrower too.
            ast::DataType::Array(ast::ArrayElemTypeDef::SquareBracket(item, _)) => {
                let list = value.convert(&to, self.dialect, or_null)?;
                list.map_items(|value| self.cast_to(value, item, or_null))?
            }
            _ => value,
        };
        match narrowing(written, &to, self.dialect) {
            Some(narrowing) => value.convert(&to, self.dialect, or_null)?.narrow(narrowing, self.dialect, or_null),
            None => value.convert_in_full(&to, self.dialect, or_null),
        }
    }
}

/// The fields of an interval such as `'-1 02:30' day to minute`, each with its sign and its unit.
fn with_units(text: &str, first: &ast::DateTimeField, last: &ast::DateTimeField) -> Result<String> {
    const UNITS: [&str; 6] = ["year", "month", "day", "hour", "minute", "second"];
    let place =
        |field: &ast::DateTimeField| UNITS.iter().position(|unit| field.to_string().to_lowercase().starts_with(unit));
    let units = place(first).zip(place(last)).and_then(|(first, last)| UNITS.get(first..=last)).unwrap_or_default();
    let sign = if text.trim_start().starts_with('-') { "-" } else { "" };
    let amounts: Vec<_> = text.split(['+', '-', ' ', ':']).filter(|amount| !amount.is_empty()).collect();
    if amounts.len() != units.len() {
        return Err(crate::Error::query(format!("cannot read '{text}' as an interval of {first} to {last}")));
    }
    Ok(amounts.iter().zip(units).map(|(amount, unit)| format!("{sign}{amount} {unit} ")).collect::<String>())
}
