//! The results of queries, shaped like the agate tables that dbt gives.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float64Type, Time64MicrosecondType};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use chrono::{DateTime, Datelike, FixedOffset};
use itertools::Itertools;
use minijinja::value::{Enumerator, Object, ObjectRepr, Value};

use super::sql_identifier;
use crate::template::Answer;
use crate::template::limits::spend;
use crate::template::python::datetime::{Temporal, Zone};
use crate::template::python::json::JsonStyle;
use crate::template::python::operators::whole;
use crate::template::python::{Arguments, Decimal, Dict, Given, Sequence, Shape, entries, items, text};
use crate::{Dialect, Error, Result};
use incx_storage::time::{self, Kind, Time, TimeZone, Times, WallClock};

#[derive(Debug)]
pub(super) struct Table {
    names: Arc<[Value]>,
    columns: Vec<Arc<TableColumn>>,
}

#[derive(Debug)]
pub(super) struct TableColumn {
    name: Value,
    /// agate's name for the column's type.
    data_type: &'static str,
    values: Arc<[Value]>,
}

impl Table {
    fn of(columns: Vec<Arc<TableColumn>>) -> Value {
        Value::from_object(Self { names: columns.iter().map(|column| column.name.clone()).collect(), columns })
    }

    /// The rows of a query. A statement that gives none has a table with no columns.
    pub fn value(answer: Option<&Answer>, dialect: Dialect) -> Result<Value> {
        let Some(Answer { rows: Some(rows), quoted, .. }) = answer else { return Ok(Self::of(Vec::new())) };
        spend(rows.num_rows().saturating_mul(rows.num_columns()))?;
        let columns = rows.schema_ref().fields().iter().zip(rows.columns()).map(|(field, array)| {
            let needs_no_quotes = dialect == Dialect::Snowflake
                && sql_identifier(field.name(), dialect) == *field.name()
                && !quoted.contains(field.name());
            let name = if needs_no_quotes { field.name().to_uppercase() } else { field.name().clone() };
            let (data_type, values) =
                read(array).map_err(|error| Error::query(format!("cannot read column `{name}` in Jinja: {error}")))?;
            // As in dbt, a list or a struct is given as JSON.
            let as_json = |value: &Value| match value.given().filter(|_| array.data_type().is_nested()) {
                Some(nested) => JsonStyle { sort_keys: false, indent: None }.write(nested).map(Value::from),
                None => Ok(value.clone()),
            };
            let values = values.iter().map(as_json).collect::<Result<_>>()?;
            Ok(Arc::new(TableColumn { name: name.into(), data_type, values }))
        });
        Ok(Self::of(columns.collect::<Result<_>>()?))
    }

    fn len(&self) -> usize {
        self.columns.first().map_or(0, |column| column.values.len())
    }

    fn row(&self, index: usize) -> Value {
        Sequence::named(&self.names, self.columns.iter().map(|column| column.values[index].clone()).collect())
    }

    fn position(&self, key: &Value) -> Result<usize> {
        let positions = Sequence::named(&self.names, (0..self.names.len()).map(Value::from).collect());
        let found = positions.get_item(key).ok().and_then(|position| position.as_usize());
        found.ok_or_else(|| Error::query(format!("the result has no column `{}`", text(key).unwrap_or_default())))
    }

