//! Casts between the declared types and those that store them.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, StringViewArray, StructArray};
use arrow::compute::take;
use arrow::datatypes::{DataType, Int32Type};
use datafusion::scalar::ScalarValue;
use uuid::Uuid;

use super::Typed;
use crate::dialect::declared::{UUID, is_declared, is_enum, labels, largest, stored};
use crate::dialect::kernels::Kernel;
use crate::dialect::kernels::arithmetic::Rounding;
use crate::dialect::kernels::per_row::{Cell, PerRow};
use crate::dialect::types::{Narrowing, TEXT, describe};
use crate::{Error, Result};
use incx_storage::format::Dialect::{self, DuckDb};

impl Typed {
    /// A value of a declared type as text or a signed number. Any other value is unchanged.
    pub(in crate::dialect) fn undeclared(self) -> Self {
        match &self.data_type {
            own if is_enum(own) => Self::kernel(Label, [self], TEXT),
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
#[derive(Debug, PartialEq, Eq, Hash)]
struct Label;

impl Kernel for Label {
    fn run(&self, args: &[ArrayRef], _: &DataType) -> Result<ArrayRef> {
        let places = args[0].as_struct().column(0).as_primitive::<Int32Type>().values().clone();
        let labels = StringViewArray::from_iter_values(labels(args[0].data_type()).unwrap_or_default());
        Ok(take(&labels, &Int32Array::new(places, args[0].logical_nulls()), None)?)
    }
}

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
