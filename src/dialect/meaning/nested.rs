//! Building lists, structs and maps, reaching into them, and casting them.

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Field, Fields};
use datafusion::functions::core;
use datafusion::logical_expr::{Expr, ident};
use datafusion::scalar::ScalarValue;
use itertools::Itertools;

use super::Typed;
use super::unify::{unify_results, unless_null};
use crate::dialect::functions::nested::access::subscript;
use crate::dialect::kernels::nested::keys::{SortKey, variant_key};
use crate::dialect::kernels::nested::lambda::{Body, Transform};
use crate::dialect::kernels::nested::list_text::NestedType;
use crate::dialect::kernels::nested::lists::Reshape;
use crate::dialect::kernels::per_row::{Cell, PerRow};
use crate::dialect::limits::check_expr;
use crate::dialect::types::{JSON, TEXT, describe, is_tuple, list_of, map_of, map_parts, tuple_field};
use crate::{Error, Result};
use incx_storage::format::{Dialect, find_name};

impl Typed {
    /// A list of values, in their common type.
    pub(in crate::dialect) fn list(items: Vec<Self>, dialect: Dialect) -> Result<Self> {
        let items = unify_results(items, dialect)?;
        let Some(first) = items.first() else {
            let empty = ScalarValue::List(ScalarValue::new_list_nullable(&[], &Null));
            return Ok(Self::new(Expr::Literal(empty, None), list_of(Null)));
        };
        let returns = list_of(first.data_type.clone());
        Ok(Self::kernel(Reshape::List, items, returns))
    }

    /// A struct of named values, which is NULL where `unless_null` is.
    pub(in crate::dialect) fn structure(members: Vec<(String, Self)>, unless_null: Option<Self>) -> Result<Self> {
        if let Some(name) = members.iter().map(|(name, _)| name.to_lowercase()).duplicates().next() {
            return Err(Error::query(format!("the struct has two fields named `{name}`")));
        }
        if members.is_empty() {
            return Err(Error::query("a struct needs at least one field"));
        }
        let fields = members.iter().map(|(name, value)| Field::new(name, value.data_type.clone(), true)).collect();
        let shape = if unless_null.is_some() { Reshape::StructUnlessNull } else { Reshape::Struct };
        let values = unless_null.into_iter().chain(members.into_iter().map(|(_, value)| value));
        Ok(Self::kernel(shape, values, Struct(fields)))
    }

    /// A struct whose fields have no names.
    pub(in crate::dialect) fn tuple(values: Vec<Self>) -> Result<Self> {
        Self::structure((1..).map(tuple_field).zip(values).collect(), None)
    }

    /// A struct's field, by a name in any case.
    pub(in crate::dialect) fn field(self, name: &str) -> Result<Self> {
        let Struct(fields) = &self.data_type else {
            return Err(Error::query(format!("{} has no field `{name}`", describe(&self.data_type))));
        };
        let names = fields.iter().map(|field| field.name().as_str());
        match find_name(names.clone(), name) {
            Some(index) => Ok(self.get(&fields[index])),
            None => Err(Error::query(format!("unknown field `{name}`")).with_suggestion(name, names)),
        }
    }

    fn get(&self, field: &Field) -> Self {
        let name = Self::literal(field.name().as_str());
        Self::new(core::get_field().call(vec![self.expr.clone(), name.expr]), field.data_type().clone())
    }

    /// A struct's names and values. Other values have none.
    pub(in crate::dialect) fn fields(&self) -> Vec<(String, Self)> {
        let Struct(fields) = &self.data_type else { return Vec::new() };
        fields.iter().map(|field| (field.name().clone(), self.get(field))).collect()
    }

    /// The type of a list's items.
    pub(in crate::dialect) fn item_type(&self) -> DataType {
        match &self.data_type {
            List(item) => item.data_type().clone(),
            _ => Null,
        }
    }

    /// A list with each item replaced by an expression of that item alone.
    pub(in crate::dialect) fn map_items(self, replace: impl FnOnce(Self) -> Result<Self>) -> Result<Self> {
        let item = Self::new(ident("__item"), self.item_type());
        let body = replace(item.clone())?;
        self.transform(body, &[item.expr, ident("__place")])
    }

    /// One field of each struct in a list, or the keys or values of a map.
    pub(in crate::dialect) fn pluck(self, name: &str) -> Result<Self> {
        self.entries().map_items(|item| item.field(name))
    }

    /// A list with each item replaced by `body`, whose parameters stand for the item and its place.
    pub(in crate::dialect) fn transform(self, body: Self, parameters: &[Expr; 2]) -> Result<Self> {
        if body.expr == parameters[0] {
            return Ok(self);
        }
        let (closed, captured) = Body::close(vec![body.expr], parameters)?;
        Ok(Self::kernel(Transform(closed), self.followed_by(captured), list_of(body.data_type)))
    }

    /// The arguments of a kernel that runs a lambda.
    pub(in crate::dialect) fn followed_by(self, captured: Vec<Expr>) -> impl Iterator<Item = Self> {
        std::iter::once(self).chain(captured.into_iter().map(|expr| Self::new(expr, Null)))
    }

    /// A map as a list of structs with `key` and `value`.
    pub(in crate::dialect) fn entries(self) -> Self {
        let Map(entry, _) = &self.data_type else { return self };
        let returns = list_of(entry.data_type().clone());
        Self::kernel(Reshape::Entries, [self], returns)
    }

