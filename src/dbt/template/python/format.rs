//! `%` and `str.format`. Fields are resolved and converted here, and minijinja lays each one out.

use minijinja::formatting::{FormatStyle, format};
use minijinja::value::{Value, ValueKind};

use super::datetime::Temporal;
use super::filters::to_integer;
use super::operators::float;
use super::print::repr;
use super::{Arguments, Sequence, Shape, from_library, items, text, type_name};
use crate::template::limits::{check_text, spend};
use crate::{Error, Result};

fn lay_out(style: FormatStyle, field: &str, value: Value, out: &mut String) -> Result<()> {
    let numbers = field.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty());
    check_text(numbers.map(|digits| digits.parse().unwrap_or(usize::MAX)).max().unwrap_or_default())?;
    out.push_str(&format(style, field, &[value]).map_err(from_library)?);
    check_text(out.len()).and_then(|()| spend(1))
}

/// `format % values`.
pub(super) fn percent(mut format: &str, values: &Value) -> Result<String> {
    let is_tuple = Sequence::shape_of(values) == Some(Shape::Tuple);
    let mut positional = if is_tuple { items(values)? } else { vec![values.clone()] }.into_iter();
    let mut out = String::new();
    while let Some((before, mut rest)) = format.split_once('%') {
        out.push_str(before);
        let key = rest.strip_prefix('(').and_then(|rest| rest.split_once(')'));
        rest = key.map_or(rest, |(_, rest)| rest);
        let (flags, rest) = rest.split_at(rest.find(|c| !"0123456789.-+# ".contains(c)).unwrap_or(rest.len()));
        let conversion =
            rest.chars().next().ok_or_else(|| Error::query("a format ends in the middle of a `%` field"))?;
        format = &rest[conversion.len_utf8()..];
        if conversion == '%' {
            out.push('%');
            continue;
        }
        let value = match key {
            Some((key, _)) => values.get_attr(key).ok().filter(|value| !value.is_undefined()),
            None => positional.next(),
        };
        let value = value.ok_or_else(|| Error::query("a format has a `%` field with no value"))?;
        let number = || {
            float(&value).ok_or_else(|| Error::query(format!("`%{conversion}` cannot format {}", type_name(&value))))
        };
        let (conversion, value) = match conversion {
            's' => ('s', Value::from(text(&value)?)),
            'r' | 'a' => ('s', repr(&value)?.into()),
            'd' | 'i' | 'u' => ('d', number().map(|_| to_integer(&value, 10).unwrap_or_default())?),
            'e' | 'E' | 'f' | 'F' | 'g' | 'G' => (conversion, number()?.into()),
            _ if value.as_object().is_some() => (conversion, number()?.into()),
            _ => (conversion, value),
        };
        lay_out(FormatStyle::Printf, &format!("%{flags}{conversion}"), value, &mut out)?;
    }
    if positional.next().is_some() && (is_tuple || !matches!(values.kind(), ValueKind::Map | ValueKind::Seq)) {
        return Err(Error::query("a format has more values than `%` fields"));
    }
    Ok(out + format)
}

/// `format.format(...)`.
pub(super) fn braces(format: &str, arguments: &Arguments) -> Result<String> {
    fill(format, arguments, &mut 0, true)
}

fn fill(mut format: &str, arguments: &Arguments, next: &mut usize, may_nest: bool) -> Result<String> {
    let mut out = String::new();
    while let Some(at) = format.find(['{', '}']) {
        let (before, rest) = format.split_at(at);
        out.push_str(before);
        if rest.starts_with("{{") || rest.starts_with("}}") {
            out.push_str(&rest[..1]);
            format = &rest[2..];
            continue;
        }
        let mut depth = 0;
        let end = rest.find(|c| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            depth <= 0
        });
        let end = end.filter(|&end| end > 0).ok_or_else(|| {
            Error::query("a format has an unmatched brace").with_hint("write `{{` or `}}` for a brace of its own")
        })?;
        format = &rest[end + 1..];
        let (field, spec) = rest[1..end].split_once(':').unwrap_or((&rest[1..end], ""));
        let (path, conversion) = field.split_once('!').unwrap_or((field, ""));
        let mut value = field_value(path, arguments, next)?;
        let spec = if may_nest { fill(spec, arguments, next, false)? } else { spec.to_owned() };
        if !conversion.is_empty() {
            value = if conversion == "s" { text(&value)?.into() } else { repr(&value)?.into() };
        }
        let value = match (value.downcast_object_ref::<Temporal>(), value.as_object()) {
            _ if spec.is_empty() => {
                out.push_str(&text(&value)?);
                check_text(out.len())?;
                continue;
            }
            (Some(time), _) => {
                out.push_str(&time.strftime(&spec)?);
                continue;
            }
            (_, Some(_)) => float(&value).map_or_else(|| text(&value).map(Value::from), |number| Ok(number.into()))?,
            _ => value,
        };
        match (spec.strip_suffix('%'), float(&value)) {
            (Some(spec), Some(number)) => {
                lay_out(FormatStyle::StrFormat, &format!("{{:{spec}f}}%"), (number * 100.0).into(), &mut out)?;
            }
            _ => lay_out(FormatStyle::StrFormat, &format!("{{:{spec}}}"), value, &mut out)?,
        }
    }
    Ok(out + format)
}

fn field_value(path: &str, arguments: &Arguments, next: &mut usize) -> Result<Value> {
    let mut parts = path.split(['.', '[']).map(|part| part.trim_end_matches(']'));
    let first = match parts.next().unwrap_or_default() {
        "" => arguments.positional.get(std::mem::replace(next, *next + 1)),
        name => name.parse().map_or_else(|_| arguments.keyword(name), |index: usize| arguments.positional.get(index)),
    };
    let member =
        |value: Value, key: &str| value.get_item(&key.parse::<i64>().map_or_else(|_| key.into(), Value::from)).ok();
    let value = first.and_then(|first| parts.try_fold(first.clone(), member));
    value.ok_or_else(|| Error::query(format!("a format has no value for its field `{{{path}}}`")))
}
