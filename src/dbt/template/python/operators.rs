//! Python's operators.

use std::cmp::Ordering;

use itertools::Itertools;
use minijinja::value::{Value, ValueKind};

use super::datetime::Temporal;
use super::format::percent;
use super::{Decimal, Given, Sequence, Shape, items, text, type_name};
use crate::template::limits::{check_items, check_text, spend, spend_deeply, spend_on};
use crate::template::syntax::Operator;
use crate::{Error, Result};

/// Applies an operator to two values, of which both have been evaluated.
pub(in crate::template) fn binary(operator: Operator, left: &Value, right: &Value) -> Result<Value> {
    let result: Value = match operator {
        Operator::Eq => equal(left, right)?.into(),
        Operator::Ne => (!equal(left, right)?).into(),
        Operator::Lt => order(left, right)?.is_lt().into(),
        Operator::Lte => order(left, right)?.is_le().into(),
        Operator::Gt => order(left, right)?.is_gt().into(),
        Operator::Gte => order(left, right)?.is_ge().into(),
        Operator::In => contains(right, left)?.into(),
        Operator::Concat => [text(left)?, text(right)?].concat().into(),
        _ => arithmetic(operator, left, right)?,
    };
    spend_on(&result).map(|()| result)
}

fn integer(value: &Value) -> Option<i128> {
    (value.is_integer() || value.kind() == ValueKind::Bool).then(|| value.clone().try_into().ok())?
}

/// Any number, or a boolean, as a float.
pub(in crate::template) fn float(value: &Value) -> Option<f64> {
    match value.kind() {
        ValueKind::Number => value.clone().try_into().ok(),
        ValueKind::Bool => Some(f64::from(u8::from(value.is_true()))),
        _ => value.downcast_object_ref::<Decimal>().map(|decimal| decimal.to_float()),
    }
}

fn order_numbers(left: &Value, right: &Value) -> Option<Ordering> {
    match (Decimal::of(left), Decimal::of(right)) {
        (Some(left), Some(right)) => Some(left.compare(right)),
        _ => float(left)?.partial_cmp(&float(right)?),
    }
}

pub(in crate::template) fn equal(left: &Value, right: &Value) -> Result<bool> {
    if left.kind() != right.kind() {
        return Ok(order_numbers(left, right).is_some_and(Ordering::is_eq));
    }
    if left.as_object().is_some() && left.len() != right.len() {
        return Ok(false);
    }
    // A comparison goes no deeper than either side does.
    spend_deeply(left)?;
    Ok(left == right)
}

pub(in crate::template) fn order(left: &Value, right: &Value) -> Result<Ordering> {
    if let (Some(a), Some(b)) = (left.as_str(), right.as_str()) {
        return spend_on(left).map(|()| a.cmp(b));
    }
    if Sequence::shape_of(left).is_some_and(|shape| shape != Shape::Set && Sequence::shape_of(right) == Some(shape)) {
        for (a, b) in items(left)?.iter().zip(&items(right)?) {
            if !equal(a, b)? {
                return order(a, b);
            }
        }
        return Ok(left.len().cmp(&right.len()));
    }
    let times = || left.downcast_object_ref::<Temporal>()?.order(right.downcast_object_ref()?);
    let unordered = || Error::query(format!("cannot compare {} with {}", type_name(left), type_name(right)));
    order_numbers(left, right).or_else(times).ok_or_else(unordered)
}

pub(in crate::template) fn position(items: &[Value], sought: &Value) -> Result<Option<usize>> {
    let found = items.iter().map(|item| equal(item, sought)).find_position(|is| !matches!(is, Ok(false)));
    found.map(|(at, is)| is.map(|_| at)).transpose()
}

pub(super) fn contains(container: &Value, item: &Value) -> Result<bool> {
    match (container.as_str(), container.kind()) {
        (Some(text), _) => spend_on(container).and_then(|()| Ok(text.contains(item.string()?))),
        (_, ValueKind::Map) => Ok(container.as_object().is_some_and(|map| map.get_value(item).is_some())),
        _ => Ok(position(&items(container)?, item)?.is_some()),
    }
}

pub(in crate::template) fn negate(value: &Value) -> Result<Value> {
    arithmetic(Operator::Mul, value, &Value::from(-1))
        .ok()
        .filter(|negated| negated.as_str().is_none() && negated.kind() != ValueKind::Seq)
        .ok_or_else(|| Error::query(format!("cannot negate {}", type_name(value))))
}

fn arithmetic(operator: Operator, left: &Value, right: &Value) -> Result<Value> {
    if let (Some(a), Some(b)) = (float(left), float(right)) {
        if b == 0.0 && matches!(operator, Operator::Div | Operator::FloorDiv | Operator::Rem) {
            return Err(Error::query("this Jinja divides by zero"));
        }
        let result = match (integer(left), integer(right), Decimal::of(left), Decimal::of(right)) {
            (Some(_), Some(_), ..) if matches!(operator, Operator::Div) => Some((a / b).into()),
            (Some(_), Some(..0), ..) if matches!(operator, Operator::Pow) => Some(a.powf(b).into()),
            (Some(a), Some(b), ..) => integers(operator, a, b).map(whole),
            (.., Some(a), Some(b)) => a.apply(operator, b).map(Value::from_object),
            _ => Some(floats(operator, a, b).into()),
        };
        return result.ok_or_else(|| Error::query("a number in this Jinja has more than 38 digits"));
    }
    let shapes = (Sequence::shape_of(left), Sequence::shape_of(right));
    let is_repeatable = |value: &Value| matches!(value.kind(), ValueKind::String | ValueKind::Seq);
    match (operator, left.as_str(), right.as_str(), shapes) {
        (Operator::Add, Some(left), Some(right), _) => Ok([left, right].concat().into()),
        (Operator::Add, _, _, (Some(shape), Some(_))) if shape != Shape::Set => {
            Ok(shape.of([items(left)?, items(right)?].concat()))
        }
        (Operator::Sub, _, _, (Some(Shape::Set), Some(_))) => keep(left, right, false),
        (Operator::Rem, Some(format), ..) => percent(format, right).map(Value::from),
        (Operator::Mul, ..) if is_repeatable(left) && integer(right).is_some() => repeat(left, right.size_or(0)?),
        (Operator::Mul, ..) if is_repeatable(right) && integer(left).is_some() => repeat(right, left.size_or(0)?),
        _ => Temporal::apply(operator, left, right).unwrap_or_else(|| {
            let verb = match operator {
                Operator::Add => "add",
                Operator::Sub => "subtract",
                Operator::Mul | Operator::Pow => "multiply",
                _ => "divide",
            };
            Err(Error::query(format!("cannot {verb} {} and {}", type_name(left), type_name(right))))
        }),
    }
}

