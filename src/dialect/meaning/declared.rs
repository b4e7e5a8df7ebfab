//! Casts to and from the types that are stored as wider ones, such as `varchar(3)`, `uuid` and enums.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, StringViewArray, StructArray};
use arrow::compute::take;
use arrow::datatypes::DataType::{self, Boolean, Int64};
use arrow::datatypes::Int32Type;
use datafusion::logical_expr::Operator;
use datafusion::scalar::ScalarValue;
use uuid::Uuid;

use super::Typed;
use super::compare::compare;
use super::unify::{case, number};
use crate::dialect::declared::{UUID, is_declared, is_enum, labels, largest, stored};
use crate::dialect::kernels::arithmetic::Rounding;
use crate::dialect::kernels::nested::json::{Shape, array};
use crate::dialect::kernels::per_row::{Cell, PerRow};
use crate::dialect::kernels::{Kernel, Stateless, stateless};
use crate::dialect::types::{Narrowing, TEXT, describe};
use crate::{Error, Result};
use incx_storage::format::Dialect::{self, DuckDb};

impl Typed {
    /// A value of a declared type as text or a signed number. Any other value is unchanged.
    pub(in crate::dialect) fn undeclared(self) -> Self {
        match &self.data_type {
            own if is_enum(own) => Self::kernel(LABEL, [self], TEXT),
            own if is_declared(own) => {
                let to = stored(own);
                self.plain_cast(&to)
            }
            _ => self,
        }
    }

    /// A cast to a declared type.
    pub(super) fn declare(self, to: &DataType, dialect: Dialect, or_null: bool) -> Result<Self> {
        let is_rounded = self.data_type.is_floating() && to.is_integer();
        let value = if is_rounded { self.round(Rounding::HalfToEven, 0) } else { self };
        let value = value.convert(&stored(to), dialect, or_null)?;
        let narrowing = match largest(to) {
            Some(most) => Narrowing::Unsigned(most.into()),
            None if *to == UUID => Narrowing::Uuid,
            None => return Ok(Self::kernel(Place { or_null }, [value], to.clone())),
        };
        Ok(value.narrow(narrowing, dialect, or_null)?.plain_cast(to))
    }

    /// Makes a value of the wider type what the narrower would hold. With `or_null`, a misfit is NULL.
    pub(in crate::dialect) fn narrow(self, narrowing: Narrowing, dialect: Dialect, or_null: bool) -> Result<Self> {
        let name = format!("{narrowing:?} {dialect} {or_null}");
        let misfit = move |text: &str, what: &str| -> Option<Cell<'static>> {
            if or_null { None } else { Cell::fail(Error::data(format!("'{text:.100}' {what}"))) }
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

    pub(super) fn uuid_as_binary(self) -> Self {
        let bytes = PerRow::nullable("uuid_as_binary", |row| {
            Some(Cell::Bytes(Uuid::try_parse(row.text(0)?).ok()?.as_bytes().to_vec()))
        });
        Self::kernel(bytes, [self.undeclared()], DataType::BinaryView)
    }

    pub(super) fn binary_as_uuid(self, or_null: bool) -> Self {
        let text =
            PerRow::nullable(format!("binary_as_uuid {or_null}"), move |row| match Uuid::from_slice(row.bytes(0)?) {
                Ok(id) => Cell::text(id.to_string()),
                Err(_) if or_null => None,
                Err(_) => Cell::fail(Error::data(format!("a uuid has 16 bytes, not {}", row.bytes(0)?.len()))),
            });
        Self::kernel(text, [self], TEXT).plain_cast(&UUID)
    }

    /// A table's column in the type that it was declared with. Its values were checked when they were stored.
    pub(in crate::dialect) fn into_declared(self, to: &DataType) -> Result<Self> {
        if to.is_nested() { self.cast(to, DuckDb) } else { Ok(self.plain_cast(to)) }
    }

    /// Like [`Self::canonical`], for a value whose type is one that the query gave it.
    pub(in crate::dialect) fn settled(self) -> Self {
        if is_declared(&self.data_type) { self } else { self.canonical() }
    }
}

/// The type of a computation on two numbers, if both are unsigned.
pub(in crate::dialect) fn unsigned_result(left: &Typed, right: &Typed) -> Option<DataType> {
    let wider = if largest(&left.data_type)? < largest(&right.data_type)? { right } else { left };
    Some(wider.data_type.clone())
}

/// The value of an unsigned type that has every bit set.
pub(in crate::dialect) fn all_bits(data_type: &DataType) -> Option<Typed> {
    largest(data_type).map(|most| Typed::literal(ScalarValue::UInt64(Some(most))).plain_cast(data_type))
}

/// An enum's label.
const LABEL: Stateless = stateless("Label", |args, _| {
    let places = args[0].as_struct().column(0).as_primitive::<Int32Type>().values().clone();
    let labels = StringViewArray::from_iter_values(labels(args[0].data_type()).unwrap_or_default());
    Ok(take(&labels, &Int32Array::new(places, args[0].logical_nulls()), None)?)
});

/// The value of an enum that has a label.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Place {
    or_null: bool,
}

impl Kernel for Place {
    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef> {
        let (DataType::Struct(fields), Some(labels)) = (returns, labels(returns)) else {
            return Err(Error::internal("an enum has no labels"));
        };
        let known: HashMap<_, _> = labels.iter().map(String::as_str).zip(0..).collect();
        let place = |text: Option<&str>| match text.map(|text| (text, known.get(text))) {
            Some((text, None)) if !self.or_null => {
                Err(Error::data(format!("'{text:.100}' is not a value of {:.200}", describe(returns))))
            }
            found => Ok(found.and_then(|(_, place)| place.copied())),
        };
        let places: Int32Array = args[0].as_string_view().iter().map(place).collect::<Result<_>>()?;
        let nulls = places.nulls().cloned();
        Ok(Arc::new(StructArray::try_new(fields.clone(), vec![Arc::new(places)], nulls)?))
    }
}
