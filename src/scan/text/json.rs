//! JSON objects as rows. A value is kept as its text until its column's type is known, so no digit is lost.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, LargeStringArray, ListArray, MapArray, StructArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::DataType;
use itertools::Itertools;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::fault::Fault;
use super::json_records::{Batch, Records, is_json};
use super::{ChosenBy, Profile, Reading, Spelling};
use crate::Error;
use incx_storage::format::{ColumnType, find_name};

/// Objects with more keys than this between them are maps, and stay JSON.
pub const MAX_FIELDS: usize = 200;
/// What is nested deeper than this stays JSON.
const MAX_TYPED_DEPTH: usize = 16;
const MAX_COLUMNS: usize = 10_000;

/// Reads all the records. Returns their count, and a profile whose fields are the columns.
pub fn describe(mut records: Records, spelling: &Spelling) -> Result<(u64, Profile), Fault> {
    let (mut rows, mut columns) = (0, Profile::default());
    while let Some(batch) = records.next_batch()? {
        let reader = Reader { batch: &batch, spelling };
        for record in batch.records() {
            reader.observe_fields(record, &mut columns, 0)?;
            if columns.fields.len() > MAX_COLUMNS {
                let error = Error::data(format!("the objects have over {MAX_COLUMNS} keys between them"));
                return Err(batch.fault(record, error));
            }
            rows += 1;
        }
    }
    Ok((rows, columns))
}

/// The JSON in some CSV fields as lists, structs or maps. The error is the row of a value that does not fit.
pub fn of_cells(cells: &[Option<&str>], reading: &Reading, spelling: &Spelling) -> Result<ArrayRef, usize> {
    if let Some(row) = cells.iter().position(|cell| cell.is_some_and(|text| !is_json(text))) {
        return Err(row);
    }
    let batch = Batch::of_values(cells.iter().map(|cell| cell.unwrap_or("null")));
    // Numbers in JSON have points, whatever the file's others have.
    let spelling = Spelling { decimal_comma: false, ..spelling.clone() };
    let (reader, mut profile) = (Reader { batch: &batch, spelling: &spelling }, Profile::default());
    let read = || {
        batch.records().try_for_each(|value| reader.observe(value, &mut profile, 1))?;
        let values = batch.records().map(|value| reader.non_null(value)).collect_vec();
        reader.column("", &values, &Reading { kind: reading.kind.clone(), chosen: reading.chosen, profile })
    };
    let first_value = cells.iter().position(Option::is_some).unwrap_or_default();
    read().map_err(|fault| fault.offset().map_or(first_value, |offset| (offset >> 32) as usize))
}

pub struct Reader<'a> {
    pub batch: &'a Batch,
    pub spelling: &'a Spelling,
}

/// The text of a value in each row, with `None` for NULL.
type Values<'a> = Vec<Option<&'a str>>;

impl<'a> Reader<'a> {
    fn observe_fields(&self, object: &'a str, profile: &mut Profile, depth: usize) -> Result<(), Fault> {
        let most = if depth == 0 { MAX_COLUMNS } else { MAX_FIELDS };
        let pairs = self.pairs(object)?;
        profile.nested.1 += 1;
        let turn = profile.nested.1;
        for (at, (key, value)) in pairs.enumerate() {
            if profile.fields.len() > most {
                break;
            }
            let name = self.text(key)?;
            let field = profile.field(&name, at);
            if std::mem::replace(&mut field.last_object, turn) == turn {
                if depth > 0 {
                    profile.needs_json = true;
                    break;
                }
                let error = Error::data(format!("this object has two keys named `{name}`, whatever their case"));
                return Err(self.batch.fault(key, error));
            }
            self.observe(value, field, depth + 1)?;
        }
        Ok(())
    }