    /// The type of a column, as SQL.
    pub fn sql_type(&self, key: &Value) -> Result<&'static str> {
        Ok(match self.columns[self.position(key)?].data_type {
            "Number" => "float8",
            "DateTime" => "timestamp",
            "Integer" => "integer",
            "Boolean" => "boolean",
            "Date" => "date",
            _ => "text",
        })
    }

    fn with_rows(&self, rows: impl Iterator<Item = usize>) -> Value {
        let rows = rows.collect_vec();
        let pick = |column: &Arc<TableColumn>| {
            let values = rows.iter().map(|&row| column.values[row].clone()).collect();
            Arc::new(TableColumn { name: column.name.clone(), values, data_type: column.data_type })
        };
        Self::of(self.columns.iter().map(pick).collect())
    }

    pub fn method(&self, name: &str, arguments: &Arguments, logs: &mut Vec<String>) -> Result<Option<Value>> {
        let all = 0..self.columns.len();
        let keys = || -> Result<Vec<usize>> {
            match arguments.get(0, "key") {
                Some(key) if Sequence::shape_of(key).is_some() => {
                    items(key)?.iter().map(|key| self.position(key)).collect()
                }
                Some(key) => Ok(vec![self.position(key)?]),
                None => Ok(all.clone().collect()),
            }
        };
        // Nulls sort last.
        let key_of = |keys: &[usize], row: usize| {
            keys.iter().map(|&key| &self.columns[key].values[row]).map(|value| (value.is_none(), value)).collect_vec()
        };
        let with_columns = |kept: Vec<usize>| Self::of(kept.iter().map(|&at| self.columns[at].clone()).collect());
        spend(self.len() * self.columns.len())?;
        Ok(Some(match name {
            "select" => with_columns(keys()?),
            "exclude" => {
                let excluded = keys()?;
                with_columns(all.filter(|index| !excluded.contains(index)).collect())
            }
            "rename" => self.rename(arguments.get(0, "column_names").unwrap_or(&Value::UNDEFINED))?,
            "limit" => self.with_rows(0..self.len().min(arguments.bind(["start_or_stop"])?[0].size_or(0)?)),
            "distinct" => {
                let keys = keys()?;
                self.with_rows((0..self.len()).unique_by(|&row| key_of(&keys, row)))
            }
            "order_by" => {
                let (keys, reverse) = (keys()?, arguments.get(1, "reverse").is_some_and(Value::is_true));
                let order = |&a: &usize, &b: &usize| key_of(&keys, a).cmp(&key_of(&keys, b));
                self.with_rows((0..self.len()).sorted_by(|a, b| if reverse { order(b, a) } else { order(a, b) }))
            }
            "print_table" => {
                let most = arguments.get(0, "max_rows").map_or(Ok(20), |most| most.size_or(i64::MAX))?;
                logs.push(self.drawn(most)?);
                ().into()
            }
            _ => return Ok(None),
        }))
    }

    fn rename(&self, names: &Value) -> Result<Value> {
        let renames = match Sequence::shape_of(names) {
            Some(_) => items(names)?.into_iter().enumerate().map(|(index, name)| (index.into(), name)).collect(),
            None => entries(names)?,
        };
        let mut columns = self.columns.clone();
        for (old, new) in renames {
            let column = &mut columns[self.position(&old)?];
            let (values, data_type) = (column.values.clone(), column.data_type);
            *column = Arc::new(TableColumn { name: new.string()?.into(), values, data_type });
        }
        Ok(Self::of(columns))
    }

    fn drawn(&self, most: usize) -> Result<String> {
        let shown = self.len().min(most);
        let columns = self.columns.iter().map(|column| {
            let cell = |value: &Value| value.given().map_or(Ok(String::new()), |value| text(value).map(String::from));
            let mut cells =
                [&column.name].into_iter().chain(&column.values[..shown]).map(cell).collect::<Result<Vec<_>>>()?;
            let width = cells.iter().map(|cell| cell.chars().count()).max().unwrap_or_default();
            cells.insert(1, "-".repeat(width));
            cells.extend((shown < self.len()).then(|| "...".to_owned()));
            let padded = |cell: String| " ".repeat(width.saturating_sub(cell.chars().count())) + &cell;
            Ok(cells.into_iter().map(padded).collect_vec())
        });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let line = |index: usize| format!("| {} |", columns.iter().map(|cells| &cells[index]).join(" | "));
        Ok((0..columns.first().map_or(0, Vec::len)).map(line).join("\n"))
    }
}

