//! Casts to the types that are stored as a wider one, such as `varchar(3)` and `uuid`.

use arrow::datatypes::DataType::{Boolean, Int64};
use datafusion::logical_expr::Operator;
use uuid::Uuid;

use super::Typed;
use super::compare::compare;
use super::unify::{case, number};
use crate::dialect::kernels::nested::json::{Shape, array};
use crate::dialect::kernels::per_row::{Cell, PerRow};
use crate::dialect::types::{Narrowing, TEXT};
use crate::{Error, Result};
use incx_storage::format::Dialect;

impl Typed {
    /// Makes a value of the wider type what the narrower would hold. With `or_null`, a misfit is NULL.
    pub(in crate::dialect) fn narrow(self, narrowing: Narrowing, dialect: Dialect, or_null: bool) -> Result<Self> {
        let name = format!("{narrowing:?} {dialect} {or_null}");
        let misfit = move |text: &str, what: &str| -> Option<Cell<'static>> {
            let shown: String = text.chars().take(100).collect();
            if or_null { None } else { Cell::fail(Error::data(format!("'{shown}' {what}"))) }
        };
        let returns = self.data_type.clone();
        let checked = match narrowing {
            Narrowing::Length(most) => PerRow::nullable(name, move |row| match row.text(0)? {
                text if text.len() <= most || text.chars().count() <= most => Cell::text(text),
                text => misfit(text, &format!("is too long for varchar({most})")),
            }),
            Narrowing::Uuid => PerRow::nullable(name, move |row| {
                let text = row.text(0)?;
                let digits = text.strip_prefix('{').and_then(|text| text.strip_suffix('}')).unwrap_or(text);
                let id = Uuid::try_parse(&digits.replace('-', ""));
                id.map_or_else(|_| misfit(text, "is not a uuid"), |id| Cell::text(id.to_string()))
            }),
            Narrowing::Array => PerRow::nullable(name, |row| match row.json(0)?.present()? {
                items if items.shape() == Shape::Array => Cell::text(items.0),
                item => Cell::text(array([item])),
            }),
            Narrowing::Object => PerRow::nullable(name, move |row| match row.json(0)?.present()? {
                object if object.shape() == Shape::Object => Cell::text(object.0),
                other => misfit(other.0, "is not an object"),
            }),
            Narrowing::Unsigned(most) => {
                let refuse =
                    PerRow::nullable(name, move |row| misfit(row.text(0)?, &format!("is not from 0 to {most}")));
                let refused = Self::kernel(refuse, [self.clone().cast(&TEXT, dialect)?], Int64).plain_cast(&returns);
                let below = compare(self.clone(), Operator::Lt, Self::literal(0_i8), dialect)?.expr;
                let above = compare(self.clone(), Operator::Gt, number(&most.to_string(), dialect)?, dialect)?.expr;
                return case(None, vec![(below.or(above), refused)], self, dialect);
            }
            Narrowing::Items(count) => {
                let fits = PerRow::nullable(name, move |row| match row.length(0)? {
                    length if length == count => Cell::boolean(true),
                    length => misfit(&length.to_string(), &format!("is not the length of an array of {count}")),
                });
                let fits = Self::kernel(fits, [self.clone()], Boolean);
                return case(None, vec![(fits.expr, self)], Self::null(), dialect);
            }
            Narrowing::Fraction(digits) => return Ok(self.with_fraction(digits, dialect)),
        };
        Ok(Self::kernel(checked, [self], returns))
    }
}