    fn observe(&self, value: &'a str, profile: &mut Profile, depth: usize) -> Result<(), Fault> {
        match value.as_bytes().first() {
            Some(b'n' | b'u') if self.non_null(value).is_none() => {}
            Some(b'n') => profile.observe_json(),
            Some(b'"') => profile.observe_string(&self.text(value)?, self.spelling),
            Some(b'{' | b'[') if depth > MAX_TYPED_DEPTH => profile.observe_json(),
            Some(b'{') => {
                profile.observe_other();
                self.observe_fields(value, profile, depth)?;
            }
            Some(b'[') => {
                profile.observe_other();
                profile.nested.0 += 1;
                for item in self.items(value)? {
                    self.observe(item, profile.items.get_or_insert_default(), depth + 1)?;
                }
            }
            _ => profile.observe(value, self.spelling),
        }
        Ok(())
    }

    /// The values that some objects have for each of `names`.
    pub fn fields(&self, objects: &[Option<&'a str>], names: &[&str]) -> Result<Vec<Values<'a>>, Fault> {
        let mut columns = vec![vec![None; objects.len()]; names.len()];
        // Most objects have the keys of the one before, in the same order.
        let mut places: Vec<(&str, Option<usize>)> = Vec::new();
        for (row, object) in objects.iter().enumerate().filter_map(|(row, object)| Some((row, (*object)?))) {
            for (at, (key, value)) in self.pairs(object)?.enumerate() {
                if places.get(at).is_none_or(|(known, _)| *known != key) {
                    places.resize(places.len().max(at + 1), ("", None));
                    places[at] = (key, find_name(names.iter().copied(), &self.text(key)?));
                }
                if let Some(column) = places[at].1 {
                    columns[column][row] = self.non_null(value);
                }
            }
        }
        Ok(columns)
    }

    /// `name` is the column's, or the path of a part of it.
    pub fn column(&self, name: &str, values: &[Option<&'a str>], reading: &Reading) -> Result<ArrayRef, Fault> {
        if reading.kind != ColumnType::Json && self.spelling.is_load && values.contains(&Some("null")) {
            let values = values.iter().map(|value| value.filter(|value| *value != "null"));
            return self.column(name, &values.collect_vec(), reading);
        }
        let misfit = |value: &'a str| self.batch.fault(value, reading.misfit(name, value.trim_matches('"')));
        let all_start_with = |mark: char| match values.iter().flatten().find(|value| !value.starts_with(mark)) {
            Some(other) => Err(misfit(other)),
            None => Ok(Some(values.iter().map(Option::is_some).collect::<NullBuffer>())),
        };
        let part = |kind: &ColumnType, profile: Option<&Profile>| Reading {
            kind: kind.clone(),
            chosen: reading.chosen,
            profile: profile.cloned().unwrap_or_default(),
        };
        match &reading.kind {
            ColumnType::List(item) => {
                let (nulls, mut items, mut lengths) = (all_start_with('[')?, Vec::new(), Vec::new());
                for value in values {
                    let before = items.len();
                    let listed = value.map(|list| self.items(list)).transpose()?;
                    items.extend(listed.into_iter().flatten().map(|item| self.non_null(item)));
                    lengths.push(items.len() - before);
                }
                let items = self.column(name, &items, &part(item, reading.profile.items.as_deref()))?;
                let field = Arc::new(item.field("item"));
                let list = ListArray::try_new(field, OffsetBuffer::from_lengths(lengths), items, nulls);
                Ok(Arc::new(list.map_err(Error::from)?))
            }
            ColumnType::Map(key, value) => {
                let (nulls, mut keys, mut members, mut lengths) =
                    (all_start_with('{')?, Vec::new(), Vec::new(), Vec::new());
                for object in values {
                    let before = keys.len();
                    for (key, member) in object.map(|object| self.pairs(object)).transpose()?.into_iter().flatten() {
                        keys.push(Some(key));
                        members.push(self.non_null(member));
                    }
                    lengths.push(keys.len() - before);
                }
                // A key is a string, whatever its type, and so is read as a CSV field is.
                let texts: Vec<_> = keys.iter().flatten().map(|key| self.text(key)).try_collect()?;
                let cells = texts.iter().map(|text| Some(&**text)).collect_vec();
                let typed = part(key, None).convert(&cells, self.spelling);
                let typed = typed.map_err(|at| misfit(keys[at].unwrap_or_default()))?;
                let columns = vec![typed, self.column(name, &members, &part(value, None))?];
                Ok(map(&reading.kind.arrow(), lengths, columns, nulls)?)
            }
            ColumnType::Struct(fields) => {
                let (nulls, names) = (all_start_with('{')?, fields.iter().map(|(name, _)| name.as_str()).collect_vec());
                let seen = &reading.profile.fields;
                let is_new = |(key, field): &&(String, Profile)| {
                    field.values > 0 && find_name(names.iter().copied(), key).is_none()
                };
                if let Some((key, _)) = seen.iter().find(is_new).filter(|_| reading.chosen == ChosenBy::Table) {
                    let error = Error::data(format!("column `{name}` is {}, which has no field `{key}`", reading.kind));
                    return Err(error.with_hint("a column of the type json takes any keys").into());
                }
                let columns = fields.iter().zip(self.fields(values, &names)?).map(|((field, kind), values)| {
                    let profile = find_name(seen.iter().map(|(name, _)| name.as_str()), field).map(|at| &seen[at].1);
                    self.column(&format!("{name}.{field}"), &values, &part(kind, profile))
                });
                let fields = fields.iter().map(|(name, kind)| kind.field(name)).collect();
                Ok(Arc::new(StructArray::try_new(fields, columns.try_collect()?, nulls).map_err(Error::from)?))
            }
            ColumnType::Json => Ok(Arc::new(values.iter().collect::<LargeStringArray>())),
            _ => {
                let texts: Vec<_> =
                    values.iter().map(|value| value.map(|value| self.text(value)).transpose()).try_collect()?;
                let cells = texts.iter().map(Option::as_deref).collect_vec();
                reading.convert(&cells, self.spelling).map_err(|row| misfit(values[row].unwrap_or_default()))
            }
        }
    }

    /// A string's content, or any other value's JSON.
    fn text(&self, value: &'a str) -> Result<Cow<'a, str>, Fault> {
        match value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(content) if content.contains('\\') => self.parse::<String>(value).map(Cow::Owned),
            content => Ok(content.unwrap_or(value).into()),
        }
    }

    fn pairs(&self, object: &'a str) -> Result<impl Iterator<Item = (&'a str, &'a str)> + use<'a>, Fault> {
        let (batch, Pairs(pairs)) = (self.batch, self.parse(object)?);
        Ok(pairs.into_iter().map(|(key, value)| (batch.as_written(key.get()), batch.as_written(value.get()))))
    }

    fn items(&self, array: &'a str) -> Result<impl Iterator<Item = &'a str> + use<'a>, Fault> {
        let batch = self.batch;
        Ok(self.parse::<Vec<&'a RawValue>>(array)?.into_iter().map(|item| batch.as_written(item.get())))
    }

    fn non_null(&self, value: &'a str) -> Option<&'a str> {
        let is_null =
            matches!(value, "null" | "undefined") && !(self.spelling.is_load && self.batch.is_json_null(value));
        (!is_null).then_some(value)
    }

    fn parse<T: Deserialize<'a>>(&self, text: &'a str) -> Result<T, Fault> {
        serde_json::from_str(self.batch.to_parse(text)).map_err(|error| {
            let line: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
            let (rest, message) = (text.get(line + error.column().saturating_sub(1)..), error.to_string());
            let cause = message.split(" at line ").next().unwrap_or_default();
            self.batch.fault(rest.unwrap_or(text), Error::data(format!("this is not valid JSON: {cause}")))
        })
    }
}

fn map(
    kind: &DataType,
    lengths: Vec<usize>,
    columns: Vec<ArrayRef>,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef, Error> {
    if let DataType::Map(entry, sorted) = kind
        && let DataType::Struct(pair) = entry.data_type()
    {
        let (entries, offsets) =
            (StructArray::try_new(pair.clone(), columns, None)?, OffsetBuffer::from_lengths(lengths));
        return Ok(Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls, *sorted)?));
    }
    Err(Error::internal("a map has no entries"))
}

/// An object's keys and values, as written.
struct Pairs<'a>(Vec<(&'a RawValue, &'a RawValue)>);

impl<'a> Deserialize<'a> for Pairs<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::with_capacity(16)))
    }
}

impl<'a> Visitor<'a> for Pairs<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(pair) = map.next_entry()? {
            self.0.push(pair);
        }
        Ok(self)
    }
}
