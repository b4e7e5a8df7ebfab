//! Jinja's tests, its filters for texts and numbers, and dbt's own filters.

use itertools::Itertools;
use minijinja::value::{Value, ValueKind};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::format::percent;
use super::json::JsonStyle;
use super::operators::{binary, float, negate, order, whole};
use super::print::repr;
use super::strings::{LIBRARY, recase, replace};
use super::{
    Arguments, Decimal, Dict, Given, Sequence, Shape, entries, from_library, method, sequence_filters, strings, text,
    type_name,
};
use crate::template::limits::{check_text, spend_on};
use crate::template::parser::parse_literal;
use crate::template::syntax::Operator;
use crate::{Error, Result};

const FILTERS: &str = "abs as_bool as_native as_number as_text attr batch capitalize center count d default \
    dictsort e escape filesizeformat first float forceescape format groupby indent int is_list items join last length \
    list lower map max min pprint random reject rejectattr replace reverse round safe select selectattr slice sort string \
    striptags sum title tojson trim truncate unique upper urlencode wordcount wordwrap xmlattr";

const URL_UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'.').remove(b'-').remove(b'~');

/// The longest text that `as_native` reads as a literal.
const MAX_LITERAL: usize = 20_000;

/// Applies a filter.
pub(in crate::template) fn filter(name: &str, value: &Value, arguments: &Arguments) -> Result<Value> {
    let result = match name {
        "default" | "d" => {
            let [default, boolean] = arguments.bind(["default_value", "boolean"])?;
            let default = if arguments.get(0, "default_value").is_some() { default } else { "".into() };
            let is_missing = value.is_undefined() || (boolean.is_true() && !value.is_true());
            return Ok(if is_missing { default } else { value.clone() });
        }
        "attr" => return Ok(value.get_attr(arguments.bind(["name"])?[0].string()?).unwrap_or_default()),
        "int" => {
            let [default, base] = arguments.bind(["default", "base"])?;
            let default = if default.is_undefined() { 0.into() } else { default };
            to_integer(defined(value)?, base.integer_or(10)?).unwrap_or(default)
        }
        "float" => {
            let [default] = arguments.bind(["default"])?;
            let number = float(defined(value)?).or_else(|| value.as_str()?.trim().parse().ok());
            number.map_or_else(|| if default.is_undefined() { 0.0.into() } else { default }, Value::from)
        }
        "abs" if order(value, &binary(Operator::Sub, value, value)?)?.is_lt() => negate(value)?,
        "abs" => value.clone(),
        "round" => round(value, arguments)?,
        "filesizeformat" => file_size(value, arguments.bind(["binary"])?[0].is_true())?.into(),
        "pprint" => repr(value)?.into(),
        "tojson" => {
            let [indent] = arguments.bind(["indent"])?;
            let style =
                JsonStyle { sort_keys: true, indent: indent.given().map(|indent| indent.size_or(0)).transpose()? };
            let escape = |json: String, c: char| json.replace(c, &format!("\\u{:04x}", u32::from(c)));
            "<>&'".chars().fold(style.write(value)?, escape).into()
        }
        "urlencode" if matches!(value.kind(), ValueKind::Map | ValueKind::Seq) => {
            let encode = |part: &Value| {
                text(part).map(|part| utf8_percent_encode(&part, URL_UNSAFE).to_string().replace("%20", "+"))
            };
            let pairs = entries(value)?.into_iter().map(|(key, item)| Ok([encode(&key)?, encode(&item)?].join("=")));
            pairs.collect::<Result<Vec<_>>>()?.join("&").into()
        }
        "xmlattr" => {
            let set = entries(value)?.into_iter().filter(|(_, item)| item.given().is_some());
            let pairs = set.map(|(key, item)| Ok(format!(" {}=\"{}\"", escape(&text(&key)?), escape(&text(&item)?))));
            pairs.collect::<Result<String>>()?.into()
        }
        "is_list" => (Sequence::shape_of(value) == Some(Shape::List)).into(),
        "as_native" => as_native(value),
        "as_bool" | "as_number" => match (as_native(value), name) {
            (native, "as_bool") if native.kind() == ValueKind::Bool => native,
            (native, "as_number") if native.is_number() => native,
            (other, _) => return Err(Error::query(format!("{} is not a {}", repr(&other)?, &name[3..]))),
        },
        _ => match sequence_filters::filter(name, value, arguments)? {
            Some(result) => return Ok(result),
            None => spend_on(value).and_then(|()| text_filter(name, &text(value)?, arguments))?,
        },
    };
    spend_on(&result).map(|()| result)
}

fn defined(value: &Value) -> Result<&Value> {
    if value.is_undefined() { Err(Error::query("cannot make a number of an undefined value")) } else { Ok(value) }
}