/// An integer in its narrowest form.
pub(in crate::template) fn whole(number: i128) -> Value {
    i64::try_from(number).map_or_else(|_| Value::from(number), Value::from)
}

fn integers(operator: Operator, a: i128, b: i128) -> Option<i128> {
    let floored = || Some(a.checked_div(b)? - i128::from(a % b != 0 && (a < 0) != (b < 0)));
    match operator {
        Operator::Add => a.checked_add(b),
        Operator::Sub => a.checked_sub(b),
        Operator::Mul => a.checked_mul(b),
        Operator::FloorDiv => floored(),
        Operator::Rem => a.checked_sub(floored()?.checked_mul(b)?),
        _ => a.checked_pow(b.try_into().ok()?),
    }
}

fn floats(operator: Operator, a: f64, b: f64) -> f64 {
    let remainder = || if a % b != 0.0 && (a < 0.0) != (b < 0.0) { a % b + b } else { a % b };
    match operator {
        Operator::Add => a + b,
        Operator::Sub => a - b,
        Operator::Mul => a * b,
        Operator::Div => a / b,
        Operator::FloorDiv => ((a - remainder()) / b).round(),
        Operator::Rem => remainder(),
        _ => a.powf(b),
    }
}

/// The set of the items of `set` that are, or that are not, in `other`.
pub(super) fn keep(set: &Value, other: &Value, shared: bool) -> Result<Value> {
    spend_deeply(other)?;
    let other: indexmap::IndexSet<_> = items(other)?.into_iter().collect();
    spend_deeply(set)?;
    Ok(Shape::Set.of(items(set)?.into_iter().filter(|item| other.contains(item) == shared)))
}

fn repeat(value: &Value, times: usize) -> Result<Value> {
    if let Some(text) = value.as_str() {
        return check_text(text.len().saturating_mul(times)).map(|()| text.repeat(times).into());
    }
    let items = items(value)?;
    let len = items.len().saturating_mul(times);
    check_items(len).map(|()| Sequence::shape_of(value).unwrap_or(Shape::List).of(items.into_iter().cycle().take(len)))
}

/// `value[start:stop:step]`.
pub(in crate::template) fn slice(value: &Value, [start, stop, step]: &[Value; 3]) -> Result<Value> {
    spend_on(value)?;
    let step = step.integer_or(1)?;
    let indexes = |len: usize| {
        let (len, stride) = (len as i64, step.unsigned_abs() as usize);
        let (low, high) = if step > 0 { (0, len) } else { (-1, len - 1) };
        let bound = |bound: &Value, default: i64| -> Result<i64> {
            let index = bound.given().map(Value::integer).transpose()?;
            Ok(index.map_or(default, |index| if index < 0 { index + len } else { index }.clamp(low, high)))
        };
        let (first, last) = if step > 0 { (low, high) } else { (high, low) };
        let (first, last) = (bound(start, first)?, bound(stop, last)?);
        let count = usize::try_from((last - first) * step.signum()).unwrap_or_default().div_ceil(stride);
        Ok::<_, Error>((0..count as i64).map(move |taken| (first + taken * step) as usize))
    };
    match (value.as_str(), Sequence::shape_of(value)) {
        _ if step == 0 => Err(Error::query("the step of a slice cannot be 0")),
        (Some(text), _) => {
            let chars: Vec<_> = text.chars().collect();
            Ok(indexes(chars.len())?.map(|index| chars[index]).collect::<String>().into())
        }
        (_, Some(shape)) => {
            let items = items(value)?;
            Ok(shape.of(indexes(items.len())?.map(|index| items[index].clone())))
        }
        _ => Err(Error::query(format!("cannot slice {}", type_name(value)))),
    }
}

/// A stable sort by keys, which fails for keys that have no order.
pub(super) fn sorted(mut keyed: Vec<(Value, Value)>, reverse: bool) -> Result<Vec<Value>> {
    for [(a, _), (b, _)] in keyed.array_windows() {
        order(a, b)?;
        spend_deeply(a).and_then(|()| spend_deeply(b))?;
    }
    spend(keyed.len() * 4)?;
    // minijinja's order is total, but puts decimals apart from other numbers.
    for (key, _) in keyed.iter_mut() {
        if let Some(decimal) = key.downcast_object_ref::<Decimal>() {
            *key = decimal.to_float().into();
        }
    }
    keyed.sort_by(|(a, _), (b, _)| if reverse { b.cmp(a) } else { a.cmp(b) });
    Ok(keyed.into_iter().map(|(_, item)| item).collect())
}
