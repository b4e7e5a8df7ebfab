//! The methods of Python's strings.

use std::collections::HashSet;
use std::sync::LazyLock;

use minijinja::{Environment, ErrorKind, Value};
use minijinja_contrib::pycompat::unknown_method_callback;

use super::format::braces;
use super::operators::slice;
use super::{Arguments, Given, Sequence, Shape, entries, from_library, items, text};
use crate::template::limits::{check_items, check_text};
use crate::{Error, Result};

/// minijinja's own filters and string methods, for those in which it agrees with Python.
pub(super) static LIBRARY: LazyLock<Environment<'static>> = LazyLock::new(Environment::new);

pub(super) fn method(value: &Value, this: &str, name: &str, arguments: &Arguments) -> Result<Option<Value>> {
    Ok(Some(match name {
        "format" => braces(this, arguments)?.into(),
        "format_map" => {
            let [map] = arguments.bind(["mapping"])?;
            let named = entries(&map)?.into_iter().map(|(key, item)| (key.to_string().into(), item)).collect();
            braces(this, &Arguments { positional: Vec::new(), named })?.into()
        }
        "join" => join(&items(&arguments.bind(["iterable"])?[0])?, this)?,
        "replace" => {
            let [old, new, count] = arguments.bind(["old", "new", "count"])?;
            replace(this, old.string()?, new.string()?, count.integer_or(-1)?)?
        }
        "split" | "rsplit" => {
            let [separator, most] = arguments.bind(["sep", "maxsplit"])?;
            let parts = usize::try_from(most.integer_or(-1)?).map_or(usize::MAX, |most| most + 1);
            Shape::List.of(split(this, separator.given().map(Value::string).transpose()?, parts, name == "rsplit")?)
        }
        "partition" | "rpartition" => {
            let [separator] = arguments.bind(["sep"])?;
            let separator = separator.string()?;
            let around = |(before, after)| [before, separator, after];
            Shape::Tuple.of(match name {
                "partition" => this.split_once(separator).map_or([this, "", ""], around),
                _ => this.rsplit_once(separator).map_or(["", "", this], around),
            })
        }
        "strip" | "lstrip" | "rstrip" => {
            let [chars] = arguments.bind(["chars"])?;
            let chars = chars.given().map(Value::string).transpose()?;
            let chars: Option<HashSet<_>> = chars.map(|chars| chars.chars().collect());
            let strips = |c: char| chars.as_ref().map_or(c.is_whitespace(), |chars| chars.contains(&c));
            let this = if name == "rstrip" { this } else { this.trim_start_matches(strips) };
            if name == "lstrip" { this } else { this.trim_end_matches(strips) }.into()
        }
        "removeprefix" => this.strip_prefix(arguments.bind(["prefix"])?[0].string()?).unwrap_or(this).into(),
        "removesuffix" => this.strip_suffix(arguments.bind(["suffix"])?[0].string()?).unwrap_or(this).into(),
        "find" | "rfind" | "index" | "rindex" | "count" | "startswith" | "endswith" => search(value, name, arguments)?,
        "ljust" | "rjust" | "center" | "zfill" => pad(this, name, arguments)?.into(),
        "expandtabs" => expand_tabs(this, arguments.bind(["tabsize"])?[0].size_or(8)?)?.into(),
        "translate" => {
            let [table] = arguments.bind(["table"])?;
            let mapped = items(value)?.into_iter().zip(this.chars()).map(|(same, c)| {
                match table.get_item(&u32::from(c).into()) {
                    Ok(new) if new.is_none() => "".into(),
                    Ok(new) if new.is_integer() => {
                        new.try_into().ok().and_then(char::from_u32).map_or(same, Value::from)
                    }
                    Ok(new) if !new.is_undefined() => new,
                    _ => same,
                }
            });
            join(&mapped.collect::<Vec<_>>(), "")?
        }
        "casefold" => this.to_lowercase().replace('ß', "ss").into(),
        "swapcase" => recase(this, |_, c| c.is_lowercase()).into(),
        "title" => title(this).into(),
        "istitle" => (this.chars().any(char::is_uppercase) && title(this) == this).into(),
        "isdecimal" => (!this.is_empty() && this.chars().all(|c| c.is_ascii_digit())).into(),
        "isprintable" => (!this.chars().any(char::is_control)).into(),
        "isidentifier" => {
            let is_word = this.chars().all(|c| c.is_alphanumeric() || c == '_');
            (is_word && this.starts_with(|c: char| !c.is_numeric())).into()
        }
        _ => {
            let plain: Vec<_> = arguments.positional.iter().chain(arguments.keyword("keepends")).cloned().collect();
            match unknown_method_callback(&mut LIBRARY.empty_state(), value, name, &plain) {
                Err(error) if error.kind() == ErrorKind::UnknownMethod => return Ok(None),
                result => super::mutable(&result.map_err(from_library)?),
            }
        }
    }))
}