fn text_filter(name: &str, this: &str, arguments: &Arguments) -> Result<Value> {
    let call = |name, arguments| Ok(method(&this.into(), name, arguments)?.unwrap_or_default());
    Ok(match name {
        "string" | "safe" | "as_text" => this.into(),
        "upper" | "lower" | "capitalize" => return call(name, arguments),
        "trim" => return call("strip", arguments),
        "center" => return call(name, &Arguments::of([arguments.bind(["width"])?[0].integer_or(80)?.into()])),
        "title" => recase(this, |before, _| before.is_none_or(|c| c.is_whitespace() || "-({[<".contains(c))).into(),
        "replace" => {
            let [old, new, count] = arguments.bind(["old", "new", "count"])?;
            replace(this, &text(&old)?, &text(&new)?, count.integer_or(-1)?)?
        }
        "format" if arguments.named.is_empty() => percent(this, &Shape::Tuple.of(&arguments.positional))?.into(),
        "format" => percent(this, &Dict::of(arguments.entries()?))?.into(),
        "escape" | "e" | "forceescape" => escape(this).into(),
        "urlencode" => utf8_percent_encode(this, URL_UNSAFE).to_string().replace("%2F", "/").into(),
        "wordcount" => {
            this.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty()).count().into()
        }
        "striptags" => {
            let mut parts = this.split('<');
            let first = parts.next().unwrap_or_default().to_owned();
            let plain = parts.fold(first, |plain, part| {
                plain + &part.split_once('>').map_or(format!("<{part}"), |(_, rest)| rest.to_owned())
            });
            plain.split_whitespace().join(" ").into()
        }
        "indent" => indent(this, arguments)?.into(),
        "truncate" => truncate(this, arguments)?.into(),
        "wordwrap" => wrap(this, arguments)?,
        _ => {
            return Err(
                Error::query(format!("there is no Jinja filter `{name}`")).with_suggestion(name, FILTERS.split(' '))
            );
        }
    })
}

fn escape(text: &str) -> String {
    let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&#34;"), ('\'', "&#39;")];
    entities.into_iter().fold(text.to_owned(), |text, (c, entity)| text.replace(c, entity))
}

fn indent(this: &str, arguments: &Arguments) -> Result<String> {
    let [width, first, blank] = arguments.bind(["width", "first", "blank"])?;
    let margin = match width.as_str() {
        Some(_) => width,
        None => binary(Operator::Mul, &" ".into(), &width.integer_or(4)?.into())?,
    };
    let margin = margin.string()?;
    check_text(margin.len().saturating_mul(this.split('\n').count()))?;
    let lines = this.split('\n').enumerate().map(|(index, line)| {
        let is_indented = if index == 0 { first.is_true() } else { blank.is_true() || !line.is_empty() };
        [if is_indented { margin } else { "" }, line].concat()
    });
    Ok(lines.collect::<Vec<_>>().join("\n"))
}

fn truncate(this: &str, arguments: &Arguments) -> Result<String> {
    let [length, kill_words, end, leeway] = arguments.bind(["length", "killwords", "end", "leeway"])?;
    let (length, end) = (length.size_or(255)?, end.string_or("...")?);
    if this.chars().count() <= length.saturating_add(leeway.size_or(5)?) {
        return Ok(this.to_owned());
    }
    let kept: String = this.chars().take(length.saturating_sub(end.chars().count())).collect();
    let words = kept.rsplit_once(' ').filter(|_| !kill_words.is_true()).map_or(&*kept, |(words, _)| words);
    Ok([words, end].concat())
}

fn wrap(this: &str, arguments: &Arguments) -> Result<Value> {
    let [width, break_words, separator, _] =
        arguments.bind(["width", "break_long_words", "wrapstring", "break_on_hyphens"])?;
    let (width, breaks) = (width.size_or(79)?.max(1), break_words.is_undefined() || break_words.is_true());
    let mut lines = Vec::new();
    for paragraph in this.lines() {
        let mut line = Vec::<char>::new();
        for word in paragraph.split_whitespace() {
            let len = word.chars().count();
            if !line.is_empty() && line.len() + 1 + len > width && !(breaks && len > width) {
                lines.push(Value::from(line.drain(..).collect::<String>()));
            }
            for c in (!line.is_empty()).then_some(' ').into_iter().chain(word.chars()) {
                if breaks && line.len() == width {
                    lines.push(line.drain(..).collect::<String>().into());
                }
                line.extend((c != ' ' || !line.is_empty()).then_some(c));
            }
        }
        lines.push(line.into_iter().collect::<String>().into());
    }
    strings::join(&lines, separator.string_or("\n")?)
}

/// Python's `int()`, which Jinja also lets read `"1.5"`.
pub(super) fn to_integer(value: &Value, base: i64) -> Option<Value> {
    let truncated = |number: f64| (number.abs() < 1e38).then_some(number as i128);
    let number = match (value.as_str(), Decimal::of(value)) {
        (Some(text), _) => {
            let base = u32::try_from(base).ok().filter(|base| (2..=36).contains(base))?;
            let text = text.trim().replace('_', "").to_lowercase();
            let prefix = [(2, "0b"), (8, "0o"), (16, "0x")].into_iter().find(|(of, _)| *of == base);
            let digits = prefix.and_then(|(_, prefix)| text.strip_prefix(prefix)).unwrap_or(&text);
            i128::from_str_radix(digits, base).ok().or_else(|| truncated(text.parse().ok()?))
        }
        (_, Some(decimal)) => Some(decimal.truncated()),
        _ => truncated(float(value)?),
    };
    number.map(whole)
}

