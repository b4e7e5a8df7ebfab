//! DuckDB's functions that make one JSON document from another.
//!
//! Each reads its documents whole first, which takes out their spaces and bounds the depth of every walk here.

use itertools::Itertools;

use super::As::{self, Document, Text};
use super::arguments;
use crate::dialect::functions::{Binding, Call, DUCKDB, MANY};
use crate::dialect::kernels::nested::json::{Json, NULL, Shape, array, object, quote};
use crate::dialect::kernels::nested::json_path::{PAST_END, Path, Step, pointer_index};
use crate::dialect::kernels::nested::json_reader::normalize;
use crate::dialect::kernels::per_row::{Cell, PerRow};
use crate::dialect::meaning::Typed;
use crate::dialect::types::{JSON, TEXT};
use crate::{Error, Result};
use incx_storage::format::Dialect::DuckDb;

pub(super) const BINDINGS: &[Binding] = &[
    (DUCKDB, "json_set", 3..=3, |c| at_path(&c, Edit::Set)),
    (DUCKDB, "json_insert", 3..=3, |c| at_path(&c, Edit::Insert)),
    (DUCKDB, "json_replace", 3..=3, |c| at_path(&c, Edit::Replace)),
    (DUCKDB, "json_remove", 2..=2, |c| at_path(&c, Edit::Remove)),
    (DUCKDB, "json_merge_patch", 2..=MANY, |c| in_turn(&c, merge_patch)),
    (DUCKDB, "json_deep_merge", 2..=MANY, |c| in_turn(&c, deep_merge)),
    (DUCKDB, "json_merge_patch_diff", 2..=2, |c| in_turn(&c, difference)),
    (DUCKDB, "json_normalize", 1..=1, |c| Ok(rewrite(&c, sort_keys)?.plain_cast(&TEXT))),
    (DUCKDB, "json_strip_nulls", 1..=1, |c| rewrite(&c, strip_nulls)),
    (DUCKDB, "json_pretty", 1..=1, |c| Ok(rewrite(&c, |json| indented(json, "\n"))?.plain_cast(&TEXT))),
];

/// JSON from each row's arguments, of which the documents have been read.
fn of_documents(
    call: &Call,
    kinds: &'static [As],
    function: impl Fn(&[Option<Json>]) -> Result<Option<String>> + Send + Sync + 'static,
) -> Result<Typed> {
    let each = PerRow::nullable(call.name, move |row| {
        let read = |arg: usize| {
            row.text(arg).map(|text| match kinds.get(arg) {
                Some(Text) => Ok(text.to_owned()),
                _ => normalize(text, DuckDb).map_err(|fault| fault.error(text)),
            })
        };
        let texts = (0..row.width()).map(|arg| read(arg).transpose()).collect::<Result<Vec<_>>>();
        let result =
            texts.and_then(|texts| function(&texts.iter().map(|text| text.as_deref().map(Json)).collect_vec()));
        Cell::text_or_fail(result.transpose()?)
    });
    Ok(Typed::kernel(each, arguments(call, kinds)?, JSON))
}

pub(super) fn rewrite(call: &Call, function: fn(Json) -> String) -> Result<Typed> {
    of_documents(call, &[Document], move |documents| Ok(documents[0].map(function)))
}

