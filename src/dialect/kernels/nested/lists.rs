//! Kernels that build lists, structs and maps, and take them apart.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StructArray, UInt32Array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::{interleave, take};
use arrow::datatypes::{DataType, Field, Int64Type};
use itertools::Itertools;

use super::keys::row_keys;
use crate::dialect::kernels::Kernel;
use crate::{Error, Result};

/// Lists of these lengths, or NULL, over consecutive values.
pub(in crate::dialect::kernels) fn list_array(lengths: &[Option<usize>], values: ArrayRef) -> Result<ArrayRef> {
    if i32::try_from(values.len()).is_err() {
        return Err(Error::data("the lists in one batch of rows have over 2 billion items"));
    }
    let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|length| length.unwrap_or(0)));
    let nulls = lengths.iter().map(Option::is_some).collect::<NullBuffer>();
    let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(item, offsets, values, Some(nulls))?))
}

/// Each list's length, and all their items in order. Arrow's own values may hold more, which belong to no list.
pub(super) fn items_of(lists: &ArrayRef) -> Result<(Vec<Option<usize>>, ArrayRef)> {
    let (offsets, values): (_, ArrayRef) = match lists.as_map_opt() {
        Some(maps) => (maps.value_offsets(), Arc::new(maps.entries().clone())),
        None => (lists.as_list::<i32>().value_offsets(), lists.as_list::<i32>().values().clone()),
    };
    let range = |row: usize| lists.is_valid(row).then(|| offsets[row] as u32..offsets[row + 1] as u32);
    let lengths = (0..lists.len()).map(|row| range(row).map(|range| range.len())).collect_vec();
    let (start, total) = (offsets[0] as usize, lengths.iter().flatten().sum());
    if offsets[lists.len()] as usize - start == total {
        return Ok((lengths, values.slice(start, total)));
    }
    let places = UInt32Array::from_iter_values((0..lists.len()).filter_map(range).flatten());
    Ok((lengths, take(&values, &places, None)?))
}

/// A map of entries, whose keys must be present and distinct.
pub(super) fn map_array(lengths: &[Option<usize>], entries: &[ArrayRef], to: &DataType) -> Result<ArrayRef> {
    let wrong_type = || Error::internal("a map is built as another type");
    let DataType::Map(entry, _) = to else { return Err(wrong_type()) };
    let DataType::Struct(pair) = entry.data_type() else { return Err(wrong_type()) };
    if entries[0].logical_null_count() > 0 {
        return Err(Error::data("a map's key cannot be NULL"));
    }
    let keys = row_keys(&entries[..1], &[Default::default()])?;
    let mut keys = keys.iter();
    if !lengths.iter().flatten().all(|&length| keys.by_ref().take(length).all_unique()) {
        return Err(Error::data("a map's keys must be unique"));
    }
    let entries = StructArray::try_new(pair.clone(), entries.to_vec(), None)?;
    let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|length| length.unwrap_or(0)));
    let nulls = lengths.iter().map(Option::is_some).collect::<NullBuffer>();
    Ok(Arc::new(MapArray::try_new(entry.clone(), offsets, entries, Some(nulls), false)?))
}

/// Rearranges values without looking at them.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(in crate::dialect) enum Reshape {
    /// A list of the arguments.
    List,
    /// A struct of the arguments.
    Struct,
    /// A struct of the later arguments, which is NULL where the first is.
    StructUnlessNull,
    /// The items of a list at a list of places, which count from 0. Any other place gives NULL.
    Select,
    /// The items of a list of lists.
    Flatten,
    /// A list of a map's entries.
    Entries,
    /// A map of a list of entries.
    Map,
    /// A list of structs, from lists that are cut to the shortest or else padded to the longest.
    Zip { truncates: bool },
}

impl Kernel for Reshape {
    fn run(&self, args: &[ArrayRef], returns: &DataType) -> Result<ArrayRef> {
        let rows = args[0].len();
        match (self, returns) {
            (Self::List, _) => {
                let places = (0..rows).flat_map(|row| (0..args.len()).map(move |arg| (arg, row))).collect_vec();
                let values = interleave(&args.iter().map(AsRef::as_ref).collect_vec(), &places)?;
                list_array(&vec![Some(args.len()); rows], values)
            }
            (Self::Struct, DataType::Struct(fields)) => {
                Ok(Arc::new(StructArray::try_new(fields.clone(), args.to_vec(), None)?))
            }
            (Self::StructUnlessNull, DataType::Struct(fields)) => {
                Ok(Arc::new(StructArray::try_new(fields.clone(), args[1..].to_vec(), args[0].logical_nulls())?))
            }
            (Self::Select, _) => select(&args[0], &args[1]),
            (Self::Flatten, _) => {
                let (outer, lists) = items_of(&args[0])?;
                let (inner, values) = items_of(&lists)?;
                let mut inner = inner.into_iter();
                let mut total = |count: usize| inner.by_ref().take(count).flatten().sum::<usize>();
                list_array(&outer.into_iter().map(|count| count.map(&mut total)).collect_vec(), values)
            }
            (Self::Entries, _) => items_of(&args[0]).and_then(|(lengths, entries)| list_array(&lengths, entries)),
            (Self::Map, _) => {
                let (lengths, entries) = items_of(&args[0])?;
                map_array(&lengths, entries.as_struct().columns(), returns)
            }
            (Self::Zip { truncates }, DataType::List(item)) => zip(args, item.data_type(), *truncates),
            _ => Err(Error::internal(format!("{self:?} cannot give {returns}"))),
        }
    }
}

/// The place among Arrow's values of one item of one list.
fn place(lists: &ListArray, row: usize, index: i64) -> Option<u32> {
    let is_within = lists.is_valid(row) && (0..i64::from(lists.value_length(row))).contains(&index);
    is_within.then(|| lists.value_offsets()[row] as u32 + index as u32)
}

fn select(lists: &ArrayRef, indices: &ArrayRef) -> Result<ArrayRef> {
    let (lists, (mut lengths, indices)) = (lists.as_list::<i32>(), items_of(indices)?);
    let (mut indices, mut places) = (indices.as_primitive::<Int64Type>().iter(), Vec::new());
    for (row, length) in lengths.iter_mut().enumerate() {
        let wanted = indices.by_ref().take(length.unwrap_or(0)).map(|index| place(lists, row, index?));
        if lists.is_valid(row) {
            places.extend(wanted);
        } else {
            wanted.for_each(drop);
            *length = None;
        }
    }
    list_array(&lengths, take(lists.values(), &UInt32Array::from(places), None)?)
}

fn zip(args: &[ArrayRef], item: &DataType, truncates: bool) -> Result<ArrayRef> {
    let lists = args.iter().map(|arg| arg.as_list::<i32>()).collect_vec();
    let length = |row| {
        let lengths = lists.iter().map(|list| if list.is_valid(row) { list.value_length(row) } else { 0 });
        if truncates { lengths.min() } else { lengths.max() }
    };
    let lengths = (0..args[0].len()).map(|row| length(row).unwrap_or(0)).collect_vec();
    let padded = lists.iter().map(|list| {
        let rows = lengths.iter().enumerate();
        let places = rows.flat_map(|(row, &length)| (0..length).map(move |index| place(list, row, index.into())));
        take(list.values(), &places.collect::<UInt32Array>(), None)
    });
    let structs = Reshape::Struct.run(&padded.collect::<Result<Vec<_>, _>>()?, item)?;
    list_array(&lengths.iter().map(|&length| Some(length as usize)).collect_vec(), structs)
}