fn round(value: &Value, arguments: &Arguments) -> Result<Value> {
    let [precision, method] = arguments.bind(["precision", "method"])?;
    let (precision, method) = (precision.integer_or(0)?, method.string_or("common")?);
    let number = float(value).ok_or_else(|| Error::query(format!("cannot round {}", type_name(value))))?;
    let exact = value.downcast_object_ref::<Decimal>().filter(|_| method == "common");
    if let Some(rounded) = exact.and_then(|decimal| decimal.rescaled(precision.try_into().ok()?)) {
        return Ok(Value::from_object(rounded));
    }
    let number = if value.is_integer() && method == "common" { value.clone() } else { number.into() };
    LIBRARY.empty_state().apply_filter("round", &[number, precision.into(), method.into()]).map_err(from_library)
}

fn file_size(value: &Value, binary: bool) -> Result<String> {
    let bytes = float(&filter("float", value, &Arguments::default())?).unwrap_or_default();
    let base: f64 = if binary { 1024.0 } else { 1000.0 };
    let power = (1..8).find(|&power| bytes < base.powi(power + 1)).unwrap_or(8);
    let prefix = &if binary { "KMGTPEZY" } else { "kMGTPEZY" }[power as usize - 1..power as usize];
    Ok(match bytes {
        1.0 => "1 Byte".to_owned(),
        _ if bytes < base => format!("{} Bytes", bytes as i64),
        _ => format!("{:.1} {prefix}{}B", bytes / base.powi(power), if binary { "i" } else { "" }),
    })
}

/// Text that spells a literal becomes that value.
fn as_native(value: &Value) -> Value {
    let text = value.as_str().map(str::trim).filter(|text| text.len() <= MAX_LITERAL);
    text.and_then(parse_literal).unwrap_or_else(|| value.clone())
}

const TESTS: &str = "boolean callable defined divisibleby eq equalto escaped even false filter float ge \
    greaterthan gt in integer iterable le lessthan lower lt mapping ne none number odd sameas sequence string test true \
    undefined upper";

/// Applies a test, such as `is defined`.
pub(in crate::template) fn test(name: &str, value: &Value, arguments: &Arguments) -> Result<bool> {
    let [other] = arguments.bind(["other"])?;
    let holds = |operator| Ok(binary(operator, value, &other)?.is_true());
    let divides = |divisor: &Value| Ok::<_, Error>(!binary(Operator::Rem, value, divisor)?.is_true());
    let kind = value.kind();
    let has_items = matches!(kind, ValueKind::String | ValueKind::Seq | ValueKind::Map | ValueKind::Undefined);
    Ok(match name {
        "defined" => !value.is_undefined(),
        "undefined" => value.is_undefined(),
        "none" => value.is_none(),
        "boolean" => kind == ValueKind::Bool,
        "true" | "false" => kind == ValueKind::Bool && value.is_true() == (name == "true"),
        "integer" => value.is_integer(),
        "float" => value.is_number() && !value.is_integer(),
        "number" => float(value).is_some(),
        "string" => kind == ValueKind::String,
        "mapping" => kind == ValueKind::Map,
        "iterable" => has_items || kind == ValueKind::Iterable,
        "sequence" => has_items && !matches!(Sequence::shape_of(value), Some(Shape::Set | Shape::Generator)),
        "callable" => value.is_undefined() || value.get_attr("__call__").is_ok_and(|call| call.is_true()),
        "escaped" => false,
        "even" => divides(&2.into())?,
        "odd" => !divides(&2.into())?,
        "divisibleby" => divides(&other)?,
        "lower" | "upper" => {
            let text = Value::from(text(value)?);
            let method = format!("is{name}");
            strings::method(&text, text.as_str().unwrap_or_default(), &method, arguments)?
                .is_some_and(|is| is.is_true())
        }
        "sameas" => minijinja::tests::is_sameas(value, &other),
        "filter" => FILTERS.split(' ').any(|name| Some(name) == value.as_str()),
        "test" => TESTS.split(' ').any(|name| Some(name) == value.as_str()),
        "in" => return holds(Operator::In),
        "eq" | "equalto" | "==" => return holds(Operator::Eq),
        "ne" | "!=" => return holds(Operator::Ne),
        "lt" | "lessthan" | "<" => return holds(Operator::Lt),
        "le" | "<=" => return holds(Operator::Lte),
        "gt" | "greaterthan" | ">" => return holds(Operator::Gt),
        "ge" | ">=" => return holds(Operator::Gte),
        _ => return Err(Error::query(format!("Jinja has no test `{name}`")).with_suggestion(name, TESTS.split(' '))),
    })
}