/// Combines each document with the result so far. A NULL document gives NULL, and the next one starts again.
fn in_turn(call: &Call, combine: fn(Json, Json) -> String) -> Result<Typed> {
    of_documents(call, &[Document], move |documents| {
        Ok(documents.iter().fold(None, |so_far: Option<String>, next| match so_far {
            Some(so_far) => Some(combine(Json(&so_far), (*next)?)),
            None => Some((*next)?.0.to_owned()),
        }))
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Edit {
    Set,
    /// Writes only where there is no value.
    Insert,
    /// Writes only where there is a value.
    Replace,
    Remove,
}

fn at_path(call: &Call, edit: Edit) -> Result<Typed> {
    of_documents(call, &[Document, Text, Document], move |args| {
        let (Some(document), Some(path), Some(value)) = (args[0], args[1], args.get(2).copied().unwrap_or(Some(NULL)))
        else {
            return Ok(None);
        };
        // The index `[#-0]` means the end of an array only in an edit.
        let path = Path::parse(&path.0.replace("[#-0]", "[#]"), DuckDb)?;
        if path.has_wildcard() {
            return Err(Error::data("a JSON path that is edited cannot have a wildcard"));
        }
        Ok(match (path.0.is_empty(), edit) {
            (true, Edit::Remove) => None,
            (true, Edit::Set | Edit::Replace) => Some(value.0.to_owned()),
            _ => Some(edited(document, &path.0, edit, value).unwrap_or_else(|| document.0.to_owned())),
        })
    })
}

/// The value after an edit. `None` if the edit changes nothing.
fn edited(json: Json, steps: &[Step], edit: Edit, value: Json) -> Option<String> {
    let (step, rest) = steps.split_first()?;
    let mut keys = json.members().map(|(key, _)| key.text()).collect_vec();
    let mut parts = json.children().map(|part| Some(part.0.to_owned())).collect_vec();
    let place = match (step, json.shape()) {
        (Step::Key(key) | Step::Either(key), Shape::Object) => {
            keys.push(key.into());
            keys.iter().position(|own| own == key)?
        }
        (Step::Index(PAST_END), Shape::Array) => parts.len(),
        (Step::Index(back @ ..0), Shape::Array) => parts.len().checked_sub(back.unsigned_abs() as usize)?,
        (Step::Index(index), Shape::Array) => *index as usize,
        (Step::Either(key), Shape::Array) if key == "-" => parts.len(),
        (Step::Either(key), Shape::Array) => pointer_index(key)?,
        _ => return None,
    };
    match (json.children().nth(place), edit) {
        (Some(part), _) if !rest.is_empty() => parts[place] = Some(edited(part, rest, edit, value)?),
        (Some(_), Edit::Set | Edit::Replace | Edit::Remove) => {
            // The later members with the same key go too.
            parts.iter_mut().zip(&keys).filter(|(_, key)| **key == keys[place]).for_each(|(part, _)| *part = None);
            parts[place] = (edit != Edit::Remove).then(|| value.0.to_owned());
        }
        (None, Edit::Set | Edit::Insert) if place == parts.len() => parts.push(Some(enclosed(rest, value)?)),
        _ => return None,
    }
    Some(match json.shape() {
        Shape::Array => array(parts.into_iter().flatten()),
        _ => object(keys.iter().zip(parts).filter_map(|(key, part)| Some((quote(key, DuckDb), part?)))),
    })
}

/// New objects and arrays that have a value at some steps. An array cannot start with a gap.
fn enclosed(steps: &[Step], value: Json) -> Option<String> {
    steps.iter().rev().try_fold(value.0.to_owned(), |inner, step| match step {
        Step::Key(key) | Step::Either(key) => Some(object([(quote(key, DuckDb), inner)])),
        Step::Index(0 | PAST_END) => Some(array([inner])),
        _ => None,
    })
}

/// A patch's members replace the target's and come after the others, and its nulls remove them.
fn merge_patch(target: Json, patch: Json) -> String {
    if patch.shape() != Shape::Object {
        return patch.0.to_owned();
    }
    overlaid(target, patch, |key| patch.member(key).is_none(), merge_patch)
}

/// As a merge patch, but a null keeps the target's value.
fn deep_merge(target: Json, patch: Json) -> String {
    match (target.shape(), patch.shape()) {
        (Shape::Object, Shape::Object) => {
            overlaid(target, patch, |key| patch.member(key).and_then(Json::present).is_none(), deep_merge)
        }
        _ => patch.present().unwrap_or(target).0.to_owned(),
    }
}

/// The target's members that are kept, and then the patch's that are not null, each merged with the target's.
fn overlaid(target: Json, patch: Json, is_kept: impl Fn(&str) -> bool, merge: fn(Json, Json) -> String) -> String {
    let kept = target.members().filter(|(key, _)| is_kept(&key.text())).map(|(key, value)| (key.0, value.0.to_owned()));
    let merged = patch
        .members()
        .filter_map(|(key, value)| Some((key.0, merge(target.member(&key.text()).unwrap_or(NULL), value.present()?))));
    object(kept.chain(merged))
}

/// The merge patch that makes one document into another: first what went, and then what changed.
fn difference(old: Json, new: Json) -> String {
    if old.shape() != Shape::Object || new.shape() != Shape::Object {
        return new.0.to_owned();
    }
    let gone = old.members().filter(|(key, _)| new.member(&key.text()).is_none());
    let changed = new.members().filter_map(|(key, value)| match old.member(&key.text()) {
        Some(before) if sort_keys(before) == sort_keys(value) => None,
        before => Some((key.0, difference(before.unwrap_or(NULL), value))),
    });
    object(gone.map(|(key, _)| (key.0, NULL.0.to_owned())).chain(changed))
}

fn sort_keys(json: Json) -> String {
    match json.shape() {
        Shape::Array => array(json.items().map(sort_keys)),
        Shape::Object => object(
            json.members().sorted_by_cached_key(|(key, _)| key.text()).map(|(key, value)| (key, sort_keys(value))),
        ),
        _ => json.0.to_owned(),
    }
}

/// Arrays keep their nulls.
fn strip_nulls(json: Json) -> String {
    match json.shape() {
        Shape::Array => array(json.items().map(strip_nulls)),
        Shape::Object => object(json.members().filter_map(|(key, value)| Some((key, strip_nulls(value.present()?))))),
        _ => json.0.to_owned(),
    }
}

/// With each part on a line of its own. `line` is the break and the spaces that start the value's own lines.
fn indented(json: Json, line: &str) -> String {
    let inner = format!("{line}    ");
    let members = json.members().map(|(key, value)| format!("{inner}{}: {}", key.0, indented(value, &inner)));
    match json.items().map(|item| format!("{inner}{}", indented(item, &inner))).chain(members).join(",") {
        parts if parts.is_empty() => json.0.to_owned(),
        parts if json.shape() == Shape::Array => format!("[{parts}{line}]"),
        parts => format!("{{{parts}{line}}}"),
    }
}