/// A column's type and values. Whole numbers become integers, and what Python has no type for becomes text.
fn read(array: &ArrayRef) -> Result<(&'static str, Arc<[Value]>), ArrowError> {
    let nulls = array.logical_nulls();
    let is_null = |row| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
    let all = |value: &dyn Fn(usize) -> Value| {
        (0..array.len()).map(|row| if is_null(row) { ().into() } else { value(row) }).collect()
    };
    Ok(match array.data_type() {
        DataType::Boolean => ("Boolean", all(&|row| array.as_boolean().value(row).into())),
        DataType::Decimal128(_, scale @ 1..) => {
            let (numbers, scale) = (array.as_primitive::<Decimal128Type>(), scale.unsigned_abs().into());
            ("Number", all(&|row| Value::from_object(Decimal { units: numbers.value(row), scale })))
        }
        kind if kind.is_floating() => {
            let floats = cast(array, &DataType::Float64)?;
            ("Number", all(&|row| floats.as_primitive::<Float64Type>().value(row).into()))
        }
        kind if kind.is_integer() || matches!(kind, DataType::Decimal128(..)) => {
            let numbers = cast(array, &DataType::Decimal128(38, 0))?;
            ("Integer", all(&|row| whole(numbers.as_primitive::<Decimal128Type>().value(row))))
        }
        DataType::Time64(_) => {
            let times = time::cast(array, &Kind::TimeOfDay.data_type(false), WallClock::default()).map_err(external)?;
            let times = times.as_primitive::<Time64MicrosecondType>();
            ("Text", all(&|row| times.value_as_time(row).map(Temporal::Time).into()))
        }
        kind if time::is_date_or_timestamp(kind) => {
            (if *kind == DataType::Date32 { "Date" } else { "DateTime" }, moments(array).map_err(external)?)
        }
        DataType::List(_) => {
            let (lists, (_, items)) = (array.as_list::<i32>(), read(array.as_list::<i32>().values())?);
            let start = |row: usize| lists.value_offsets()[row] as usize;
            ("Text", all(&|row| Shape::List.of(&items[start(row)..start(row + 1)])))
        }
        DataType::Struct(fields) => {
            let columns = array.as_struct().columns().iter().map(read).collect::<Result<Vec<_>, _>>()?;
            let names = || fields.iter().map(|field| field.name());
            ("Text", all(&|row| Dict::of(names().zip(columns.iter().map(|(_, values)| &values[row])))))
        }
        _ => {
            let formatter = ArrayFormatter::try_new(array, &FormatOptions::new())?;
            ("Text", all(&|row| formatter.value(row).try_to_string().ok().into()))
        }
    })
}

/// Python's dates and times have microseconds, and the years 1 to 9999. A value outside those years is its text.
fn moments(array: &ArrayRef) -> crate::Result<Arc<[Value]>> {
    let (kind, texts, times) = (Kind::of(array.data_type()), time::printed(array)?, Times::of(array)?);
    let zone = TimeZone::of(array.data_type()).to_string().parse().map_or(Zone::UTC, Zone::Named);
    let moment = |time: Time| {
        let at = DateTime::from_timestamp_micros(time.micros).filter(|at| (1..=9999).contains(&at.year()))?;
        Some(match kind? {
            Kind::Date => Temporal::Date(at.date_naive()),
            Kind::Instant => zone.at(at.naive_utc()),
            Kind::WithOffset => Zone::Fixed(FixedOffset::east_opt(time.offset)?).at(at.naive_utc()),
            _ => Temporal::Moment(at.naive_utc(), None),
        })
    };
    let values = times.iter().zip(texts.as_string_view());
    Ok(values.map(|(time, text)| time.and_then(moment).map_or_else(|| text.into(), Value::from)).collect())
}

fn external(error: crate::Error) -> ArrowError {
    ArrowError::ExternalError(error.into())
}

impl Object for Table {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let columns = self.columns.iter();
        Some(match key.as_str() {
            None => self.row(key.as_usize().filter(|&index| index < self.len())?),
            Some("rows") => Value::from_dyn_object(self.clone()),
            Some("columns") => Sequence::named(&self.names, columns.cloned().map(Value::from_dyn_object).collect()),
            Some("column_names") => Shape::Tuple.of(self.names.iter()),
            Some("column_types") => Shape::Tuple.of(columns.map(|column| column.data_type)),
            Some(_) => return None,
        })
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.len())
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<table of {} rows>", self.len())
    }
}

impl TableColumn {
    pub fn method(&self, name: &str) -> Result<Option<Value>> {
        spend(self.values.len())?;
        let (all, present) = (self.values.iter(), self.values.iter().filter(|value| !value.is_none()));
        Ok(Some(match name {
            "values" => Shape::Tuple.of(all),
            "values_distinct" => Shape::Tuple.of(all.unique()),
            "values_without_nulls" => Shape::Tuple.of(present),
            "values_without_nulls_sorted" => Shape::List.of(present.sorted()),
            "values_sorted" => Shape::List.of(all.sorted_by_key(|&value| (value.is_none(), value))),
            _ => return Ok(None),
        }))
    }
}

impl Object for TableColumn {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match key.as_str() {
            None => self.values.get(key.as_usize()?).cloned(),
            Some("name") => Some(self.name.clone()),
            Some("data_type") => Some(self.data_type.into()),
            Some(_) => None,
        }
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.values.len())
    }
}
