//! Parses each document once, for all the paths that a query reads from it.
//!
//! Every path is bound as a read of `INDEX(document)`. The optimizer computes that common part once.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, LargeListArray, StructArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, FieldRef, Fields, UInt32Type};
use itertools::{Either, Itertools};

use super::json::Json;
use super::json_path::{Path, Step, pointer_index};
use super::json_plain::{Visitor, is_plain};
use super::json_reader::check;
use crate::dialect::kernels::{Stateless, stateless};

/// A key's or a value's first byte, the byte after its last, and the number of the first token after it and its parts.
type Token = [u32; 3];

/// Gives each document with its tokens, or with none if it is not plain. Text is checked as DuckDB's cast to JSON does.
pub(in crate::dialect) const INDEX: Stateless = stateless("JsonIndex", |args, _| {
    let (mut index, mut ends) = (Index::default(), vec![0]);
    for text in texts(&args[0]) {
        index.first = index.tokens.len();
        if let Some(text) = text.filter(|text| text.len() > u32::MAX as usize || !is_plain(text.as_bytes(), &mut index))
        {
            index.tokens.truncate(index.first);
            if args[0].as_string_view_opt().is_some() {
                check(text).map_err(|fault| fault.error(text))?;
            }
        }
        ends.push(3 * index.tokens.len() as i64);
    }
    let tokens = Arc::new(UInt32Array::from(index.tokens.into_flattened()));
    let tokens = Arc::new(LargeListArray::try_new(number(), OffsetBuffer::new(ends.into()), tokens, None)?);
    Ok(Arc::new(StructArray::try_new(fields(args[0].data_type()), vec![args[0].clone(), tokens], None)?))
});

/// The fields of what [`INDEX`] gives for documents of a type.
pub(in crate::dialect) fn fields(documents: &DataType) -> Fields {
    vec![Field::new("text", documents.clone(), true), Field::new("tokens", DataType::LargeList(number()), true)].into()
}

fn number() -> FieldRef {
    Arc::new(Field::new_list_field(DataType::UInt32, true))
}

fn texts(documents: &ArrayRef) -> impl Iterator<Item = Option<&str>> {
    match documents.as_string_view_opt() {
        Some(texts) => Either::Left(texts.iter()),
        None => Either::Right(documents.as_string::<i64>().iter()),
    }
}

#[derive(Default)]
struct Index {
    tokens: Vec<Token>,
    /// Where the tokens of the current document start. They are numbered from there.
    first: usize,
    /// The innermost open array or object. Until it is closed, its last number is that of the one around it.
    open: u32,
}

impl Index {
    #[inline]
    fn count(&self) -> u32 {
        (self.tokens.len() - self.first) as u32
    }
}

impl Visitor for Index {
    #[inline]
    fn leaf(&mut self, start: usize, end: usize) {
        self.tokens.push([start as u32, end as u32, self.count() + 1]);
    }

    #[inline]
    fn open(&mut self, start: usize) {
        let own = self.count();
        self.tokens.push([start as u32, 0, std::mem::replace(&mut self.open, own)]);
    }

    #[inline]
    fn close(&mut self, end: usize) {
        let next = self.count();
        let token = &mut self.tokens[self.first + self.open as usize];
        (self.open, *token) = (token[2], [token[0], end as u32, next]);
    }
}

/// For each indexed document that is not NULL, the value at a path that has no wildcard.
pub(in crate::dialect) fn find<'a>(
    indexed: &'a ArrayRef,
    path: &Path,
) -> impl Iterator<Item = Option<Option<Json<'a>>>> {
    let (documents, lists) = (indexed.as_struct().column(0), indexed.as_struct().column(1).as_list::<i64>());
    let numbers = lists.values().as_primitive::<UInt32Type>().values();
    texts(documents).zip(lists.value_offsets().windows(2)).map(move |(text, ends)| {
        let document = Document { text: text?, tokens: numbers[ends[0] as usize..ends[1] as usize].as_chunks().0 };
        Some(match document.tokens {
            [] => path.find(Json(document.text.trim_ascii())),
            _ => path.0.iter().try_fold(0, |at, step| document.take(at, step)).map(|at| document.value(at)),
        })
    })
}

#[derive(Clone, Copy)]
struct Document<'a> {
    text: &'a str,
    tokens: &'a [Token],
}

impl<'a> Document<'a> {
    #[inline]
    fn value(self, at: usize) -> Json<'a> {
        Json(&self.text[self.tokens[at][0] as usize..self.tokens[at][1] as usize])
    }

    /// The tokens that are directly within one, if it starts with the bracket.
    #[inline]
    fn parts(self, at: usize, bracket: u8) -> impl Iterator<Item = usize> {
        let [start, _, end] = self.tokens[at];
        let (mut next, end) = (at + 1, if self.text.as_bytes()[start as usize] == bracket { end as usize } else { 0 });
        std::iter::from_fn(move || {
            (next < end).then(|| (self.tokens[next][2] as usize, next)).map(|(after, own)| {
                next = after;
                own
            })
        })
    }

    #[inline]
    fn member(self, at: usize, wanted: &str) -> Option<usize> {
        let is_wanted = |&(key, _): &(usize, usize)| {
            let [start, end, _] = self.tokens[key].map(|number| number as usize);
            end - start == wanted.len() + 2 && self.text.as_bytes()[start + 1..end - 1].iter().eq(wanted.as_bytes())
        };
        self.parts(at, b'{').tuples().find(is_wanted).map(|(_, value)| value)
    }

    #[inline]
    fn take(self, at: usize, step: &Step) -> Option<usize> {
        let items = || self.parts(at, b'[');
        match step {
            Step::Key(key) => self.member(at, key),
            Step::Index(index @ 0..) => items().nth(*index as usize),
            Step::Index(back) => items().nth(items().count().checked_sub(back.unsigned_abs() as usize)?),
            Step::Either(key) => self.member(at, key).or_else(|| items().nth(pointer_index(key)?)),
            _ => None,
        }
    }
}
