//! Casts from JSON to any other type.

use std::borrow::Cow;
use std::str::FromStr;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, LargeStringArray, PrimitiveArray, StringViewArray, StructArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{ArrowPrimitiveType, DataType, Fields, Int32Type, Int64Type};
use itertools::Itertools;

use super::json::{Json, NULL, Shape};
use super::json_reader::spelt;
use super::lists::{list_array, map_array};
use crate::dialect::kernels::Kernel;
use crate::dialect::kernels::from_text::FromText;
use crate::dialect::kernels::to_text::ToText;
use crate::dialect::types::{JSON, TEXT, describe, map_parts};
use crate::{Error, Result};
use incx_storage::format::Dialect::{self, DuckDb, Snowflake};

/// What happens to JSON that does not fit a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::dialect) enum Misfit {
    Null,
    /// An error, but an object may have more keys than its struct.
    Error,
    /// An error, also for a key that the struct lacks.
    StrictError,
}

/// Reads JSON as the result's type. JSON's null becomes SQL's, and a string loses its quotes.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::dialect) struct FromJson {
    pub dialect: Dialect,
    pub misfit: Misfit,
}

type Values<'a> = Vec<Option<Json<'a>>>;

impl Kernel for FromJson {
    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef> {
        self.read(args[0].as_string::<i64>().iter().map(|text| Some(Json(text?.trim_ascii()))).collect(), returns)
    }
}

impl FromJson {
    fn read(&self, values: Values, to: &DataType) -> Result<ArrayRef> {
        let keeps_null = *to == JSON && self.dialect == Snowflake;
        let values = values.into_iter().map(|json| if keeps_null { json?.defined() } else { json?.present() });
        match to {
            &JSON => Ok(Arc::new(values.map(|json| Some(spelt(json?, self.dialect))).collect::<LargeStringArray>())),
            DataType::List(item) => {
                let arrays = self.only(values.collect(), Shape::Array, to)?;
                let (mut lengths, mut items) = (Vec::with_capacity(arrays.len()), Vec::new());
                for array in arrays {
                    let before = items.len();
                    items.extend(array.unwrap_or(NULL).items().map(Some));
                    lengths.push(array.map(|_| items.len() - before));
                }
                list_array(&lengths, self.read(items, item.data_type())?)
            }
            // DuckDB makes a struct of NULLs from a value that is no object.
            DataType::Struct(fields) if self.misfit == Misfit::Null => self.structs(&values.collect(), fields),
            DataType::Struct(fields) => self.structs(&self.only(values.collect(), Shape::Object, to)?, fields),
            _ => match map_parts(to) {
                Some((key, value)) => {
                    let objects = self.only(values.collect(), Shape::Object, to)?;
                    let lengths = objects.iter().map(|object| Some((*object)?.members().count())).collect_vec();
                    let members = objects.iter().flatten().flat_map(|object| object.members());
                    let (keys, values): (Values, Values) = members.map(|(key, value)| (Some(key), Some(value))).unzip();
                    map_array(&lengths, &[self.read(keys, key)?, self.read(values, value)?], to)
                }
                None => self.scalars(values.collect(), to),
            },
        }
    }

    fn misfit<T>(&self, json: Json, to: &DataType) -> Result<Option<T>> {
        if self.misfit == Misfit::Null {
            return Ok(None);
        }
        Err(Error::data(format!("cannot read the JSON value {:.100} as {}", json.0, describe(to))))
    }

    fn only<'a>(&self, values: Values<'a>, shape: Shape, to: &DataType) -> Result<Values<'a>> {
        let checked = values.into_iter().map(|json| match json {
            Some(json) if json.shape() != shape => self.misfit(json, to),
            json => Ok(json),
        });
        checked.collect()
    }

    fn structs(&self, objects: &Values, fields: &Fields) -> Result<ArrayRef> {
        for object in objects.iter().flatten().filter(|_| self.misfit != Misfit::Null) {
            let lacks_key = fields.iter().any(|field| object.member(field.name()).is_none());
            if lacks_key || (self.misfit == Misfit::StrictError && object.members().count() > fields.len()) {
                self.misfit::<()>(*object, &DataType::Struct(fields.clone()))?;
            }
        }
        let columns = fields.iter().map(|field| {
            self.read(objects.iter().map(|object| (*object)?.member(field.name())).collect(), field.data_type())
        });
        let nulls = objects.iter().map(Option::is_some).collect::<NullBuffer>();
        Ok(Arc::new(StructArray::try_new(fields.clone(), columns.try_collect()?, Some(nulls))?))
    }

    fn scalars(&self, values: Values, to: &DataType) -> Result<ArrayRef> {
        let integers = match to {
            DataType::Int32 => integers::<Int32Type>(&values),
            DataType::Int64 => integers::<Int64Type>(&values),
            _ => None,
        };
        if let Some(integers) = integers {
            return Ok(integers);
        }
        let texts = values.into_iter().map(|json| json.map_or(Ok(None), |json| self.scalar_text(json, to)));
        let texts: ArrayRef = Arc::new(texts.collect::<Result<StringViewArray>>()?);
        if *to == TEXT {
            return Ok(texts);
        }
        FromText { dialect: self.dialect, or_null: self.misfit == Misfit::Null, format: None }.run(&[texts], to)
    }

    /// Text that a cast reads as the value.
    fn scalar_text<'a>(&self, json: Json<'a>, to: &DataType) -> Result<Option<Cow<'a, str>>> {
        let number = || json.0.parse::<f64>().unwrap_or(f64::NAN);
        Ok(Some(match (json.shape(), self.dialect) {
            (Shape::Text, DuckDb) if to.is_integer() && json.0.contains('.') => return self.misfit(json, to),
            (Shape::Text, _) => json.text(),
            (Shape::Number, Snowflake) if *to == TEXT && json.is_double() => {
                let text = ToText(Snowflake).run(&[Arc::new(Float64Array::from(vec![number()]))], to)?;
                text.as_string_view().value(0).to_owned().into()
            }
            _ if *to == TEXT => spelt(json, self.dialect),
            (Shape::Boolean, _) if to.is_numeric() => (if json.0 == "true" { "1" } else { "0" }).into(),
            (Shape::Number, _) if *to == DataType::Boolean => (number() != 0.0).to_string().into(),
            (Shape::Number, DuckDb) if to.is_integer() && !json.is_integer() => {
                number().round_ties_even().to_string().into()
            }
            (Shape::Number | Shape::Boolean, _) => json.0.into(),
            _ => return self.misfit(json, to),
        }))
    }
}

/// The values, if each is NULL or an integer of the type.
fn integers<T: ArrowPrimitiveType<Native: FromStr>>(values: &Values) -> Option<ArrayRef> {
    let mut numbers = Vec::with_capacity(values.len());
    for json in values {
        numbers.push(json.map_or(Some(T::Native::default()), |json| json.0.parse().ok())?);
    }
    let known = BooleanBuffer::collect_bool(values.len(), |row| values[row].is_some());
    Some(Arc::new(PrimitiveArray::<T>::new(
        numbers.into(),
        Some(NullBuffer::new(known)).filter(|nulls| nulls.null_count() > 0),
    )))
}