    /// A list of structs of two fields as a map.
    pub(in crate::dialect) fn into_map(self) -> Result<Self> {
        match self.item_type() {
            Struct(pair) if pair.len() == 2 => {
                Ok(Self::kernel(Reshape::Map, [self], map_of(pair[0].data_type(), pair[1].data_type())))
            }
            other => Err(Error::query(format!("a map's entry is a key and a value, not {}", describe(&other)))),
        }
    }

    /// Bytes that are equal, and sort, as the values do.
    pub(in crate::dialect) fn key(self) -> Self {
        Self::kernel(SortKey::Value, [self.entries()], BinaryView)
    }

    /// The key by which the value sorts. Snowflake's variants sort by value, and DuckDB's JSON as text.
    pub(in crate::dialect) fn ordered(self, dialect: Dialect) -> Self {
        if self.data_type != JSON || dialect == Dialect::DuckDb {
            return self.instant();
        }
        let key = PerRow::nullable("variant_key", |row| Some(Cell::Bytes(variant_key(row.json(0)?))));
        Self::kernel(key, [self], BinaryView)
    }

    /// A cast between two nested types of one kind, part by part.
    pub(super) fn convert_parts(self, to: &DataType, dialect: Dialect, or_null: bool) -> Result<Self> {
        // Each field repeats the whole expression.
        check_expr(&self.expr)?;
        let convert = |value: Self, to: &DataType| value.convert(to, dialect, or_null);
        Ok(match (&self.data_type, to, map_parts(to)) {
            (List(_), List(item), _) => self.map_items(|value| convert(value, item.data_type()))?,
            (Struct(from), Struct(fields), _) => {
                let values = self.fields_for(from, fields)?.into_iter().zip(fields);
                let members =
                    values.map(|(value, field)| Ok((field.name().clone(), convert(value, field.data_type())?)));
                Self::structure(members.collect::<Result<_>>()?, Some(self))?
            }
            (Map(..), _, Some((key, value))) => {
                let pair = |entry: Self| {
                    let key = convert(entry.clone().field("key")?, key)?;
                    Self::tuple(vec![key, convert(entry.field("value")?, value)?])
                };
                self.entries().map_items(pair)?.into_map()?
            }
            _ => return Err(Error::internal("a cast between parts has types of two kinds")),
        })
    }

    /// DuckDB's cast of text to a nested type: the text of each part is found, and then cast.
    pub(super) fn read_nested(self, to: &DataType, or_null: bool) -> Result<Self> {
        let texts = |names: &[String]| Struct(names.iter().map(|name| Field::new(name, TEXT, true)).collect());
        let (nested, parts) = match to {
            Struct(fields) => {
                let names = fields.iter().map(|field| field.name().clone()).collect_vec();
                (NestedType::Struct(names.clone()), texts(&names))
            }
            Map(..) => (NestedType::Map, list_of(texts(&[tuple_field(1), tuple_field(2)]))),
            _ => (NestedType::List, list_of(TEXT)),
        };
        let is_struct = matches!(to, Struct(_));
        let reader = PerRow::nullable(format!("read {nested:?} {or_null}"), move |row| {
            let parts = nested.read(row.text(0)?, or_null)?;
            // A kernel gives a list that is NULL, but not a struct.
            if is_struct && !matches!(parts, Cell::Failure(_)) { Cell::several([Some(parts)]) } else { Some(parts) }
        });
        let parts = match to {
            Struct(_) => subscript(Self::kernel(reader, [self], list_of(parts)), Self::literal(1_i64))?,
            Map(..) => Self::kernel(reader, [self], parts).into_map()?,
            _ => Self::kernel(reader, [self], parts),
        };
        parts.convert(to, Dialect::DuckDb, or_null)
    }

    /// A struct as a map from the names of its fields.
    pub(super) fn fields_as_map(self, to: &DataType, or_null: bool) -> Result<Self> {
        check_expr(&self.expr)?;
        let (key, value) = map_parts(to).ok_or_else(|| Error::internal("a map has no entries"))?;
        let entry = |(name, field): (String, Self)| {
            let key = Self::text(&name).cast(key, Dialect::DuckDb)?;
            Self::tuple(vec![key, field.convert(value, Dialect::DuckDb, or_null)?])
        };
        let entries = Self::list(self.fields().into_iter().map(entry).try_collect()?, Dialect::DuckDb)?;
        unless_null(&self, entries, Dialect::DuckDb)?.into_map()
    }

    /// The values for another struct's fields: by name, or by position if either has no names.
    fn fields_for(&self, from: &Fields, to: &Fields) -> Result<Vec<Self>> {
        let values = match is_tuple(from) || is_tuple(to) {
            true if from.len() == to.len() => from.iter().map(|field| Some(self.get(field))).collect(),
            true => Vec::new(),
            false => to.iter().map(|field| self.clone().field(field.name()).ok()).collect_vec(),
        };
        if values.iter().all(Option::is_none) {
            let (from, to) = (describe(&self.data_type), describe(&Struct(to.clone())));
            return Err(Error::query(format!("the fields of {from} do not match those of {to}")));
        }
        Ok(values.into_iter().map(|value| value.unwrap_or_else(Self::null)).collect())
    }
}
