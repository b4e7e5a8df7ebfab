//! Jinja's tests, such as `is defined`.

use minijinja::Value;
use minijinja::value::ValueKind;

use super::operators::{binary, float};
use super::{Arguments, Sequence, Shape, filters, strings, text};
use crate::template::syntax::Operator;
use crate::{Error, Result};

pub(super) const TESTS: &str = "boolean callable defined divisibleby eq equalto escaped even false filter float ge \
    greaterthan gt in integer iterable le lessthan lower lt mapping ne none number odd sameas sequence string test true \
    undefined upper";

/// Applies a test.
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
        "filter" => filters::FILTERS.split(' ').any(|name| Some(name) == value.as_str()),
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