pub(super) fn join(items: &[Value], separator: &str) -> Result<Value> {
    let mut joined = String::new();
    for (index, item) in items.iter().enumerate() {
        joined.extend([if index == 0 { "" } else { separator }, &*text(item)?]);
        check_text(joined.len())?;
    }
    Ok(joined.into())
}

/// Python's `str.replace`. A negative `count` replaces all.
pub(super) fn replace(this: &str, old: &str, new: &str, count: i64) -> Result<Value> {
    let count = this.matches(old).take(usize::try_from(count).unwrap_or(usize::MAX)).count();
    check_text(count.saturating_mul(new.len()))?;
    Ok(this.replacen(old, new, count).into())
}

fn split<'a>(this: &'a str, separator: Option<&str>, parts: usize, from_end: bool) -> Result<Vec<&'a str>> {
    let most = crate::template::MAX_ITEMS + 1;
    let mut found: Vec<_> = match separator {
        Some("") => return Err(Error::query("cannot split at an empty separator")),
        Some(separator) if from_end => this.rsplitn(parts, separator).take(most).collect(),
        Some(separator) => this.splitn(parts, separator).take(most).collect(),
        None => {
            let (mut rest, mut left) = (this, parts);
            let words = std::iter::from_fn(|| {
                let trimmed = if from_end { rest.trim_end() } else { rest.trim_start() };
                left = left.saturating_sub(1);
                let cut = match (left, from_end) {
                    (0, _) => None,
                    (_, true) => trimmed.rsplit_once(char::is_whitespace).map(|(rest, word)| (word, rest)),
                    (_, false) => trimmed.split_once(char::is_whitespace),
                };
                let (word, after) = cut.unwrap_or((trimmed, ""));
                rest = after;
                (!word.is_empty()).then_some(word)
            });
            words.take(most).collect()
        }
    };
    if from_end {
        found.reverse();
    }
    check_items(found.len()).map(|()| found)
}

fn search(value: &Value, name: &str, arguments: &Arguments) -> Result<Value> {
    let [sought, start, end] = arguments.bind(["sub", "start", "end"])?;
    let (mut skipped, mut part) = (0, value.clone());
    if !start.is_undefined() || !end.is_undefined() {
        skipped = slice(value, &[0.into(), start.integer_or(0)?.into(), ().into()])?.len().unwrap_or(0);
        part = slice(value, &[start, end, ().into()])?;
    }
    let part = part.string()?;
    if name.ends_with("with") {
        let choices = if Sequence::shape_of(&sought).is_some() { items(&sought)? } else { vec![sought] };
        let choices: Vec<_> = choices.iter().map(Value::string).collect::<Result<_>>()?;
        let fits = |choice: &&str| if name == "startswith" { part.starts_with(choice) } else { part.ends_with(choice) };
        return Ok(choices.iter().any(fits).into());
    }
    let sought = sought.string()?;
    match if name.starts_with('r') { part.rfind(sought) } else { part.find(sought) } {
        _ if name == "count" => Ok(part.matches(sought).count().into()),
        Some(at) => Ok((skipped + part[..at].chars().count()).into()),
        None if name.ends_with("find") => Ok((-1).into()),
        None => Err(Error::query(format!("`{name}()` did not find its text"))),
    }
}

fn pad(this: &str, name: &str, arguments: &Arguments) -> Result<String> {
    let [width, fill] = arguments.bind(["width", "fillchar"])?;
    let (width, fill) = (width.size_or(0)?, fill.string_or(" ")?);
    let missing = width.saturating_sub(this.chars().count());
    check_text(missing.saturating_mul(fill.len().max(1)))?;
    let left = match name {
        "zfill" => {
            let (sign, digits) = this.split_at(usize::from(this.starts_with(['+', '-'])));
            return Ok([sign, &"0".repeat(missing), digits].concat());
        }
        "ljust" => 0,
        "rjust" => missing,
        _ => missing / 2 + (missing & width & 1),
    };
    Ok([&fill.repeat(left), this, &fill.repeat(missing - left)].concat())
}

fn expand_tabs(this: &str, size: usize) -> Result<String> {
    check_text(size.saturating_mul(this.matches('\t').count()))?;
    let (mut out, mut column) = (String::new(), 0_usize);
    for c in this.chars() {
        let (shown, width) = if c == '\t' { (' ', size - column.checked_rem(size).unwrap_or(0)) } else { (c, 1) };
        out.extend(std::iter::repeat_n(shown, width));
        column = if matches!(c, '\n' | '\r') { 0 } else { column + width };
    }
    Ok(out)
}

fn title(this: &str) -> String {
    recase(this, |before, _| !before.is_some_and(char::is_alphabetic))
}

/// Upper case where `raises` says so, given the character before, and lower case elsewhere.
pub(super) fn recase(this: &str, raises: fn(Option<char>, char) -> bool) -> String {
    let (mut out, mut before) = (String::new(), None);
    for c in this.chars() {
        if raises(before.replace(c), c) { out.extend(c.to_uppercase()) } else { out.extend(c.to_lowercase()) }
    }
    out
}
