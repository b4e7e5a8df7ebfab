//! Jinja's filters for lists and dicts.

use std::sync::Arc;

use indexmap::IndexSet;
use minijinja::Value;
use rand::seq::IndexedRandom;

use super::collections::check_key;
use super::operators::{binary, equal, order, sorted};
use super::strings::{LIBRARY, join};
use super::{Arguments, Given, Sequence, Shape, entries, from_library, items, test, text, type_name};
use crate::template::limits::{check_items, spend_on, with_stack};
use crate::template::syntax::Operator;
use crate::{Error, Result};

/// Applies a filter, if it is one of these.
pub(super) fn filter(name: &str, value: &Value, arguments: &Arguments) -> Result<Option<Value>> {
    Ok(Some(match name {
        "length" | "count" => {
            value.as_str().map_or(Ok(()), |_| spend_on(value))?;
            let len = value.len().or(value.is_undefined().then_some(0));
            len.ok_or_else(|| Error::query(format!("{} has no length", type_name(value))))?.into()
        }
        "list" => Shape::List.of(items(value)?),
        "first" => items(value)?.into_iter().next().unwrap_or_default(),
        "last" => items(value)?.pop().unwrap_or_default(),
        "random" => items(value)?.choose(&mut rand::rng()).cloned().unwrap_or_default(),
        "reverse" => match value.as_str() {
            Some(text) => spend_on(value).map(|()| text.chars().rev().collect::<String>().into())?,
            None => Shape::Generator.of(items(value)?.into_iter().rev()),
        },
        "items" => Shape::Generator.of(entries(value)?.into_iter().map(|(key, item)| Shape::Tuple.of([key, item]))),
        "join" => {
            let [separator, attribute] = arguments.bind(["d", "attribute"])?;
            let joined = join(&members(value, &attribute)?, &text(&separator)?)?;
            spend_on(&joined).map(|()| joined)?
        }
        "sum" => {
            let [attribute, start] = arguments.bind(["attribute", "start"])?;
            let start = start.given().cloned().unwrap_or(0.into());
            members(value, &attribute)?.iter().try_fold(start, |sum, item| binary(Operator::Add, &sum, item))?
        }
        "min" | "max" => {
            let [case_sensitive, attribute] = arguments.bind(["case_sensitive", "attribute"])?;
            let mut best = None::<(Value, Value)>;
            for (key, item) in keyed(value, &attribute, &case_sensitive)? {
                let order = best.as_ref().map(|(best, _)| order(&key, best)).transpose()?;
                if order.is_none_or(|order| if name == "min" { order.is_lt() } else { order.is_gt() }) {
                    best = Some((key, item));
                }
            }
            best.unwrap_or_default().1
        }
        "sort" => {
            let [reverse, case_sensitive, attribute] = arguments.bind(["reverse", "case_sensitive", "attribute"])?;
            Shape::List.of(sorted(keyed(value, &attribute, &case_sensitive)?, reverse.is_true())?)
        }
        "dictsort" => {
            let [case_sensitive, by, reverse] = arguments.bind(["case_sensitive", "by", "reverse"])?;
            let pairs = super::filter("items", value, &Arguments::default())?;
            let attribute = Value::from(u8::from(by.string_or("key")? == "value"));
            Shape::List.of(sorted(keyed(&pairs, &attribute, &case_sensitive)?, reverse.is_true())?)
        }
        "unique" => {
            let [case_sensitive, attribute] = arguments.bind(["case_sensitive", "attribute"])?;
            let (keyed, mut seen) = (keyed(value, &attribute, &case_sensitive)?, IndexSet::new());
            keyed.iter().try_for_each(|(key, _)| check_key(key))?;
            Shape::Generator.of(keyed.into_iter().filter_map(|(key, item)| seen.insert(key).then_some(item)))
        }
        "groupby" => group(value, arguments)?,
        "batch" | "slice" => {
            let [count, fill] = arguments.bind([if name == "batch" { "linecount" } else { "slices" }, "fill_with"])?;
            check_items(count.size_or(0)?)?;
            let given: Vec<_> = [Value::from(items(value)?), count].into_iter().chain(fill.given().cloned()).collect();
            let parts = LIBRARY.empty_state().apply_filter(name, &given).map_err(from_library)?;
            let parts = items(&parts)?.into_iter().map(|part| Ok(Shape::List.of(items(&part)?)));
            Shape::Generator.of(parts.collect::<Result<Vec<_>>>()?)
        }
        "map" => Shape::Generator.of(with_stack(|| map(value, arguments))?),
        "select" | "reject" | "selectattr" | "rejectattr" => Shape::Generator.of(select(name, value, arguments)?),
        _ => return Ok(None),
    }))
}

/// What a filter's `attribute` picks from an item: a name, a position or a dotted path.
fn member(item: &Value, attribute: &Value) -> Result<Value> {
    let pick = |item: Value, key: Value| {
        item.get_item(&key).map_err(|_| Error::query(format!("an undefined value has no attribute `{key}`")))
    };
    match attribute.as_str() {
        Some(path) => {
            let mut keys = path.split('.').map(|part| part.parse::<u64>().map_or_else(|_| part.into(), Value::from));
            keys.try_fold(item.clone(), pick)
        }
        None if attribute.given().is_some() => pick(item.clone(), attribute.integer()?.into()),
        None => Ok(item.clone()),
    }
}

fn members(value: &Value, attribute: &Value) -> Result<Vec<Value>> {
    items(value)?.iter().map(|item| member(item, attribute)).collect()
}

fn folded(key: Value, case_sensitive: &Value) -> Result<Value> {
    match key.as_str().filter(|_| !case_sensitive.is_true()) {
        Some(text) => spend_on(&key).map(|()| text.to_lowercase().into()),
        None => Ok(key),
    }
}

/// Each item after the key to compare it by. `attribute` may list several, between commas.
fn keyed(value: &Value, attribute: &Value, case_sensitive: &Value) -> Result<Vec<(Value, Value)>> {
    let key = |item: &Value| match attribute.as_str().filter(|list| list.contains(',')) {
        Some(list) => {
            let parts = list.split(',').map(|part| folded(member(item, &part.into())?, case_sensitive));
            Ok(Shape::Tuple.of(parts.collect::<Result<Vec<_>>>()?))
        }
        None => folded(member(item, attribute)?, case_sensitive),
    };
    items(value)?.into_iter().map(|item| Ok((key(&item)?, item))).collect()
}

fn group(value: &Value, arguments: &Arguments) -> Result<Value> {
    let [attribute, default, case_sensitive] = arguments.bind(["attribute", "default", "case_sensitive"])?;
    let key = |item: &Value| member(item, &attribute).map(|key| if key.is_undefined() { default.clone() } else { key });
    let keyed = items(value)?.into_iter().map(|item| Ok((folded(key(&item)?, &case_sensitive)?, item)));
    let mut groups = Vec::<(Value, Vec<Value>)>::new();
    for item in sorted(keyed.collect::<Result<_>>()?, false)? {
        let own = folded(key(&item)?, &case_sensitive)?;
        match groups.last_mut() {
            Some((last, group)) if equal(last, &own)? => group.push(item),
            _ => groups.push((own, vec![item])),
        }
    }
    let names: Arc<[Value]> = ["grouper", "list"].map(Value::from).into();
    let groups =
        groups.into_iter().map(|(_, group)| Ok(Sequence::named(&names, vec![key(&group[0])?, Shape::List.of(group)])));
    Ok(Shape::List.of(groups.collect::<Result<Vec<_>>>()?))
}

/// `map` and `select` take anything false, such as `None`, as empty.
fn items_if_any(value: &Value) -> Result<Vec<Value>> {
    if value.is_true() { items(value) } else { Ok(Vec::new()) }
}

fn map(value: &Value, arguments: &Arguments) -> Result<Vec<Value>> {
    let items = items_if_any(value)?;
    let Some((name, rest)) = arguments.positional.split_first() else {
        let [attribute, default] = arguments.bind(["attribute", "default"])?;
        let or_default = |found: Value| if found.is_undefined() { default.clone() } else { found };
        return items.iter().map(|item| member(item, &attribute).map(or_default)).collect();
    };
    let rest = Arguments { positional: rest.to_vec(), named: arguments.named.clone() };
    items.iter().map(|item| super::filter(name.string()?, item, &rest)).collect()
}

fn select(name: &str, value: &Value, arguments: &Arguments) -> Result<Vec<Value>> {
    let mut given = arguments.positional.iter().cloned();
    let attribute = if name.ends_with("attr") { given.next().unwrap_or_default() } else { Value::UNDEFINED };
    let (test_name, rest) = (given.next(), Arguments::of(given.collect::<Vec<_>>()));
    let mut kept = Vec::new();
    for item in items_if_any(value)? {
        let tested = member(&item, &attribute)?;
        let passes = test_name.as_ref().map_or(Ok(tested.is_true()), |name| test(name.string()?, &tested, &rest))?;
        kept.extend((passes == name.starts_with("select")).then_some(item));
    }
    Ok(kept)
}
